"""The code that GPUs share: tiling, launches, in-place stores, memory pools and fallback."""

from collections.abc import Callable

# The id of the process that opened the first GPU: this one, or one that it was forked from.
started_by: int | None = None

# Callbacks that free cached device memory when an allocation fails.
ON_SHORTAGE: list[Callable[[], None]] = []
