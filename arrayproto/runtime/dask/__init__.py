"""The distributed backend: buffers in chunks, and a Dask task for each chunk of a step."""

import sys
from typing import Any


def active_client() -> Any:
    """Return the client that new arrays would use, or None."""
    if "distributed" not in sys.modules:
        return None
    try:
        return sys.modules["distributed"].Client.current()
    except ValueError:
        return None
