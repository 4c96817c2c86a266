"""`mindyolo export`."""

from mindyolo.cli.flags import Flag, command_flags, own_flags, parse_flags
from mindyolo.cli.help import format_help, wants_help
from mindyolo.config.commands import EXPORT_KEYS, ExportOptions, take_options

_INTRODUCTION = """
usage: mindyolo export --weight W [--format onnx] [--img_size N] [--per_batch_size N] [--KEY VALUE ...]

Write weights as one ONNX or MindIR file of fixed shape, with its classes and input size in the metadata.
The file is loaded again, and kept only if it gives the answers of the native network.
"""
_OWN = [
    Flag("weight", "Input", "A .ckpt file or URL, ours or upstream's."),
    *own_flags(ExportOptions),
    Flag("save_dir", "Output", "The file's folder.", default="./export"),
    Flag(
        "name", "Output", "The file's name, less its suffix; when absent the recipe's, with a number if that is taken."
    ),
    Flag("per_batch_size", "Detection", "Images in the batch that the file takes.", int, 1),
    Flag("device_target", "Detection", "Where the file is compared; it is the same for every device.", default="CPU"),
]


def main(arguments: list[str]) -> int:
    flags = command_flags(EXPORT_KEYS, _OWN)
    if wants_help(arguments):
        print(format_help(_INTRODUCTION, flags))
        return 0
    settings = parse_flags(arguments, flags)
    options = take_options(ExportOptions, settings)
    from mindyolo.jobs.export import run_export

    run_export(settings, options, device="CPU")
    return 0
