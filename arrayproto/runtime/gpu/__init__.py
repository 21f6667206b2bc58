"""What all GPUs share: tiling, launching, stores in place, and for some, memory and fallback."""

from collections.abc import Callable

# Whether the process has opened any GPU.
is_started = False

# Each frees device memory that can be done without.
ON_SHORTAGE: list[Callable[[], None]] = []
