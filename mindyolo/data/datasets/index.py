"""The index of one split: what its sources say, checked, with classes numbered as they were met."""

import hashlib
import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import astuple
from pathlib import Path
from typing import Any

import numpy as np

from mindyolo.data.datasets.discovery.fs_snapshot import Tree
from mindyolo.data.datasets.formats.coco import CocoReader
from mindyolo.data.datasets.formats.per_image_labels import SidecarReader
from mindyolo.data.datasets.mmap_arrays import Arrays, map_arrays
from mindyolo.data.datasets.problems import Findings, Problem
from mindyolo.data.datasets.ragged import select, select_outlines, text_at
from mindyolo.data.datasets.raw_annotations import Id, RawAnnotations
from mindyolo.data.datasets.sources import CocoSource, Source
from mindyolo.data.datasets.validate import clean
from mindyolo.errors import InputError

_BY_ROW = ("boxes", "classes", "crowd", "difficult", "areas")
_DIGESTED = ("sizes", "starts", "boxes", "crowd", "difficult", "areas", "outline_starts", "point_starts", "points")


class Index:
    """A mapped index file. Its arrays are those of `Split`, and the witness of the files they were read from."""

    def __init__(self, file: Path) -> None:
        self.file = file
        self.arrays, self.facts = map_arrays(file)
        self.names: list[str] = self.facts["names"]
        self.category_ids: list[Id] = self.facts["category_ids"]
        self.naming: str = self.facts["naming"]
        """As `RawAnnotations.naming`."""

    def __len__(self) -> int:
        return len(self.arrays["sizes"])

    def path(self, image: int) -> str:
        return text_at(self.arrays, "paths", image)

    def box_counts(self) -> dict[str, int]:
        """The number of boxes of each class that has any."""
        counts = np.bincount(self.arrays["classes"], minlength=len(self.names))
        return {name: int(count) for name, count in zip(self.names, counts, strict=True) if count}

    def findings(self) -> Findings:
        stored = json.loads(self.arrays["findings"].tobytes())
        counts = Counter({("", kind): count for kind, count in stored["counts"].items()})
        return Findings([Problem(*values) for values in stored["problems"]], counts)

    def subset(self, images: np.ndarray) -> tuple[Arrays, dict[str, Any]]:
        """The content of an index of the chosen images alone."""
        old = self.arrays
        new = {}
        for name in ("paths", "ids"):
            new[f"{name}_starts"], positions = select(old[f"{name}_starts"], images)
            new[name] = old[name][positions]
        new["starts"], rows = select(old["starts"], images)
        new |= {name: old[name][images] for name in ("sizes", "signatures")}
        new |= {name: old[name][rows] for name in _BY_ROW} | select_outlines(old, rows)
        digest = hashlib.sha256(self.facts["digest"].encode() + images.astype(np.int64).tobytes())
        return new, {**self.facts, "digest": digest.hexdigest()}


def build_index(sources: Sequence[Source]) -> tuple[Arrays, dict[str, Any]]:
    """Read a split's sources into the content of an index. What is wrong with them is recorded, not raised."""
    tree = Tree()
    draft = RawAnnotations()
    for source in sources:
        draft.source_starts.append(len(draft.images))
        try:
            if isinstance(source, CocoSource):
                CocoReader(tree, source, draft).read()
            else:
                SidecarReader(tree, source, draft).read()
        except InputError as error:
            tree.note_failure(error)
            file = source.file if isinstance(source, CocoSource) else source.list_file
            draft.findings.add("bad_label", str(error), file if str(error).startswith(file) else "")
    arrays, image_names = clean(tree, draft)
    digest = hashlib.sha256(json.dumps(image_names).encode())
    for name in _DIGESTED:
        digest.update(np.ascontiguousarray(arrays[name]).data)
    findings = {
        "problems": [astuple(problem) for problem in draft.findings.problems],
        "counts": {kind: count for (_, kind), count in draft.findings.counts.items()},
    }
    arrays |= tree.snapshot() | {"findings": np.frombuffer(json.dumps(findings).encode(), np.uint8)}
    facts = {
        "names": list(draft.names),
        "category_ids": [draft.category_ids[name] for name in draft.names],
        "naming": draft.naming,
        "formats": list(draft.formats),
        "digest": digest.hexdigest(),
        "dropped_boxes": int((np.asarray(draft.owners) >= 0).sum()) - len(arrays["boxes"]),
    }
    return arrays, facts
