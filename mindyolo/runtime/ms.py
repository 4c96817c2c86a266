"""Loads MindSpore. Every module imports it from here, because some settings act only before it loads."""

import gc
import os
import warnings

from mindyolo.runtime.cards import may_have_cards

# On AVX-512 hosts oneDNN would choose its reference convolution, which is about 80 times slower.
os.environ.setdefault("ONEDNN_MAX_CPU_ISA", "AVX2")
# On CPU a failure's cause is in its exception. CANN's and CUDA's causes are only in MindSpore's log, as errors.
os.environ.setdefault("GLOG_v", "3" if may_have_cards() else "4")
if os.environ["GLOG_v"] not in ("0", "1"):  # noqa: SIM112
    os.environ.setdefault("GLOG_minloglevel", "1")  # the tear-down of a group logs INFO lines whatever GLOG_v says

START_TIMEOUT = 600  # seconds for every rank to arrive
# The watchdog tells a hang from slow work, which MindSpore's own timers cannot. They are set as long as they go.
os.environ.setdefault("MS_CPU_COMM_OP_TIMEOUT", "86400")
os.environ.setdefault("MS_TOPO_TIMEOUT", str(START_TIMEOUT))
os.environ.setdefault("HCCL_CONNECT_TIMEOUT", "7200")
os.environ.setdefault("HCCL_EXEC_TIMEOUT", "17340")

with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    _collecting = gc.isenabled()
    gc.disable()  # the import makes no garbage, and collections would take a tenth of its time
    import mindspore as ms
    from mindspore import Parameter, Tensor, nn, ops

    if _collecting:
        gc.enable()

__all__ = ["START_TIMEOUT", "Parameter", "Tensor", "ms", "nn", "ops"]
