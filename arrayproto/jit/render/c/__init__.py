"""Kernels in the family of C: for CUDA, HIP and OpenCL. They compile without any headers."""
