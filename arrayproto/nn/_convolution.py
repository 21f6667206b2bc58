"""Convolution and its gradients, as products with the windows of an image.

The CPU's kernel and cuDNN read the windows where they lie. Without those, they are copied into a
matrix.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from arrayproto.autodiff.tracks import holder
from arrayproto.common import limits
from arrayproto.core.handle import Duck, Handle, backend_of
from arrayproto.jit.ir.layout import Shape
from arrayproto.nn._operations import differentiable, product, uses_kernels
from arrayproto.nn._windows import NO_PADDING, Pair, Window2D, channels_first, channels_last, padded
from arrayproto.ops.arguments import as_owner
from arrayproto.ops.host.contraction import contracted
from arrayproto.ops.keys import Convolution, Role, convolve
from arrayproto.protocol import array_function, call_library


def windows_of(x: Duck, window: Window2D, groups: int) -> Duck:
    """Return a view by group, image, row and column, and then by a window's cells and channels."""
    (down, across), (row_gap, column_gap) = window.stride, window.dilation
    cells = sliding_window_view(x, window.reach, (1, 2))
    cells = cells[:, ::down, ::across, :, ::row_gap, ::column_gap]
    return cells.reshape(*cells.shape[:3], groups, -1, *window.size).transpose(3, 0, 1, 2, 5, 6, 4)


def _as_matrices(cells: Duck) -> Iterator[tuple[slice, Duck]]:
    """Yield parts of a batch with copies of their windows, which on the CPU stay in the cache."""
    is_on_cpu = holder([cells]) is None or cells.device == "cpu"
    most = limits.PANEL_SIZE if is_on_cpu else 16 * limits.REMOTE_PANEL_SIZE
    step = max(most // (len(cells) * math.prod(cells.shape[2:])), 1)
    for start in range(0, cells.shape[1], step):
        part = slice(start, start + step)
        yield part, cells[:, part].reshape(len(cells), -1, math.prod(cells.shape[4:]))


def in_library(
    wanted: Role, shape: Shape, first: Duck, second: Duck, window: Window2D, narrow: Any
) -> Any:
    """Return one array of a convolution from a device's library, or else None.

    The other two are given in the order of their roles. All three have their channels last.
    """
    ours = [x for x in (first, second) if isinstance(x, Handle)]
    is_untracked = all(isinstance(x, Handle | np.ndarray) for x in (first, second))
    if not (ours and is_untracked) or backend_of(ours[0]).computes_on_host:
        return None
    shapes: Any = [first.shape, second.shape]
    shapes.insert(wanted, shape)
    dtype, problem = first.dtype, Convolution(wanted, tuple(shapes), *window[1:])
    if narrow is not None:
        first, second = narrow.narrowed(first), narrow.narrowed(second)
    result = call_library(ours[0]._pick_prototype(ours), convolve, (first, second, problem), {})
    if result is NotImplemented:
        return None
    return result if narrow is None else narrow.widened(result, dtype)


def _by_group(left: Duck, right: Duck, narrow: object) -> Duck:
    if len(left) > 1:
        return product(left, right, narrow)
    return product(left[0], right[0], narrow)[None]


def with_groups_joined(by_group: Duck) -> Duck:
    """Return images whose channels are those of all the groups, which are on the first axis."""
    return by_group.transpose(1, 2, 3, 0, 4).reshape(*by_group.shape[1:4], -1)


class _Phase(NamedTuple):
    """The pixels along an axis that meet the same cells of a window, and so make a convolution."""

    pixels: slice
    cells: slice
    size: int
    padding: Pair
    dilation: int


def _phases(window: Window2D, axis: int, extent: int, count: int) -> Iterator[_Phase]:
    """Yield the phases of an axis with `extent` pixels, over which a window takes `count` steps."""
    size, stride, gap = window.size[axis], window.stride[axis], window.dilation[axis]
    before, common = window.padding[axis][0], math.gcd(stride, gap)
    for first in range(min(stride, extent)):
        if cells := [k for k in range(size) if (first + before - k * gap) % stride == 0]:
            # These are the first and the last step at which the window covers the first pixel.
            earliest, latest = ((first + before - k * gap) // stride for k in (cells[-1], cells[0]))
            padding = -earliest, len(range(first, extent, stride)) + latest - count
            mirrored = slice(cells[-1], None, -stride // common)
            yield _Phase(slice(first, None, stride), mirrored, len(cells), padding, gap // common)


def _tiles(g: Duck, weight: Duck, groups: int, narrow: object) -> Duck:
    """Return the gradient under windows that lie side by side, where each cell is a phase."""
    (count, rows, columns, _), (height, width) = g.shape, weight.shape[2:]
    filters = channels_last(weight).reshape(groups, len(weight) // groups, -1)
    cells = _by_group(g.reshape(-1, *filters.shape[:2]).swapaxes(0, 1), filters, narrow)
    cells = cells.reshape(groups, count, rows, columns, height, width, -1)
    return cells.transpose(1, 2, 4, 3, 5, 0, 6).reshape(count, rows * height, columns * width, -1)


def image_gradient(
    g: Duck, weight: Duck, shape: Shape, window: Window2D, groups: int, narrow: object
) -> Any:
    """Return the gradient of a convolution with respect to its images."""
    if not len(g):
        return np.zeros(shape, g.dtype, like=g)
    whole = in_library(Role.IMAGES, shape, channels_last(weight), g, window, narrow)
    if whole is not None:
        return whole
    if window.stride == window.size != (1, 1) == window.dilation:
        tiled = _tiles(g, weight, groups, narrow)
        along = zip(window.padding, shape[1:3], tiled.shape[1:3], strict=True)
        return padded(tiled, [(-before, before + n - given) for (before, _), n, given in along], 0)
    filters = len(weight) // groups
    swapped = weight.reshape(groups, filters, -1, *window.size).swapaxes(1, 2)
    by_axis = (_phases(window, axis, shape[axis + 1], g.shape[axis + 1]) for axis in range(2))
    total: Any = np.zeros(shape, g.dtype, like=g) if window.stride != (1, 1) else None
    for phases in itertools.product(*by_axis):
        pixels, cells, size, padding, dilation = zip(*phases, strict=True)
        mirrored = swapped[..., *cells].reshape(-1, filters, *size)
        part = convolved(g, mirrored, Window2D(size, (1, 1), padding, dilation), groups, narrow)
        if total is None:
            return part
        total[:, *pixels] = part
    return total


@differentiable(
    slopes=lambda g, x, window, groups, narrow: convolved(x, g, window, groups, narrow),
    x=lambda g, slopes, shape, window, groups, narrow: image_gradient(
        slopes, g, shape, window, groups, narrow
    ),
)
def _correlated(slopes: Duck, x: Duck, window: Window2D, groups: int, narrow: object) -> Duck:
    """Return the gradient of a convolution with respect to its filters."""
    shape = slopes.shape[3], *window.size, x.shape[3] // groups
    if not len(x):
        return channels_first(np.zeros(shape, slopes.dtype, like=slopes))
    if (whole := in_library(Role.FILTERS, shape, x, slopes, window, narrow)) is not None:
        return as_owner(channels_first(whole))
    filters, cells = shape[0] // groups, windows_of(padded(x, window.padding, 0), window, groups)
    if uses_kernels(x, slopes, narrow, cells.size * filters):
        by_group = slopes.reshape(-1, groups, filters).swapaxes(0, 1)
        total = contracted(cells.transpose(0, 4, 5, 6, 1, 2, 3), 3, by_group)
        return total.transpose(0, 4, 3, 1, 2).reshape(slopes.shape[3], -1, *window.size)
    terms = (
        _by_group(slopes[part].reshape(-1, groups, filters).transpose(1, 2, 0), matrices, narrow)
        for part, matrices in _as_matrices(cells)
    )
    return channels_first(np.reshape(sum(terms), shape))


@differentiable(
    x=image_gradient,
    weight=lambda g, images, rest, groups, narrow: _correlated(g, images, rest, groups, narrow),
)
def _convolved(
    x: Duck,
    window: Window2D,
    images: Duck,
    rest: Window2D,
    weight: Duck,
    groups: int,
    narrow: object,
) -> Any:
    """Convolve `images` under `rest`, which equals `x` under `window`. The gradient goes to `x`."""
    counts, by_group = window.counts(x.shape[1:3]), (groups, len(weight) // groups, -1)
    shape = len(x), *counts, len(weight)
    if not len(x):
        return np.zeros(shape, np.result_type(x.dtype, weight.dtype), like=x)
    whole = in_library(Role.RESULTS, shape, images, channels_last(weight), rest, narrow)
    if whole is not None:
        return whole
    cells = windows_of(padded(images, rest.padding, 0), rest, groups)
    if uses_kernels(x, weight, narrow, cells.size * by_group[1]):
        # With the channels before the cells, the filters are a matrix as they are.
        cells = cells.transpose(0, 1, 2, 3, 6, 4, 5)
        return with_groups_joined(contracted(cells, 3, weight.reshape(by_group).mT))
    filters = channels_last(weight).reshape(by_group).mT
    parts = [
        with_groups_joined(
            _by_group(matrices, filters, narrow).reshape(groups, -1, *counts, by_group[1])
        )
        for _, matrices in _as_matrices(cells)
    ]
    return np.concatenate(parts) if parts[1:] else parts[0]


def convolved(x: Duck, weight: Duck, window: Window2D, groups: int, narrow: object) -> Duck:
    """Return the cross-correlation of images with filters that are in PyTorch's layout."""
    images, rest = x, window
    prototype = holder([x, weight])
    if prototype is None or backend_of(prototype).computes_on_host:
        # The backward pass then finds the images padded already. A library needs no such copy.
        images, rest = padded(x, window.padding, 0), window._replace(padding=NO_PADDING)
    return _convolved(x, window, images, rest, weight, groups, narrow)


@array_function
def convolution(x: Duck, weight: Duck, window: Window2D, groups: int, narrow: object) -> Duck:
    """Return the cross-correlation of NCHW images with filters. An exporter replaces this."""
    return channels_first(convolved(channels_last(x), weight, window, groups, narrow))
