"""What runs on distributed chunks, beyond kernels. Importing this package registers it."""

from arrayproto.ops.dask import along_axis, counting, joining, linalg, lookup, selection, sorting
