"""The same as `mindyolo eval`."""

import sys

from mindyolo.cli import main

if __name__ == "__main__":
    sys.exit(main(["eval", *sys.argv[1:]]))
