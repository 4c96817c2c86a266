"""COCO scoring by us and by pycocotools, on made-up detections of the size of COCO's validation set."""

import contextlib
import io
from collections.abc import Callable

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from mindyolo.metrics.coco_eval import FIGURES, accumulate
from mindyolo.metrics.matching import BOX_IOU, GroundTruth, Matcher, Matches
from mindyolo.structures import boxes
from mindyolo.structures.instances import Instances

IMAGES = 5000
CLASSES = 80
DETECTIONS = 100


def made_up(rng: np.random.Generator) -> tuple[GroundTruth, np.ndarray]:
    """About 7 boxes an image, a third of them of one class. Half of the detections lie near a box of their class."""

    def anywhere(count: int) -> tuple[np.ndarray, np.ndarray]:
        places = np.hstack([rng.uniform(0, 640, (count, 2)), np.exp(rng.uniform(2, 5.8, (count, 2)))])
        return places, rng.integers(CLASSES, size=count) * (rng.random(count) > 0.3)

    counts = rng.geometric(1 / 7.3, IMAGES)
    places, classes = anywhere(counts.sum())
    corners = boxes.to_corners(places).astype(np.float32)
    crowd = rng.random(len(classes)) < 0.01
    truth = GroundTruth(
        np.arange(IMAGES).repeat(counts), corners, classes, boxes.area(corners), crowd, np.zeros_like(crowd)
    )
    images = np.arange(IMAGES).repeat(DETECTIONS)
    near = (counts.cumsum() - counts)[images] + rng.integers(counts[images])
    copies = rng.random(len(images)) < 0.5
    found, guesses = anywhere(len(images))
    error = rng.normal(0, 1, found.shape) * rng.uniform(0.02, 0.3, (len(found), 1))
    found[copies] = (places[near] + np.tile(places[near, 2:], 2) * error.clip(-0.9))[copies]
    scores = rng.random(len(images)) * np.where(copies, np.exp(-4 * np.abs(error).sum(axis=1)), 0.1)
    return truth, np.column_stack([images, boxes.to_corners(found), scores, np.where(copies, classes[near], guesses)])


def _records(images: np.ndarray, corners: np.ndarray, classes: np.ndarray, **columns: np.ndarray) -> COCO:
    corners = corners.astype(np.float64)
    columns |= {
        "id": np.arange(1, len(images) + 1),  # to pycocotools, id 0 means "no match"
        "image_id": images.astype(np.int64),
        "category_id": classes.astype(np.int64),
        "bbox": np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]]),
    }
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    coco = COCO()
    coco.dataset = {"annotations": [dict(zip(columns, row, strict=True)) for row in rows], "categories": []}
    coco.createIndex()
    return coco


def coco_evaluation(truth: GroundTruth, found: np.ndarray, images: int, classes: int) -> COCOeval:
    with contextlib.redirect_stdout(io.StringIO()):
        evaluation = COCOeval(
            _records(truth.images, truth.boxes, truth.classes, area=truth.areas, iscrowd=truth.crowd.astype(int)),
            _records(found[:, 0], found[:, 1:5], found[:, 6], area=boxes.area(found[:, 1:5]), score=found[:, 5]),
            "bbox",
        )
    evaluation.params.imgIds = list(range(images))
    evaluation.params.catIds = list(range(classes))
    return evaluation


def by_pycocotools(truth: GroundTruth, found: np.ndarray, images: int, classes: int) -> Callable[[], list[float]]:
    """Builds its records, and returns the scoring itself. A figure with no box behind it is -1."""
    evaluation = coco_evaluation(truth, found, images, classes)

    def work() -> list[float]:
        with contextlib.redirect_stdout(io.StringIO()):
            evaluation.evaluate()
            evaluation.accumulate()
            evaluation.summarize()
        return list(evaluation.stats)

    return work


def match_rows(truth: GroundTruth, found: np.ndarray, ranks: int = 1, max_det: int | None = None) -> Matches:
    """Matches (n, 7) rows of image, box, score and class as an evaluation does: image by image, on each rank."""
    found = found[np.argsort(found[:, 0], kind="stable")]
    images, firsts = np.unique(found[:, 0].astype(int), return_index=True)
    matchers = [Matcher(truth, BOX_IOU, max_det) for _ in range(ranks)]
    for image, rows in zip(images.tolist(), np.split(found, firsts[1:]), strict=False):
        own = slice(*truth.images.searchsorted([image, image + 1]))
        predictions = Instances(rows[:, 1:5], rows[:, 6].astype(int), scores=rows[:, 5])
        matchers[image % ranks].add(image, predictions, Instances(truth.boxes[own], truth.classes[own]))
    return Matches.cat([matcher.match_detections() for matcher in matchers])


def by_us(
    truth: GroundTruth, found: np.ndarray, images: int, classes: int, ranks: int = 1
) -> Callable[[], list[float]]:
    def work() -> list[float]:
        scores = accumulate(truth, match_rows(truth, found, ranks), images, [str(number) for number in range(classes)])
        return [-1 if scores[name] is None else scores[name] for name in FIGURES]

    return work


def scoring(peer: bool) -> dict[str, float]:
    import harness

    figures: list[float] = []
    work = (by_pycocotools if peer else by_us)(*made_up(np.random.default_rng(0)), IMAGES, CLASSES)
    return {"seconds": harness.seconds(lambda: figures.extend(work())), **dict(zip(FIGURES, figures, strict=True))}


if __name__ == "__main__":
    import harness

    harness.serve(scoring)
