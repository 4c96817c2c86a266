"""What the checks of CANN and CUDA share."""

import contextlib
import ctypes
import os
import re
from dataclasses import dataclass
from pathlib import Path

from mindyolo.runtime.compat.devices import plugin_files, plugin_load_errors


@dataclass(frozen=True)
class Version:
    part: str
    found: str
    """Empty if it cannot be found out."""
    accepted: str
    """What MindSpore asks for."""


def unloadable(libraries: tuple[str, ...]) -> list[str]:
    """The names of those that are missing, and the loader's reason for those that are there and still fail."""
    failures = []
    for library in libraries:
        try:
            ctypes.CDLL(library, os.RTLD_LAZY)
        except OSError as error:
            is_missing = str(error).startswith(f"{library}: cannot open")
            failures.append(library if is_missing else f"{library} ({error})")
    return failures


def plugin_problems(target: str) -> list[str]:
    """What MindSpore itself says about its plugin for `target`."""
    if not plugin_files(target):
        return [f"This build of MindSpore has no {target} plugin. Install one that has."]
    return [f"MindSpore cannot load its plugin: {reason}" for reason in plugin_load_errors(target)]


def first_match(path: Path, pattern: str) -> str:
    with contextlib.suppress(OSError):
        if found := re.search(pattern, path.read_text(errors="replace"), re.MULTILINE):
            return found[1].strip()
    return ""
