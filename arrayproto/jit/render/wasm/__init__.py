"""Kernels as WebAssembly text, with 128-bit vectors. They take the LLVM kernels' arguments."""
