"""The `mindyolo` command. Exit codes: 0 done, 2 the input is wrong, any other a failed or interrupted run."""

import importlib
import os
import signal
import sys
import time
from collections.abc import Sequence

from mindyolo import __version__
from mindyolo.distributed.launcher_env import RankInfo, detect_rank_info
from mindyolo.errors import InputError, MindYoloError, Reported, suggest
from mindyolo.io.logging import Output
from mindyolo.io.subprocess import exit_immediately
from mindyolo.runtime.host import widen_affinity

COMMANDS = {
    "train": "Train a detector",
    "eval": "Score weights on a dataset",
    "predict": "Find objects in images and videos",
    "export": "Write weights as an ONNX or MindIR file",
    "report": "Rebuild a run's report.html, or compare runs",
    "average": "Average weight files into one",
    "check": "Report on a dataset, and what is wrong with it",
    "doctor": "Check that this machine can train, and report on it",
}
_HEAD_START = 5.0  # seconds that the first rank of a host has to report an error that all its ranks share


def _dispatch(arguments: Sequence[str]) -> int:
    if not arguments or arguments[0] in ("-h", "--help"):
        listing = "\n".join(f"  {name:<9}{purpose}" for name, purpose in COMMANDS.items())
        print(f"usage: mindyolo COMMAND [--help] ...\n\n{listing}")
        return 0
    if arguments[0] == "--version":
        print(__version__)
        return 0
    name = arguments[0]
    if name not in COMMANDS:
        raise InputError(f"'{name}' is not one of {', '.join(COMMANDS)}.{suggest(name, COMMANDS)}")
    command = importlib.import_module(f"{__name__}.{name}")
    return command.main(list(arguments[1:])) or 0


def main(arguments: Sequence[str] | None = None) -> int:
    rank_info = RankInfo()
    try:
        rank_info = detect_rank_info()
        widen_affinity(rank_info)
        if rank_info.is_scheduler:
            from mindyolo.distributed.cluster import run_scheduler

            run_scheduler()
            return 0
        with Output(speaks=rank_info.rank == 0):
            return _dispatch(sys.argv[1:] if arguments is None else arguments)
    except Reported as error:
        code = error.exit_code
        if code > 128:  # a signal has stopped all ranks in good order, so MindSpore can release their cards
            return code
    except MindYoloError as error:
        if rank_info.local_rank:  # the launcher ends us meanwhile, unless the error is ours alone
            time.sleep(_HEAD_START)
        print(f"Error: {error}", file=sys.stderr)
        code = error.exit_code
    except KeyboardInterrupt:
        if rank_info.rank == 0:
            print("Interrupted.", file=sys.stderr)
        code = 128 + signal.SIGINT
    except BrokenPipeError:  # as in `mindyolo train --help | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        code = 128 + signal.SIGPIPE
    if rank_info.size > 1:
        exit_immediately(code)
    return code
