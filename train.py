"""The same as `mindyolo train`."""

import sys

from mindyolo.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
