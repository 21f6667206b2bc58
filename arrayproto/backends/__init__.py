"""Backends: each supplies buffers, and runs the scheduler's kernels on them."""
