"""From a pending graph to kernels: capture, scheduling, rendering and caching."""
