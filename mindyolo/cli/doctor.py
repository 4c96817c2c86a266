"""`mindyolo doctor`."""

from dataclasses import replace

from mindyolo.cli.flags import Flag, config_flags, parse_flags
from mindyolo.cli.help import format_help, wants_help
from mindyolo.config.auto import refuse_auto_batch
from mindyolo.config.load import load_config
from mindyolo.config.settings import CloudSettings, DeviceSettings
from mindyolo.config.upstream_compat import RetiredSettings
from mindyolo.distributed.spawn import ranks_to_start, run_ranks
from mindyolo.jobs.doctor import run_doctor
from mindyolo.jobs.doctor.report import DEFAULT_NAME

_INTRODUCTION = """
usage: mindyolo doctor [--config yolov5n] [--data PATH] [--KEY VALUE ...]

Check that this machine can train: alone, on --devices 0 1 ..., or under the launcher that you will train with.
It compares the loss and each layer's gradient with the CPU's at every precision level, tries an all-reduce and a
planted overflow, and times the loader, the step and on Ascend both backends. It writes one file for a bug report.
"""
_OWN = [
    Flag("config", "Input", "A YAML file or a shipped recipe. Also spelt -c.", default="yolov5n"),
    Flag("data", "Input", "The dataset to time the loader on; made-up photos when absent."),
    Flag("img_size", "Step", "The size that is timed: the recipe's, or on CPU 256.", int),
    Flag("per_batch_size", "Step", "The batch that is timed: the recipe's, or on CPU 2.", int),
    Flag("ms_amp_level", "Step", "Check only this precision level: O0, O1, O2, O3 or auto. All four when absent."),
    Flag("report", "Output", "The file to write.", default=DEFAULT_NAME),
]
_OF_THE_STEP = ("ms_loss_scaler", "ms_loss_scaler_value", "recompute", "plugins", "hang_timeout")


def main(arguments: list[str]) -> int:
    known = config_flags()
    flags = [*_OWN, *(replace(flag, group="Step") for flag in known if flag.name in _OF_THE_STEP)]
    groups = (DeviceSettings, CloudSettings, RetiredSettings)  # a cloud job is given its addresses, asked for or not
    shared = ["data.num_parallel_workers", *(key for group in groups for key in group.model_fields)]
    flags += [flag for flag in known if flag.name in shared]
    if wants_help(arguments):
        print(format_help(_INTRODUCTION, flags))
        return 0
    settings = parse_flags(arguments, flags)
    refuse_auto_batch(settings)
    report = settings.pop("report", "")
    config = load_config(settings.pop("config", "yolov5n"), settings)
    if (node := ranks_to_start(config.devices)) is not None:
        return run_ranks(["doctor", *arguments], node)
    return 0 if run_doctor(config, set(settings), report) else 1
