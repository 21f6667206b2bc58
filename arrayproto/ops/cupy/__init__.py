"""What a GPU runs through CuPy's library. Importing this package registers it."""

from arrayproto.ops.cupy import convolution, fourier, selection, stacks, table
