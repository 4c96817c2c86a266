"""`mindyolo average`: average several weight files into one."""

import argparse
import logging
from pathlib import Path

from mindyolo.cli.help import add_help_all
from mindyolo.cli.unknown_flags import parse_with_hints
from mindyolo.errors import InputError
from mindyolo.io.files import user_path
from mindyolo.io.os_errors import cause_and_advice

logger = logging.getLogger(__name__)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="mindyolo average",
        description="Average checkpoints of one network: a run's last epochs, or runs that began from one checkpoint.",
        epilog="Example: mindyolo average a.ckpt b.ckpt -o averaged.ckpt",
        allow_abbrev=False,
    )
    parser.add_argument("weights", nargs="+", type=Path, metavar="WEIGHT", help="two or more .ckpt files")
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        default="averaged.ckpt",
        metavar="FILE",
        help="the file to write (default: %(default)s)",
    )
    add_help_all(parser)
    return parser


def main(argv: list[str]) -> None:
    arguments = parse_with_hints(_parser(), argv)
    paths = [user_path(path) for path in arguments.weights]
    output = user_path(arguments.output)
    if len(paths) < 2:
        raise InputError("An average needs two or more weight files.")
    if output.exists() or output.suffix != ".ckpt":
        raise InputError(f"{output} must be a .ckpt file that does not exist yet. Choose another --output.")
    from mindyolo.checkpoint.average import average

    try:
        average(paths, output)
    except OSError as error:
        raise InputError(f"{output} cannot be written: {cause_and_advice(error)}") from None
    logger.info("The average of %d files is %s", len(paths), output)
