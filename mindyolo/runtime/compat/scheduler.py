"""MindSpore's scheduler, without MindSpore's Python layer, which takes five sixths of its import time."""

import importlib
import importlib.util
import sys


def serve_as_scheduler() -> None:
    """Do what `communication.init()` does in a scheduler. Only for a process that has not imported MindSpore."""
    package = importlib.util.find_spec("mindspore")
    assert package is not None
    sys.modules["mindspore"] = importlib.util.module_from_spec(package)
    importlib.import_module("mindspore._c_expression").init_cluster()
