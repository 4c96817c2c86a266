"""The same as `mindyolo doctor`, for platforms that start a Python file."""

import sys

from mindyolo.cli import main

if __name__ == "__main__":
    sys.exit(main(["doctor", *sys.argv[1:]]))
