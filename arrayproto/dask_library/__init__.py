"""What runs on distributed chunks, beyond kernels. Importing this package fills `LIBRARY`."""

from arrayproto.dask_library import along_axis, linalg, lookup, selection
from arrayproto.dask_library.blocks import LIBRARY

__all__ = ["LIBRARY", "along_axis", "linalg", "lookup", "selection"]
