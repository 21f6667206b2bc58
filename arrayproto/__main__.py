"""``python -m arrayproto``."""

import sys

from arrayproto.frontend.cli import main

if __name__ == "__main__":
    sys.exit(main())
