"""``python -m arrayproto``."""

import sys

from arrayproto.cli import main

if __name__ == "__main__":
    sys.exit(main())
