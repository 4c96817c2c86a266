"""Examines the CANN or CUDA installation: its versions, and what keeps MindSpore from using it.

A problem is a sentence or two, with the cause and the fix.
"""

from mindyolo.runtime.toolkits import cann, cuda
from mindyolo.runtime.toolkits.base import Version, plugin_problems


def versions(target: str) -> list[Version]:
    return cann.versions() if target == "Ascend" else cuda.versions()


def why_no_device(target: str) -> list[str]:
    """For a target of which MindSpore finds no device. Empty if nothing is wrong with the installation."""
    problems = cann.problems_before_loading() if target == "Ascend" else cuda.problems_before_loading()
    return problems or plugin_problems(target)
