"""What the examinations of CANN and CUDA share."""

import contextlib
import ctypes
import os
import re
from dataclasses import dataclass
from pathlib import Path

from mindyolo.runtime.ms import ms

_PLUGINS = {"Ascend": "libmindspore_ascend", "GPU": "libmindspore_gpu"}


@dataclass(frozen=True)
class Version:
    part: str
    found: str
    """Empty if it cannot be told."""
    accepted: str
    """What MindSpore asks for."""


def unloadable(libraries: tuple[str, ...]) -> list[str]:
    """The names of those that are missing, and the loader's reason for those that are there and still fail."""
    failures = []
    for library in libraries:
        try:
            ctypes.CDLL(library, os.RTLD_LAZY)
        except OSError as error:
            failures.append(library if str(error).startswith(f"{library}: cannot open") else f"{library} ({error})")
    return failures


def plugin_files(target: str) -> list[Path]:
    return sorted(Path(ms.__file__).with_name("lib").glob(f"plugin/{_PLUGINS[target]}.so*"))


def plugin_problems(target: str) -> list[str]:
    """What MindSpore itself says about its plugin for `target`."""
    if not plugin_files(target):
        return [f"This build of MindSpore has no {target} plugin. Install one that has."]
    errors = ms._c_expression.MSContext.get_instance().load_plugin_error()
    reasons = re.findall(rf"{_PLUGINS[target]}\.so\S* failed\. (.*)", errors)
    return [f"MindSpore cannot load its plugin: {reason.strip()}" for reason in reasons]


def first_match(path: Path, pattern: str) -> str:
    with contextlib.suppress(OSError):
        if found := re.search(pattern, path.read_text(errors="replace"), re.MULTILINE):
            return found[1].strip()
    return ""
