"""State files: everything that resume needs, as safetensors with a JSON document and a checksum."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from mindyolo.checkpoint.ckpt_io import checksum
from mindyolo.errors import InputError, check_format
from mindyolo.io.files import write_atomic
from mindyolo.io.os_errors import cause_and_advice

FORMAT_VERSION = 1
_DOCUMENT = "document"
_CHECKSUM = "sha256"
_NAME = re.compile(r"step-(\d+)\.safetensors")


class DamagedState(InputError):
    """A state file is cut short or altered; an earlier one may still be intact."""


@dataclass(frozen=True)
class State:
    document: dict[str, Any]
    """Plain values."""
    tensors: dict[str, np.ndarray]
    """float32, under the names that docs/formats.md lists."""


def section(tensors: Mapping[str, np.ndarray], kind: str) -> dict[str, np.ndarray]:
    """The tensors whose names begin with `kind/`, without that prefix."""
    return {name.partition("/")[2]: values for name, values in tensors.items() if name.startswith(f"{kind}/")}


def prefixed(kind: str, tensors: Mapping[str, np.ndarray] | None) -> dict[str, np.ndarray]:
    """Undo `section`."""
    return {f"{kind}/{name}": values for name, values in (tensors or {}).items()}


def joint_state(models: Mapping[str, State], mode: str) -> State:
    """One state for all of a run's models. A run's only model has no name, and its state is the run's."""
    if "" in models:
        return models[""]
    step = sum(state.document["progress"]["step"] for state in models.values())
    documents = {}
    tensors = {}
    for name, state in models.items():
        documents[name] = state.document
        tensors.update(prefixed(name, state.tensors))
    return State({"progress": {"step": step}, "mode": mode, "members": documents}, tensors)


def model_documents(document: Mapping[str, Any]) -> dict[str, Any]:
    return dict(document.get("members", {"": document}))


def model_states(state: State) -> dict[str, State]:
    """Undo `joint_state`."""
    documents = model_documents(state.document)
    if "" in documents:
        return {"": state}
    return {name: State(document, section(state.tensors, name)) for name, document in documents.items()}


def state_name(step: int) -> str:
    return f"step-{step:09d}.safetensors"


def state_step(name: str) -> int | None:
    """None unless the path's last part is a state's name."""
    match = _NAME.fullmatch(name.rpartition("/")[2])
    return int(match[1]) if match else None


def states_in(folder: Path) -> dict[int, Path]:
    """The state files in `folder` by step, oldest first."""
    found = {}
    for path in folder.glob("step-*"):
        step = state_step(path.name)
        if step is not None:
            found[step] = path
    return dict(sorted(found.items()))


def save_state(path: Path, state: State) -> None:
    text = json.dumps({"format_version": FORMAT_VERSION, **state.document})
    tensors = {name: np.ascontiguousarray(values) for name, values in state.tensors.items()}
    tensors[_DOCUMENT] = np.frombuffer(text.encode(), np.uint8)
    tensors[_CHECKSUM] = np.frombuffer(checksum("", tensors).encode(), np.uint8)
    write_atomic(path, safetensors.numpy.save(tensors))


def load_state(path: Path) -> State:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"The state {path} cannot be read: {cause_and_advice(error)}") from None
    try:
        tensors = safetensors.numpy.load(content)
        stored_checksum = tensors.pop(_CHECKSUM).tobytes()
        is_intact = stored_checksum == checksum("", tensors).encode()
    except (safetensors.SafetensorError, KeyError, ValueError):
        is_intact = False
    if not is_intact:
        raise DamagedState(f"The state {path} is cut short or damaged.")
    document = json.loads(tensors.pop(_DOCUMENT).tobytes())
    check_format(path, "state", document.pop("format_version"), FORMAT_VERSION)
    return State(document, tensors)
