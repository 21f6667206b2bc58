"""CPU kernels as WebAssembly text, with 128-bit vectors."""
