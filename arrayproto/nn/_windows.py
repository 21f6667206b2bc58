"""Convolution and pooling. Inside, channels come last, so that the rows of a window are runs."""

import math
from collections.abc import Iterator
from functools import reduce
from itertools import product as combinations
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from arrayproto.autodiff.gradients import Patch
from arrayproto.autodiff.tracks import holder
from arrayproto.common import limits
from arrayproto.nn._operations import differentiable, product
from arrayproto.protocol import array_function

Pair = tuple[int, int]
_ALL = slice(None)


def as_pair(value: Any, name: str, least: int = 1) -> Pair:
    """Return an option that has one value for both axes, or one for each."""
    pair = tuple(value) if isinstance(value, tuple | list) else (value, value)
    if len(pair) != 2 or not all(isinstance(n, int | np.integer) and n >= least for n in pair):
        raise ValueError(f"{name} must be an integer of {least} or more, or two, not {value!r}")
    return int(pair[0]), int(pair[1])


class Window(NamedTuple):
    """How a window moves over an image. `padding` has the rows before and after for each axis."""

    size: Pair
    stride: Pair
    padding: tuple[Pair, Pair]
    dilation: Pair

    @property
    def reach(self) -> list[int]:
        """The rows and columns that it spans."""
        return [(n - 1) * gap + 1 for n, gap in zip(self.size, self.dilation, strict=True)]

    def counts(self, extents: Any) -> list[int]:
        """Return how many places it takes along each axis, or raise an error if it has none."""
        along = zip(extents, self.padding, self.reach, self.stride, strict=True)
        counts = [(n + sum(pad) - reach) // step + 1 for n, pad, reach, step in along]
        if min(counts) < 1:
            raise ValueError(
                f"an image of {tuple(extents)} is smaller than a window of {self.reach}"
            )
        return counts

    def taps(self, counts: Any) -> Iterator[tuple[slice, ...]]:
        """Yield for each cell of the window a key to all that it covers in a padded image."""
        for cell in combinations(*map(range, self.size)):
            along = zip(cell, self.dilation, counts, self.stride, strict=True)
            yield _ALL, *(slice(k * gap, k * gap + (n - 1) * s + 1, s) for k, gap, n, s in along)


def _padded(x: Any, padding: tuple[Pair, Pair], value: float = 0) -> Any:
    (top, bottom), (left, right) = padding
    if not (top or bottom or left or right):
        return x
    count, height, width, channels = x.shape
    shape = count, top + height + bottom, left + width + right, channels
    result = np.full(shape, value, x.dtype, like=x)
    result[:, top : top + height, left : left + width] = x
    return result


def _columns(padded: Any, window: Window, groups: int) -> Any:
    """Return for each group a matrix with the contents of one window in each row."""
    (down, across), (row_gap, column_gap) = window.stride, window.dilation
    cells = sliding_window_view(padded, window.reach, (1, 2))
    cells = cells[:, ::down, ::across, :, ::row_gap, ::column_gap]
    cells = cells.reshape(*cells.shape[:3], groups, -1, *window.size)
    return cells.transpose(3, 0, 1, 2, 5, 6, 4).reshape(groups, math.prod(cells.shape[:3]), -1)


def _by_group(left: Any, right: Any, narrow: Any) -> Any:
    return (
        product(left, right, narrow) if len(left) > 1 else product(left[0], right[0], narrow)[None]
    )


def _batches(x: Any, window: Window) -> list[slice]:
    """Cut a batch so that on the CPU, the columns of each part stay in the cache."""
    is_on_cpu = holder([x]) is None or x.device == "cpu"
    most = limits.PANEL_SIZE if is_on_cpu else 16 * limits.REMOTE_PANEL_SIZE
    each = math.prod((*window.counts(x.shape[1:3]), *window.size, x.shape[3]))
    step = max(most // each, 1)
    return [slice(start, start + step) for start in range(0, len(x), step)]


def _of_weight(g: Any, x: Any, shape: Any, window: Window, groups: int, narrow: Any) -> Any:
    padded, total = _padded(x, window.padding), 0
    for part in _batches(x, window):
        rows = g[part].reshape(-1, groups, shape[0] // groups).transpose(1, 2, 0)
        total = total + _by_group(rows, _columns(padded[part], window, groups), narrow)
    return np.reshape(total, (shape[0], *shape[2:], shape[1])).transpose(0, 3, 1, 2)


def _of_image(g: Any, weight: Any, shape: Any, window: Window, groups: int, narrow: Any) -> Any:
    filters, channels = len(weight) // groups, weight.shape[1]
    by_group = weight.reshape(groups, filters, channels, *window.size)
    around = [
        (r - 1 - a, r - 1 - b) for r, (a, b) in zip(window.reach, window.padding, strict=True)
    ]
    if window.stride == (1, 1) and min(map(min, around)) >= 0:  # then it is a convolution too
        mirrored = by_group[..., ::-1, ::-1].swapaxes(1, 2).reshape(-1, filters, *window.size)
        back = window._replace(padding=(around[0], around[1]))
        return convolved(g, mirrored, back, groups, narrow)
    rows = g.reshape(-1, groups, filters).swapaxes(0, 1)
    matrices = by_group.transpose(0, 1, 3, 4, 2).reshape(groups, filters, -1)
    cells = _by_group(rows, matrices, narrow).reshape(groups, *g.shape[:3], -1, channels)
    (top, bottom), (left, right) = window.padding
    extents = top + shape[1] + bottom, left + shape[2] + right
    total = np.zeros((shape[0], *extents, groups, channels), g.dtype, like=cells)
    for number, key in enumerate(window.taps(g.shape[1:3])):
        total[key] += np.moveaxis(cells[..., number, :], 0, 3)
    return total[:, top : top + shape[1], left : left + shape[2]].reshape(shape)


@differentiable(x=_of_image, weight=_of_weight)
def convolved(x: Any, weight: Any, window: Window, groups: int, narrow: Any) -> Any:
    """Return the cross-correlation of images with filters that are in PyTorch's layout."""
    filters = weight.transpose(0, 2, 3, 1).reshape(groups, len(weight) // groups, -1).mT
    padded, counts = _padded(x, window.padding), window.counts(x.shape[1:3])
    parts = [
        _by_group(_columns(padded[part], window, groups), filters, narrow)
        .swapaxes(0, 1)
        .reshape(-1, *counts, len(weight))
        for part in _batches(x, window)
    ]
    return np.concatenate(parts) if parts[1:] else parts[0]


def _of_maxima(g: Any, x: Any, out: Any, window: Window) -> Any:
    """Give each gradient to the first cell that holds the maximum, as PyTorch does."""
    patches, is_taken = [], False
    for key in window.taps(g.shape[1:3]):
        is_maximum = x[key] == out
        patches.append(Patch(key, np.where(is_maximum > is_taken, g, 0)))
        is_taken = is_maximum | is_taken
    return patches


@differentiable(x=_of_maxima)
def _maxima(x: Any, window: Window) -> Any:
    return reduce(np.maximum, (x[key] for key in window.taps(window.counts(x.shape[1:3])))) + 0


def _unpadded(window: Window) -> Window:
    return window._replace(padding=((0, 0), (0, 0)))


def _channels_last(x: Any) -> Any:
    return x.transpose(0, 2, 3, 1)


def _channels_first(x: Any) -> Any:
    return x.transpose(0, 3, 1, 2)


# These three take NCHW, and are what an exporter replaces.


@array_function
def convolution(x: Any, weight: Any, window: Window, groups: int, narrow: Any) -> Any:
    """Return the cross-correlation of images with filters."""
    return _channels_first(convolved(_channels_last(x), weight, window, groups, narrow))


@array_function
def max_pooling(x: Any, window: Window) -> Any:
    """Return the maximum of each window."""
    padded = _padded(_channels_last(x), window.padding, -math.inf)
    return _channels_first(_maxima(padded, _unpadded(window)))


@array_function
def average_pooling(x: Any, window: Window) -> Any:
    """Return the mean of each window, with the padding as zeros."""
    if window == Window(x.shape[2:], window.stride, ((0, 0), (0, 0)), (1, 1)):
        return x.mean((2, 3), keepdims=True)
    padded, keys = (
        _padded(_channels_last(x), window.padding),
        window.taps(window.counts(x.shape[2:])),
    )
    return _channels_first(reduce(np.add, (padded[key] for key in keys)) / math.prod(window.size))
