"""Pooling, as fused kernels over one view for each cell of the window."""

import math
from functools import reduce
from typing import Any

import numpy as np

from arrayproto.autodiff.gradients import Patch
from arrayproto.autodiff.tracks import holder
from arrayproto.core.handle import Duck
from arrayproto.nn._operations import differentiable
from arrayproto.nn._windows import NO_PADDING, Pair, Window2D, channels_first, channels_last, padded
from arrayproto.protocol import array_function


def _of_tiled_maxima(g: Duck, x: Duck, out: Duck, size: Pair) -> Duck:
    """Do as `_of_maxima` does in one pass, for windows that cover each pixel exactly once."""
    cells = x.reshape(len(x), g.shape[1], size[0], g.shape[2], size[1], x.shape[3])
    positions = np.arange(math.prod(size), like=holder([g])).astype(np.int32)
    numbers = positions.reshape(size[0], 1, size[1], 1)
    is_maximum = cells == out[:, :, None, :, None]
    first = np.where(is_maximum, numbers, numbers.size).min((2, 4), keepdims=True)
    return np.where(first == numbers, g[:, :, None, :, None], 0).reshape(x.shape)


def _of_maxima(g: Duck, x: Duck, out: Duck, window: Window2D) -> Duck | list[Patch]:
    """Give each gradient to the first cell that holds the maximum, as PyTorch does."""
    covered = tuple(count * n for count, n in zip(g.shape[1:3], window.size, strict=True))
    if (window.stride, window.dilation, covered) == (window.size, (1, 1), x.shape[1:3]):
        return _of_tiled_maxima(g, x, out, window.size)
    patches, is_taken = [], False
    for key in window.taps(g.shape[1:3]):
        is_maximum = x[key] == out
        patches.append(Patch(key, np.where(is_maximum > is_taken, g, 0)))
        is_taken = is_maximum | is_taken
    return patches


@differentiable(x=_of_maxima)
def _maxima(x: Duck, window: Window2D) -> Duck:
    return reduce(np.maximum, (x[key] for key in window.taps(window.counts(x.shape[1:3])))) + 0


# These two take NCHW, and are what an exporter replaces.


@array_function
def max_pooling(x: Duck, window: Window2D) -> Duck:
    """Return the maximum of each window."""
    images = padded(channels_last(x), window.padding, -math.inf)
    return channels_first(_maxima(images, window._replace(padding=NO_PADDING)))


@array_function
def average_pooling(x: Duck, window: Window2D) -> Any:
    """Return the mean of each window, with the padding as zeros."""
    if window == Window2D(x.shape[2:], window.stride, NO_PADDING, (1, 1)):
        return x.mean((2, 3), keepdims=True)
    images = padded(channels_last(x), window.padding, 0)
    keys = window.taps(window.counts(x.shape[2:]))
    return channels_first(reduce(np.add, (images[key] for key in keys)) / math.prod(window.size))
