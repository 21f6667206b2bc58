"""The context that layers run in: random numbers, precision, and their shard of the batch."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from arrayproto.backends.mixed.formats import Format

# The source of initial weights, and of the keys for dropout.
GENERATOR = np.random.default_rng()

# The format that the operands of matrix products are rounded to.
NARROW: ContextVar[Format | None] = ContextVar("arrayproto_narrow", default=None)


class Shard(NamedTuple):
    """The rows of a batch that one forward pass works on.

    Attributes
    ----------
    add_up : callable or None
        Returns the sum of an array over all the shards. It is None unless they run side by side.
    """

    start: int
    rows: int
    total: int
    add_up: Callable[[Any], Any] | None


SHARD: ContextVar[Shard | None] = ContextVar("arrayproto_shard", default=None)


def manual_seed(seed: int) -> None:
    """Make initial weights and dropout repeat, on any device.

    Parameters
    ----------
    seed : int
        Any number that is not negative.
    """
    GENERATOR.bit_generator.state = np.random.PCG64(seed).state
