"""A prediction job: run a model over images and videos, and write what it finds."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mindyolo.cloud.uploads import deliver, output_folder, shown
from mindyolo.config.commands import PredictOptions, TileOptions
from mindyolo.config.schema import Config
from mindyolo.data.inference_sources import Frame, Source, find_sources, frame_count, path_of, read_frames
from mindyolo.distributed.heartbeat import no_heartbeat
from mindyolo.engine.predictor import Predictor
from mindyolo.io.files import writing
from mindyolo.io.logging import progress_bar
from mindyolo.io.text import printable
from mindyolo.jobs import build
from mindyolo.jobs.alone import one_device, screen
from mindyolo.jobs.load_model import category_ids, class_names, forward_of, jobless, open_trained
from mindyolo.jobs.results import Prediction
from mindyolo.visualize.prediction_files import PredictionFiles

logger = logging.getLogger(__name__)
# A config's own values are those of training and scoring.
_DEFAULTS = {"save_dir": "./runs_infer", "conf_thres": 0.25, "per_batch_size": 8}
_LINE_EVERY = 30  # seconds between lines of progress, where no bar is drawn


@dataclass(frozen=True)
class Loaded:
    config: Config
    names: list[str]
    category_ids: list[int]
    predictor: Predictor

    def predict(self, sources: Sequence[Source], skipped: list[str]) -> Iterator[tuple[Frame, np.ndarray, Prediction]]:
        for frame, rows in self.predictor(read_frames(sources, skipped)):
            (height, width, _) = frame.pixels.shape
            classes = rows[:, 5].astype(np.int64)
            found = (rows[:, :4], rows[:, 4], classes, [self.names[number] for number in classes])
            yield frame, rows, Prediction(path_of(sources[frame.source]), frame.number, width, height, *found)


def load_model(settings: dict[str, Any], tiles: TileOptions) -> Loaded:
    config, weights = open_trained(settings, _DEFAULTS)
    names = class_names(weights, config, settings)
    config = build.resolve_precision(config, one_device(config, "Prediction", jobless(settings)))
    forward = forward_of(config, weights, names, no_heartbeat)
    side = config.img_size if tiles.tile is True else int(tiles.tile)
    inputs = (config.data.rgb, build.padding_colour(config), side, tiles.tile_overlap)
    predictor = Predictor(forward, config.img_size, config.per_batch_size, build.thresholds(config), *inputs)
    return Loaded(config, names, category_ids(weights, names), predictor)


def _summary(counts: Counter[str]) -> str:
    common = ", ".join(f"{count:,} {printable(name)}" for name, count in counts.most_common(8))
    return f"{counts.total():,} objects ({common}{', ...' * (len(counts) > 8)})" if counts else "no object"


def run_prediction(
    given: Any,
    settings: dict[str, Any],
    options: PredictOptions,
    tiles: TileOptions,
    keep: Callable[[Prediction], None] = lambda prediction: None,
) -> Path:
    with screen(settings):
        sources, skipped = find_sources(given)
        model = load_model(settings, tiles)
        config = model.config
        total = frame_count(sources)
        counts = Counter[str]()
        done = 0
        folder = output_folder(config, reuse=False)
        started = time.monotonic()
        files = PredictionFiles(folder, sources, model.names, model.category_ids, options, skipped)
        with writing(), files, progress_bar("Predicting", total) as bar:
            spoke = started
            for done, (frame, rows, prediction) in enumerate(model.predict(sources, skipped), 1):
                files.add(frame, rows)
                keep(prediction)
                counts.update(prediction.names)
                bar.show("Predicting", done, f"{done:,}/{total:,}")
                if not bar.visible and time.monotonic() - spoke > _LINE_EVERY:
                    logger.info("Predicted %s of %s images.", f"{done:,}", f"{total:,}")
                    spoke = time.monotonic()
        deliver(config, (path for path in folder.rglob("*") if path.is_file()))
        logger.info(
            "Found %s at a score above %g, in %s image%s, in %.1f s.",
            *(_summary(counts), config.conf_thres, f"{done:,}", "s" * (done != 1), time.monotonic() - started),
        )
        logger.info("The results are in %s", shown(config, folder))
    return folder
