"""The windows of convolution and pooling. Those work in NHWC, where channels are adjacent."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from arrayproto.core.handle import Duck
from arrayproto.jit.ir.layout import Shape
from arrayproto.nn._operations import Tensor, differentiable

Pair = tuple[int, int]
Size = int | np.integer | Sequence[int | np.integer]  # one value for each axis, or one for all
NO_PADDING = (0, 0), (0, 0)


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
            yield (
                slice(None),
                *(slice(k * gap, k * gap + (n - 1) * s + 1, s) for k, gap, n, s in along),
            )


@differentiable(x=lambda g, padding: padded(g, [(-a, -b) for a, b in padding], 0))
def _framed(x: Duck, padding: Sequence[Pair], value: float) -> Duck:
    extents, taken, placed = [], [], []
    for extent, (before, after) in zip(x.shape[1:3], padding, strict=True):
        start = max(-before, 0)
        stop = max(min(extent, extent + after), start)
        extents.append(before + extent + after)
        taken.append(slice(start, stop))
        placed.append(slice(start + before, stop + before))
    result = np.full((len(x), *extents, x.shape[3]), value, x.dtype, like=x)
    result[:, *placed] = x[:, *taken]
    return result


def padded(x: Duck, padding: Sequence[Pair], value: float) -> Duck:
    """Return images with more rows and columns around them, or fewer where that is negative."""
    if max(map(max, padding)) > 0:
        return _framed(x, padding, value)
    if min(map(min, padding)) == 0:
        return x
    along = zip(x.shape[1:3], padding, strict=True)
    return x[:, *(slice(-before, extent + after) for extent, (before, after) in along)]


# Nothing is written through these views, so the tape need not follow them as such.


@differentiable(x=lambda g: channels_first(g))
def channels_last(x: Tensor) -> Any:
    """Return NCHW images as NHWC."""
    return x.transpose(0, 2, 3, 1)


@differentiable(x=lambda g: channels_last(g))
def channels_first(x: Duck) -> Duck:
    """Return NHWC images as NCHW."""
    return x.transpose(0, 3, 1, 2)
