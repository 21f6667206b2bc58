"""Convolution and pooling. They work in NHWC, where each row of a window is contiguous."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from arrayproto.autodiff.gradients import Patch
from arrayproto.autodiff.tracks import holder
from arrayproto.common import limits
from arrayproto.core.handle import Duck
from arrayproto.jit.ir.layout import Shape
from arrayproto.nn._operations import differentiable, product
from arrayproto.protocol import array_function

Pair = tuple[int, int]
Size = int | np.integer | Sequence[int | np.integer]  # one value for each axis, or one for all
_ALL, _NO_PADDING = slice(None), ((0, 0), (0, 0))


def as_pair(value: object, name: str, least: int = 1) -> Pair:
    """Return an option that has one value for both axes, or one for each."""
    pair = tuple(value) if isinstance(value, tuple | list) else (value, value)
    if len(pair) != 2 or not all(isinstance(n, int | np.integer) and n >= least for n in pair):
        raise ValueError(f"{name} must be an integer of {least} or more, or two, not {value!r}")
    return int(pair[0]), int(pair[1])


class Window2D(NamedTuple):
    """How a window moves over an image. `padding` has the rows before and after for each axis."""

    size: Pair
    stride: Pair
    padding: tuple[Pair, Pair]
    dilation: Pair

    @property
    def reach(self) -> list[int]:
        """The rows and columns that it spans."""
        return [(n - 1) * gap + 1 for n, gap in zip(self.size, self.dilation, strict=True)]

    def counts(self, extents: Shape) -> list[int]:
        """Return the output's size along each axis, or raise an error if the image is too small."""
        along = zip(extents, self.padding, self.reach, self.stride, strict=True)
        counts = [(n + sum(pad) - reach) // step + 1 for n, pad, reach, step in along]
        if min(counts) < 1:
            raise ValueError(f"an image of {extents} is smaller than a window of {self.reach}")
        return counts

    def taps(self, counts: Sequence[int]) -> Iterator[tuple[slice, ...]]:
        """For each cell of the window, yield the index of the padded pixels that it visits."""
        for cell in itertools.product(*map(range, self.size)):
            along = zip(cell, self.dilation, counts, self.stride, strict=True)
            yield _ALL, *(slice(k * gap, k * gap + (n - 1) * s + 1, s) for k, gap, n, s in along)


def _padded(x: Duck, padding: tuple[Pair, Pair], value: float = 0) -> Duck:
    (top, bottom), (left, right) = padding
    if not (top or bottom or left or right):
        return x
    count, height, width, channels = x.shape
    shape = count, top + height + bottom, left + width + right, channels
    result = np.full(shape, value, x.dtype, like=x)
    result[:, top : top + height, left : left + width] = x
    return result


def _columns(padded: Duck, window: Window2D, groups: int) -> Duck:
    """Return for each group a matrix with the contents of one window in each row."""
    (down, across), (row_gap, column_gap) = window.stride, window.dilation
    cells = sliding_window_view(padded, window.reach, (1, 2))
    cells = cells[:, ::down, ::across, :, ::row_gap, ::column_gap]
    cells = cells.reshape(*cells.shape[:3], groups, -1, *window.size)
    return cells.transpose(3, 0, 1, 2, 5, 6, 4).reshape(groups, math.prod(cells.shape[:3]), -1)


def _by_group(left: Duck, right: Duck, narrow: object) -> Duck:
    if len(left) > 1:
        return product(left, right, narrow)
    return product(left[0], right[0], narrow)[None]


def _batches(x: Duck, window: Window2D) -> list[slice]:
    """Cut a batch so that on the CPU, the columns of each part stay in the cache."""
    is_on_cpu = holder([x]) is None or x.device == "cpu"
    most = limits.PANEL_SIZE if is_on_cpu else 16 * limits.REMOTE_PANEL_SIZE
    each = math.prod((*window.counts(x.shape[1:3]), *window.size, x.shape[3]))
    step = max(most // each, 1)
    return [slice(start, start + step) for start in range(0, len(x), step)]


def _of_weight(
    g: Duck, x: Duck, shape: Shape, window: Window2D, groups: int, narrow: object
) -> Duck:
    """Return the gradient of a convolution with respect to its filters."""
    padded = _padded(x, window.padding)
    total: Duck | int = 0
    for part in _batches(x, window):
        rows = g[part].reshape(-1, groups, shape[0] // groups).transpose(1, 2, 0)
        total = total + _by_group(rows, _columns(padded[part], window, groups), narrow)
    return np.reshape(total, (shape[0], *shape[2:], shape[1])).transpose(0, 3, 1, 2)


def _of_image(
    g: Duck, weight: Duck, shape: Shape, window: Window2D, groups: int, narrow: object
) -> Duck:
    """Return the gradient of a convolution with respect to its images."""
    filters, channels = len(weight) // groups, weight.shape[1]
    by_group = weight.reshape(groups, filters, channels, *window.size)
    by_axis = zip(window.reach, window.padding, strict=True)
    around = [(reach - 1 - before, reach - 1 - after) for reach, (before, after) in by_axis]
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
def convolved(x: Duck, weight: Duck, window: Window2D, groups: int, narrow: object) -> Duck:
    """Return the cross-correlation of images with filters that are in PyTorch's layout."""
    filters = weight.transpose(0, 2, 3, 1).reshape(groups, len(weight) // groups, -1).mT
    padded, counts = _padded(x, window.padding), window.counts(x.shape[1:3])
    parts = []
    for part in _batches(x, window):
        by_group = _by_group(_columns(padded[part], window, groups), filters, narrow)
        parts.append(by_group.swapaxes(0, 1).reshape(-1, *counts, len(weight)))
    return np.concatenate(parts) if parts[1:] else parts[0]


def _of_maxima(g: Duck, x: Duck, out: Duck, window: Window2D) -> list[Patch]:
    """Give each gradient to the first cell that holds the maximum, as PyTorch does."""
    patches, is_taken = [], False
    for key in window.taps(g.shape[1:3]):
        is_maximum = x[key] == out
        patches.append(Patch(key, np.where(is_maximum > is_taken, g, 0)))
        is_taken = is_maximum | is_taken
    return patches


@differentiable(x=_of_maxima)
def _maxima(x: Duck, window: Window2D) -> Duck:
    return reduce(np.maximum, (x[key] for key in window.taps(window.counts(x.shape[1:3])))) + 0


def _channels_last(x: Duck) -> Duck:
    return x.transpose(0, 2, 3, 1)


def _channels_first(x: Duck) -> Duck:
    return x.transpose(0, 3, 1, 2)


# These three take NCHW, and are what an exporter replaces.


@array_function
def convolution(x: Duck, weight: Duck, window: Window2D, groups: int, narrow: object) -> Duck:
    """Return the cross-correlation of images with filters."""
    return _channels_first(convolved(_channels_last(x), weight, window, groups, narrow))


@array_function
def max_pooling(x: Duck, window: Window2D) -> Duck:
    """Return the maximum of each window."""
    padded = _padded(_channels_last(x), window.padding, -math.inf)
    return _channels_first(_maxima(padded, window._replace(padding=_NO_PADDING)))


@array_function
def average_pooling(x: Duck, window: Window2D) -> Any:
    """Return the mean of each window, with the padding as zeros."""
    if window == Window2D(x.shape[2:], window.stride, _NO_PADDING, (1, 1)):
        return x.mean((2, 3), keepdims=True)
    padded = _padded(_channels_last(x), window.padding)
    keys = window.taps(window.counts(x.shape[2:]))
    return _channels_first(reduce(np.add, (padded[key] for key in keys)) / math.prod(window.size))
