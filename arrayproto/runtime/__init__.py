"""Buffers, and running kernels on them: on the CPU, a GPU, WebAssembly or Dask."""
