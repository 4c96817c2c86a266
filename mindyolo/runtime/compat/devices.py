"""What MindSpore knows about the device and its toolkit, and has no public function for."""

import importlib
import re
from pathlib import Path

from mindyolo.runtime.ms import ms

_PLUGIN_NAMES = {"Ascend": "libmindspore_ascend", "GPU": "libmindspore_gpu"}


def is_device_set() -> bool:
    """Whether this process has called `ms.set_device`. Until then `ms.get_current_device` gives a default."""
    return bool(ms._c_expression.DeviceManagerConf.get_instance().is_device_enable())


def ascend_chip() -> str:
    """For example "ascend910" for a 910A, or "ascend910b". Empty on other devices."""
    return str(ms._c_expression.MSContext.get_instance().get_ascend_soc_version())


def supported_cann_releases() -> list[str]:
    """Each as "major.minor"."""
    checks = importlib.import_module("mindspore.run_check._check_version")
    return list(checks.AscendEnvChecker(None).version)


def plugin_files(target: str) -> list[Path]:
    """The libraries through which MindSpore drives "Ascend" or "GPU". A GPU plugin's name ends in its CUDA release."""
    folder = Path(ms.__file__).with_name("lib") / "plugin"
    return sorted(folder.glob(f"{_PLUGIN_NAMES[target]}.so*"))


def plugin_load_errors(target: str) -> list[str]:
    """Why MindSpore could not load those libraries, in its own words."""
    errors = ms._c_expression.MSContext.get_instance().load_plugin_error()
    reasons = re.findall(rf"{_PLUGIN_NAMES[target]}\.so\S* failed\. (.*)", errors)
    return [reason.strip() for reason in reasons]
