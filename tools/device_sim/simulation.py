"""A simulated host: its cards, and the environment in which a command finds them."""

import fcntl
import hashlib
import os
import platform
import shutil
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from tools.device_sim import cann, cuda, toolchain

_BUILDS = Path(__file__).resolve().parents[2] / ".device-sim"
_PASS_LOGGER = "libpasses.so"
_SEARCH_PATHS = ("LD_LIBRARY_PATH", "LD_PRELOAD", "PYTHONPATH")


@dataclass(frozen=True)
class Device:
    target: str
    """Its `device_target`."""
    toolkit: ModuleType
    soc: str
    gigabytes: int


DEVICES = {
    "GPU": Device("GPU", cuda, "", 40),
    "910A": Device("Ascend", cann, "Ascend910A", 32),
    "910B": Device("Ascend", cann, "Ascend910B2", 64),
}


def _built(toolkit: ModuleType) -> Path:
    """The folder of a stand-in, which is built once for each MindSpore and each state of these sources."""
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        raise toolchain.BuildError("The simulated devices need Linux on x86-64.")
    sources = sorted([*Path(__file__).parent.glob("*.py"), *toolchain.NATIVE.iterdir()])
    sources.append(toolchain.mindspore_folder() / "version.py")
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]
    # MindSpore finds CANN's folder by the name "latest" in a library's path.
    home = _BUILDS / digest / toolkit.__name__.rpartition(".")[2] / "latest"
    home.parent.mkdir(parents=True, exist_ok=True)
    with open(home.parent / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (home / "ready").exists():
            shutil.rmtree(home, ignore_errors=True)
            toolkit.build(home)
            toolchain.link_pass_logger(home / _PASS_LOGGER)
            (home / "ready").touch()
    return home


@dataclass(frozen=True)
class Simulation:
    device: str
    """A key of `DEVICES`."""
    exchange: Path
    """A folder that the ranks of one job share."""
    log: Path = Path(os.devnull)
    cards: int = 8
    gigabytes: float | None = None
    """Each card's memory, in GiB; that of the real card when absent."""
    occupied_gigabytes: float = 0
    """How much of it other programs hold."""
    failing_operator: str = ""
    """On Ascend, an aclop operator such as Conv2D, whose every launch fails."""

    def environment(self) -> dict[str, str]:
        """The variables to set for a command. The first call builds the stand-in."""
        device = DEVICES[self.device]
        home = _built(device.toolkit)
        paths = device.toolkit.environment(home)
        paths.setdefault("LD_PRELOAD", []).append(home / _PASS_LOGGER)
        variables = {}
        for name, own in paths.items():
            inherited = os.environ.get(name, "") if name in _SEARCH_PATHS else ""
            variables[name] = os.pathsep.join(filter(None, [*map(str, own), inherited]))
        settings = {
            "SOC": device.soc,
            "CARDS": self.cards,
            "MEMORY": int((self.gigabytes or device.gigabytes) * 2**30),
            "OCCUPIED": int(self.occupied_gigabytes * 2**30),
            "FAILING": self.failing_operator,
            "LOG": self.log.absolute(),
            "EXCHANGE": self.exchange.absolute(),
        }
        return variables | {f"DEVICE_SIM_{name}": str(value) for name, value in settings.items()}
