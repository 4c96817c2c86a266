"""The log of what a simulated device was asked to do: a line for each event, as `PROCESS KIND NAME DETAILS`."""

import os
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Event:
    process: int
    phase: str
    """The text of that process's last `mark`."""
    kind: str
    name: str
    details: str


def mark(phase: str) -> None:
    """In a simulated process: name the events that follow. Wait for the device's work first."""
    with open(os.environ["DEVICE_SIM_LOG"], "a", encoding="utf-8") as log:
        log.write(f"{os.getpid()} mark {phase}\n")


def read_events(path: Path) -> list[Event]:
    events = []
    phases: dict[str, str] = {}
    for line in path.read_text(encoding="utf-8").splitlines():
        process, kind, rest = line.split(" ", 2)
        if kind == "mark":
            phases[process] = rest
        else:
            name, _, details = rest.partition(" ")
            events.append(Event(int(process), phases.get(process, ""), kind, name, details))
    return events
