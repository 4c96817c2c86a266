"""`mindyolo doctor`: check that this machine can train, and write a report."""

from mindyolo.cli.args import parse_flags
from mindyolo.cli.flags import INPUT, OUTPUT, Command, Flag, command_flags, config_file_flag, config_flag
from mindyolo.cli.help import format_help, wants_help
from mindyolo.config.auto import refuse_auto_batch
from mindyolo.config.load import load_config
from mindyolo.config.roles import keys_used_by
from mindyolo.distributed.spawn import ranks_to_start, run_ranks
from mindyolo.jobs.doctor import run_doctor
from mindyolo.jobs.doctor.report import DEFAULT_NAME

_DEFAULT_RECIPE = "yolov5n"
_OWN_FLAGS = [
    config_file_flag("The recipe or YAML file to check with.", default=_DEFAULT_RECIPE),
    Flag("data", INPUT, "The dataset to time the dataloader on. If not set: synthetic images.", common=True),
    Flag("report", OUTPUT, "The report file to write.", default=DEFAULT_NAME, common=True),
    config_flag("img_size", help="Image size to time. If not set: the recipe's, or 256 on CPU.", default=None),
    config_flag("per_batch_size", help="Batch size to time. If not set: the recipe's, or 2 on CPU.", default=None),
    config_flag("ms_amp_level", help="Check only this mixed precision level. If not set: all four.", default=None),
]
COMMAND = Command(
    name="doctor",
    usage="[--config RECIPE] [--data PATH] [--KEY VALUE ...]",
    description=(
        "Check that this machine can train: on one device, on --devices 0 1 ..., or under the launcher that you will "
        "train with. It compares the loss and each layer's gradient with the CPU's at every mixed precision level, "
        "tests an all-reduce and a forced overflow, and times the dataloader, the train step and, on Ascend, both "
        "compiler backends. It writes one file that you can attach to a bug report."
    ),
    examples=["mindyolo doctor", "mindyolo doctor --devices 0 1 --config yolov8n --data pets/"],
    flags=command_flags(keys_used_by("doctor"), _OWN_FLAGS),
    recipe=_DEFAULT_RECIPE,
)


def main(arguments: list[str]) -> int:
    if wants_help(arguments):
        print(format_help(COMMAND, arguments))
        return 0
    settings = parse_flags(arguments, COMMAND.flags)
    refuse_auto_batch(settings)
    report = settings.pop("report", "")
    recipe = settings.pop("config", _DEFAULT_RECIPE)
    config = load_config(recipe, settings)
    node = ranks_to_start(config.devices)
    if node is not None:
        return run_ranks(["doctor", *arguments], node)
    passed = run_doctor(config, set(settings), report)
    return 0 if passed else 1
