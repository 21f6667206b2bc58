"""What runs on distributed chunks, beyond kernels. Importing this package fills `LIBRARY`."""

from arrayproto.ops.dask import along_axis, linalg, lookup, selection
from arrayproto.ops.dask.blocks import LIBRARY

__all__ = ["LIBRARY", "along_axis", "linalg", "lookup", "selection"]
