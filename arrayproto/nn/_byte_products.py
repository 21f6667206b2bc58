"""Products with int8 weights, in a processor's integer dot products or a GPU's tensor cores.

They give the sums of the rounded floats' products. Gradients pass straight through the rounding.
"""

from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from arrayproto.autodiff.tracks import value_of
from arrayproto.backends.api import evaluate
from arrayproto.common import limits
from arrayproto.common.locking import LOCK
from arrayproto.core.handle import Duck, Handle, backend_of, storage_of
from arrayproto.core.storage import Storage
from arrayproto.jit.render.llvm.contraction import ZERO_POINT
from arrayproto.nn import _convolution
from arrayproto.nn._context import NARROW
from arrayproto.nn._convolution import image_gradient, in_library, windows_of, with_groups_joined
from arrayproto.nn._integers import codes_and_scale
from arrayproto.nn._operations import differentiable, product
from arrayproto.nn._windows import Window2D, channels_last, padded
from arrayproto.ops.host.contraction import can_contract, contracted
from arrayproto.ops.keys import Role, narrow_product
from arrayproto.protocol import call_library
from arrayproto.runtime.cpu.contraction import WORDS

_MOST_TERMS = np.iinfo(WORDS).max // ZERO_POINT**2  # A longer sum could overflow.
_LIBRARY_WIDTH = 16  # Tensor cores take lines of this many bytes.


def _is_elsewhere(x: object) -> bool:
    return isinstance(x, Handle) and not backend_of(x).computes_on_host


def serves(x: Any, codes: Duck | None, scale: Duck | None) -> bool:
    """Tell whether the functions here can take an input, and a layer's codes and scale."""
    if codes is None or codes.dtype != np.int8 or x.dtype.char not in "fd" or NARROW.get():
        return False
    if not x.size or codes.size // len(codes) > _MOST_TERMS:
        return False
    # Even for one vector this beats widening all the weights, so there is no need to count rows.
    work = max(x.size * len(codes), 64 * codes.size)
    if _is_elsewhere(value_of(x)):
        return bool(x.dtype == np.float32 and work >= limits.CONTRACTION_SIZE)
    return can_contract((value_of(x), codes, scale), WORDS, work)


def _rounded(x: Duck, over: tuple[int, ...]) -> tuple[Duck, Any]:
    """Return an input's codes as bytes, and their scale. The CPU takes those unsigned."""
    with np.errstate(all="ignore"):  # A NaN or an infinity shows in the scale.
        codes, scale = codes_and_scale(x, "int8", over)
        if _is_elsewhere(x):
            return codes.astype(np.int8, "C"), scale
        return (codes + ZERO_POINT).astype(np.uint8, "C"), scale


def _filled(codes: Duck, multiple: int) -> Duck:
    """Return bytes in C's order, with zeros that make their last axis a multiple of some length."""
    *others, length = codes.shape
    if length % multiple == 0:
        return codes.astype(codes.dtype, "C", copy=False)
    filled = np.zeros((*others, length + -length % multiple), codes.dtype, like=codes)
    filled[..., :length] = codes
    return filled


def _as_words(codes: Duck) -> Duck:
    return _filled(codes, WORDS.itemsize).view(WORDS)


def _reordered(codes: Duck) -> Duck:
    """Return some filters with their channels last, and filled up as their device needs."""
    multiple = _LIBRARY_WIDTH if _is_elsewhere(codes) else WORDS.itemsize
    return _filled(channels_last(codes).copy(), multiple)


class _Filters:
    """Some reordered filters, which are dropped at the next write."""

    def __init__(self, codes: Duck) -> None:
        self.codes: Duck | None = evaluate(_reordered(codes))

    def detach(self) -> None:
        self.codes = None


_FILTERS: WeakKeyDictionary[Storage, _Filters] = WeakKeyDictionary()


def _filters(codes: Any) -> Any:
    """Return a layer's reordered filters. Making them can take longer than the product."""
    storage = storage_of(codes) if codes.base is None and isinstance(codes, Handle) else None
    if storage is None or storage.is_shared:
        return _reordered(codes)
    with LOCK:
        if (kept := _FILTERS.get(storage)) is None or kept.codes is None:
            storage.watch(kept := _Filters(codes))
            _FILTERS[storage] = kept
        return kept.codes


def _scaled(sums: Duck, scale: Duck, weight_scale: Duck) -> Any:
    factor = scale * weight_scale.reshape(-1)
    return sums.astype(factor.dtype) * factor


@differentiable(x=lambda g, codes, scale: product(g, codes * scale, None))
def multiplied(x: Duck, codes: Duck, scale: Duck) -> Any:
    """Return the product of some rounded vectors and the transpose of ``codes * scale``."""
    rows, own_scale = _rounded(x, (-1,))
    if not _is_elsewhere(x):
        return _scaled(contracted(_as_words(rows), 1, _as_words(codes).T), own_scale, scale)
    left, right = (_filled(each, _LIBRARY_WIDTH) for each in (rows, codes))
    sums = call_library(x, narrow_product, (left.reshape(-1, left.shape[-1]), right.T), {})
    if sums is NotImplemented:
        sums = product(np.atleast_2d(rows).astype(x.dtype), codes.T.astype(x.dtype), None)
    return _scaled(sums.reshape(*x.shape[:-1], len(codes)), own_scale, scale)


@differentiable(
    x=lambda g, codes, scale, shape, window, groups: image_gradient(
        g, codes * scale, shape, window, groups, None
    )
)
def convolved(x: Duck, codes: Duck, scale: Duck, window: Window2D, groups: int) -> Any:
    """Return the cross-correlation of rounded NHWC images with the filters ``codes * scale``."""
    shape = len(x), *window.counts(x.shape[1:3]), len(codes)
    images, own_scale = _rounded(x, (1, 2, 3))
    by_group, filters = images.reshape(*images.shape[:3], groups, -1), _filters(codes)
    filled = _filled(by_group, filters.shape[3]).reshape(*images.shape[:3], -1)
    if not _is_elsewhere(x):
        cells = windows_of(padded(filled, window.padding, ZERO_POINT).view(WORDS), window, groups)
        words = filters.view(WORDS).reshape(groups, len(codes) // groups, -1)
        sums = with_groups_joined(contracted(cells, 3, words.mT))
    elif (sums := in_library(Role.RESULTS, shape, filled, filters, window, None)) is None:
        sums = _convolution.convolved(
            images.astype(x.dtype), codes.astype(x.dtype), window, groups, None
        )
    return _scaled(sums, own_scale, scale)
