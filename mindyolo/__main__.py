import sys

from mindyolo.cli import main

sys.exit(main())
