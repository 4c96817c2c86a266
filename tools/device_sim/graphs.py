"""Reads the graphs that MindSpore dumps: as its front end leaves them, and after a device's passes."""

import re
from dataclasses import dataclass
from pathlib import Path

_NODE = re.compile(r"^  %\d+\(.*?\) = (?:PrimFunc_)?(\w+)\((.*)\n(.*)", re.MULTILINE)


@dataclass(frozen=True)
class Node:
    operator: str
    text: str
    """Its inputs and attributes, and then the types of its inputs and outputs."""


def dump_settings(folder: Path) -> dict[str, str]:
    """The variables that make MindSpore write both kinds of graph into `folder`."""
    return {
        "MS_DEV_SAVE_GRAPHS": "1",
        "MS_DEV_SAVE_GRAPHS_PATH": str(folder.absolute()),
        "MS_DEV_DUMP_IR_PASSES": "validate,graph_build",
        "MS_DEV_DUMP_IR_FORMAT": "1",  # with types and attributes, and without each node's lines of source
    }


def _nodes(folder: Path, pattern: str) -> list[Node]:
    texts = (path.read_text(encoding="utf-8") for path in sorted(folder.rglob(pattern)))
    return [Node(name, inputs + types) for text in texts for name, inputs, types in _NODE.findall(text)]


def written_nodes(folder: Path) -> list[Node]:
    """Those of all graphs, before any device has seen them."""
    return _nodes(folder, "*_validate_*.ir")


def lowered_nodes(folder: Path) -> list[Node]:
    """Those of all graphs, as the device runs them."""
    return _nodes(folder, "graph_build_*.ir")
