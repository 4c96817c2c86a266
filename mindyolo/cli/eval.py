"""`mindyolo eval`."""

from dataclasses import replace

from mindyolo.cli.flags import Flag, config_flags, parse_flags
from mindyolo.cli.help import format_help, wants_help
from mindyolo.config.dataset import DatasetConfig
from mindyolo.config.schema import CloudSettings, DeviceSettings, RetiredSettings
from mindyolo.runtime.spawn import ranks_to_start, run_ranks

_INTRODUCTION = """
usage: eval.py --weight W [--data PATH] [--config C] [--split val] [--json F] [--KEY VALUE ...]

Score weights with the 12 COCO figures and a table per class, on one device or several.
Our weight files need no config. Inside their run's folder they need no --data either.
"""
_OWN = [
    Flag(
        "weight",
        "Input",
        "A .ckpt file or URL, ours or upstream's. coco is the published checkpoint of --config.",
    ),
    Flag("plugins", "Input", "Python files or modules that register the network's own layers.", list[str]),
    Flag("data", "Input", "A dataset folder, a YOLO data.yaml or a COCO JSON file."),
    Flag("config", "Input", "A YAML file or a shipped recipe, in place of the settings in the weights. Also spelt -c."),
    Flag("split", "Input", "train, val, test, or a named set such as val/night.", default="val"),
    Flag("json", "Output", "Also write the scores to this file."),
    Flag("save_dir", "Output", "Where the output folder goes.", default="./runs_test"),
    Flag("name", "Output", "The output folder's name; a timestamp when absent."),
]
_SCORING = (
    *("img_size", "per_batch_size", "batch_size", "single_cls", "rect", "task", "conf_thres", "iou_thres", "exec_nms"),
    *("limit_val_batches", "limit_test_batches", "ms_amp_level", "log_level", "hang_timeout"),
)
_SHARED = {
    *(DeviceSettings.model_fields.keys() - {"opencv_threads_num"}),
    *CloudSettings.model_fields,
    *RetiredSettings.model_fields,
    *(f"data.{key}" for key in (*DatasetConfig.model_fields, "test_transforms")),
}


def _flags() -> list[Flag]:
    known = config_flags()
    return [
        *_OWN,
        *(replace(flag, group="Scoring") for flag in known if flag.name in _SCORING),
        *(flag for flag in known if flag.name in _SHARED or flag.name.startswith("network.")),
        Flag("seed", str(RetiredSettings.__doc__), "nothing in evaluation is random"),
    ]


def main(arguments: list[str]) -> int:
    if wants_help(arguments):
        print(format_help(_INTRODUCTION, _flags()))
        return 0
    settings = parse_flags(arguments, _flags())
    path, split, json_path = settings.pop("config", None), settings.pop("split", "val"), settings.pop("json", None)
    from mindyolo.jobs.evaluating import load_eval_config, run_evaluation

    config, weights = load_eval_config(path, settings)
    if (node := ranks_to_start(config.devices)) is not None:
        return run_ranks(["eval", *arguments], node)
    notices = ["seed has no effect: nothing in evaluation is random."] * ("seed" in settings)
    run_evaluation(config, weights, split, json_path or "", notices)
    return 0
