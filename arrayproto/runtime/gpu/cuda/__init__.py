"""The backend for CUDA and ROCm: memory, transfers and compiling, on top of CuPy."""
