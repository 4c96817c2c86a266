"""`mindyolo eval`."""

from mindyolo.cli.flags import Flag, command_flags, own_flags, parse_flags
from mindyolo.cli.help import format_help, wants_help
from mindyolo.config.commands import EVAL_KEYS, EvalOptions, take_options
from mindyolo.distributed.spawn import ranks_to_start, run_ranks

_INTRODUCTION = """
usage: eval.py --weight W [--data PATH] [--config C] [--split val] [--json F] [--KEY VALUE ...]

Score weights with the 12 COCO figures and a table per class, on one device or several.
Our weight files need no config. Inside their run's folder they need no --data either.
"""
_OWN = [
    Flag("data", "Input", "A dataset folder, a YOLO data.yaml or a COCO JSON file."),
    *own_flags(EvalOptions),
    Flag("save_dir", "Output", "Where the output folder goes.", default="./runs_test"),
    Flag("plots", "Output", "Draw the curves, the confusion matrix and the worst images.", bool, True),
]


def main(arguments: list[str]) -> int:
    flags = command_flags(EVAL_KEYS, _OWN)
    if wants_help(arguments):
        print(format_help(_INTRODUCTION, flags))
        return 0
    settings = parse_flags(arguments, flags)
    options = take_options(EvalOptions, settings)
    from mindyolo.jobs.evaluate import open_for_evaluation, run_evaluation
    from mindyolo.jobs.load_model import jobless

    config, weights = open_for_evaluation(settings)
    if (node := ranks_to_start(config.devices)) is not None:
        return run_ranks(["eval", *arguments], node)
    run_evaluation(config, weights, options, jobless(settings))
    return 0
