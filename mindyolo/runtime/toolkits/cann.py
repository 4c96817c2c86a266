"""The CANN installation."""

import importlib
import logging
import os
from pathlib import Path

from mindyolo.runtime.compat.devices import supported_cann_releases
from mindyolo.runtime.ms import ms
from mindyolo.runtime.toolkits.base import Version, first_match, unloadable

logger = logging.getLogger(__name__)
_LIBRARIES = ("libascend_hal.so", "libascendcl.so", "libge_runner.so", "libhccl.so", "libopapi.so")
_PACKAGES = ("te", "tbe", "hccl")
_SET_ENV = "source the set_env.sh in CANN's folder, which is usually /usr/local/Ascend/cann or ascend-toolkit"


def _home() -> Path | None:
    home = os.environ.get("ASCEND_HOME_PATH")
    return Path(home) if home else None


def _version() -> str:
    home = _home()
    return first_match(home / "compiler" / "version.info", r"^Version=(.*)") if home else ""


def versions() -> list[Version]:
    root = first_match(Path("/etc/ascend_install.info"), r"^Driver_Install_Path_Param=(.*)") or "/usr/local/Ascend"
    driver = first_match(Path(root, "driver", "version.info"), r"^Version=(.*)")
    return [
        Version("Driver", driver, "the one that goes with CANN"),
        Version("CANN", _version(), ", ".join(supported_cann_releases())),
    ]


def _package_problem(package: str, required: bool) -> str:
    try:
        importlib.import_module(package)
    except ModuleNotFoundError as error:
        home = _home()
        missing = str(error.name).partition(".")[0]
        if missing != package:
            return (
                f"CANN's Python package {package} needs {missing}, which is not installed. "
                'In the checkout, run `pip install ".[ascend]"`.'
            )
        if home and home.is_dir() and not any(home.glob(f"python/**/{package}")):
            lacks = f"The CANN in {home} has no Python package {package}"
            if required:
                return f"{lacks}, which several ranks need. Install CANN's whole toolkit."
            logger.warning("%s, so it may be incomplete.", lacks)  # MindSpore goes on, and a release may do without it
            return ""
        return f"CANN's Python package {package} is not on PYTHONPATH: {_SET_ENV}."
    except Exception as error:  # another project's package may fail in any way
        return (
            f"CANN's Python package {package} fails as it is imported ({type(error).__name__}: {error}). "
            "Use a Python version that this CANN lists, and reinstall CANN if that does not help."
        )
    return ""


def problems_after_loading(ranks: int = 1) -> list[str]:
    """What lets MindSpore find the cards, and then stops the first kernel or collective."""
    if not os.environ.get("ASCEND_OPP_PATH"):
        return [f"CANN's environment is not set (there is no ASCEND_OPP_PATH): {_SET_ENV}."]
    problems = [_package_problem(package, required=package == "hccl" and ranks > 1) for package in _PACKAGES]
    return list(filter(None, problems))


def problems_before_loading() -> list[str]:
    problems = problems_after_loading()
    if missing := unloadable(_LIBRARIES):
        problems.append(
            f"These cannot be loaded: {', '.join(missing)}. "
            "Install the driver, and CANN with its kernels package, and source CANN's set_env.sh."
        )
    return problems


def warn_of_version() -> None:
    """MindSpore's own warning is in its log, which is off."""
    found = _version()
    accepted = supported_cann_releases()
    if found and ".".join(found.split(".")[:2]) not in accepted:
        logger.warning("MindSpore %s is made for CANN %s, and this is %s.", ms.__version__, ", ".join(accepted), found)
