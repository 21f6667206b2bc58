"""What a GPU runs through CuPy's library. Importing this package fills `LIBRARY`."""

from arrayproto.cupy_library import fourier, selection, table, tensor_cores
from arrayproto.cupy_library.calls import LIBRARY

__all__ = ["LIBRARY", "fourier", "selection", "table", "tensor_cores"]
