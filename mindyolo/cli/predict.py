"""`mindyolo predict`."""

from mindyolo.cli.flags import Flag, command_flags, own_flags, parse_flags
from mindyolo.cli.help import format_help, wants_help
from mindyolo.config.commands import PREDICT_KEYS, PredictOptions, TileOptions, take_options
from mindyolo.errors import InputError

_INTRODUCTION = """
usage: mindyolo predict --weight W SOURCE... [--format json] [--tile] [--KEY VALUE ...]

Find objects. A SOURCE is an image, a video, a folder or a pattern such as 'photos/**/*.jpg'.
Our weight files and exports need no config. Write a list with commas, as in --format json,yolo.
"""
_OWN = [
    Flag("image_path", "Input", "Upstream's way to name a SOURCE.", str | list[str]),
    *own_flags(PredictOptions),
    Flag("save_dir", "Output", "Where the output folder goes.", default="./runs_infer"),
    Flag("conf_thres", "Detection", "Lowest score of a detection.", float, 0.25),
    Flag("per_batch_size", "Detection", "Images in a batch.", int, 8),
    *own_flags(TileOptions),
]


def main(arguments: list[str]) -> int:
    flags = command_flags(PREDICT_KEYS, _OWN)
    sources = list[str]()
    if wants_help(arguments):
        print(format_help(_INTRODUCTION, flags))
        return 0
    settings = parse_flags(arguments, flags, sources)
    sources += [named] if isinstance(named := settings.pop("image_path", []), str) else named
    if not sources:
        raise InputError("Name what to predict on, as in `mindyolo predict --weight best.ckpt photos/`.")
    options = take_options(PredictOptions, settings)
    tiles = take_options(TileOptions, settings)
    from mindyolo.jobs.predict import run_prediction

    run_prediction(sources, settings, options, tiles)
    return 0
