"""Kernels as CUDA C++ that NVRTC compiles without any headers."""
