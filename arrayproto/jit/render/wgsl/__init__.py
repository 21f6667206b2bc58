"""Kernels in WGSL, for WebGPU."""
