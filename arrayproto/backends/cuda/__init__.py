"""The CUDA backend: memory, transfers, compiling and launching, on top of CuPy."""
