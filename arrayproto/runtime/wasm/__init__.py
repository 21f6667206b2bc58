"""The WebAssembly backend: the CPU's memory and threads, with kernels that wasmtime runs."""
