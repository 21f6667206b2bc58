"""CPU kernels as explicit vector code in LLVM's text form.

No optimiser runs on it, which is why a kernel compiles in milliseconds.
"""
