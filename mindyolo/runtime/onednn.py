"""Caps oneDNN's instruction set. On AVX-512 hosts it would choose a convolution that is about 80 times slower.

oneDNN reads the cap from the environment as MindSpore loads. It would slow PyTorch and others that use oneDNN, so it is
set only in a program that imports MindSpore.
"""

import os
import sys


def cap_instruction_set() -> None:
    """A value that the user has set is kept."""
    os.environ.setdefault("ONEDNN_MAX_CPU_ISA", "AVX2")


class _ImportWatcher:
    """Python asks it first for every module that it has yet to load. It finds none."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "mindspore":
            cap_instruction_set()


def cap_when_mindspore_loads() -> None:
    sys.meta_path.insert(0, _ImportWatcher())
