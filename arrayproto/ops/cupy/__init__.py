"""What a GPU runs through CuPy's library. Importing this package fills `LIBRARY`."""

from arrayproto.ops.cupy import fourier, selection, table, tensor_cores
from arrayproto.ops.cupy.calls import LIBRARY

__all__ = ["LIBRARY", "fourier", "selection", "table", "tensor_cores"]
