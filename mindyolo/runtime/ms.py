"""Loads MindSpore. Every module imports it from here, because some settings act only before it loads.

`import mindyolo` does not come here. The first job does.
"""

import os
import warnings

from mindyolo.runtime.cards import may_have_cards
from mindyolo.runtime.garbage import without_garbage_collection
from mindyolo.runtime.onednn import cap_instruction_set

START_TIMEOUT = 600  # seconds for every rank to arrive


def _set_environment_defaults() -> None:
    """The one place for MindSpore's, oneDNN's and HCCL's defaults. A value that the user has set is kept.

    These libraries take such settings only from the environment. They read some as they load and others on first use,
    so the variables must stay set for the life of the process.
    """
    cap_instruction_set()
    # On CPU a failure's cause is in its exception. CANN's and CUDA's causes are only in MindSpore's log, as errors.
    log_level = os.environ.setdefault("GLOG_v", "3" if may_have_cards() else "4")
    if log_level not in ("0", "1"):
        os.environ.setdefault("GLOG_minloglevel", "1")  # the tear-down of a group logs INFO lines whatever GLOG_v says
    os.environ.setdefault("MS_TOPO_TIMEOUT", str(START_TIMEOUT))
    # The watchdog tells a hang from slow work, which MindSpore's own timers cannot. These are their largest values.
    os.environ.setdefault("MS_CPU_COMM_OP_TIMEOUT", "86400")
    os.environ.setdefault("HCCL_CONNECT_TIMEOUT", "7200")
    os.environ.setdefault("HCCL_EXEC_TIMEOUT", "17340")


_set_environment_defaults()
# The import makes no garbage, and collections would take a tenth of its time.
with warnings.catch_warnings(), without_garbage_collection():
    warnings.simplefilter("ignore")
    import mindspore as ms
    from mindspore import Parameter, Tensor, nn, ops

__all__ = ["START_TIMEOUT", "Parameter", "Tensor", "ms", "nn", "ops"]
