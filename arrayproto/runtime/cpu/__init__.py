"""Parts of the CPU backend."""
