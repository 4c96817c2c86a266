"""What a part of the doctor has found so far. It is saved at every change, so that a crash loses none of it."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from mindyolo.io.files import write_atomic

LABEL_WIDTH = 12


@dataclass
class Findings:
    path: Path
    is_leader: bool = True
    lines: list[str] = field(default_factory=list)
    """For the screen and the file."""
    details: list[str] = field(default_factory=list)
    """For the file alone."""
    healthy: bool = True
    doing: str = "loading MindSpore"
    error: str = ""
    """The message of the error that ended the part."""
    target: str = ""
    device_id: int = 0
    seconds: float = 0.0
    """The time of one step, where the part measures it."""

    @classmethod
    def load(cls, path: Path) -> "Findings":
        return cls(path, **json.loads(path.read_bytes()))

    @property
    def verdict_path(self) -> Path:
        """Where the watchdog writes why it ends a job."""
        return self.path.with_name("verdict.txt")

    def save(self) -> None:
        values = asdict(self)
        del values["path"]
        write_atomic(self.path, json.dumps(values))

    def begin(self, what: str) -> None:
        self.doing = what
        self.save()

    def say(self, label: str, text: str) -> None:
        """Add a line to the summary."""
        self.lines.append(f"{label:<{LABEL_WIDTH}}{text}")
        self.save()

    def judge(self, label: str, passed: bool, text: str) -> None:
        """Add the result of a check to the summary."""
        self.healthy &= passed
        result = "ok" if passed else "FAILED"
        self.say(label, f"{result}: {text}")
