"""The code that GPUs share: tiling, launches, in-place stores, memory pools and fallback."""

from collections.abc import Callable

# Whether the process has opened any GPU.
is_started = False

# Callbacks that free cached device memory when an allocation fails.
ON_SHORTAGE: list[Callable[[], None]] = []
