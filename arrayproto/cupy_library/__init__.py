"""What a GPU runs through CuPy's library. Importing this package fills `LIBRARY`."""

from arrayproto.cupy_library import (
    algebra,
    counting,
    fourier,
    memory,
    pointwise,
    selection,
    statistics,
    table,
)
from arrayproto.cupy_library.calls import LIBRARY

__all__ = [
    "LIBRARY",
    "algebra",
    "counting",
    "fourier",
    "memory",
    "pointwise",
    "selection",
    "statistics",
    "table",
]
