"""Products with int8 weights, in the processor's integer dot products.

They give the sums of the rounded floats' products. Gradients pass straight through the rounding.
"""

from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from arrayproto.autodiff.tracks import value_of
from arrayproto.backends.api import evaluate
from arrayproto.common.locking import LOCK
from arrayproto.core.handle import Duck, Handle, storage_of
from arrayproto.core.storage import Storage
from arrayproto.jit.render.llvm.contraction import ZERO_POINT
from arrayproto.nn._context import NARROW
from arrayproto.nn._convolution import image_gradient, windows_of, with_groups_joined
from arrayproto.nn._integers import codes_and_scale
from arrayproto.nn._operations import differentiable, product
from arrayproto.nn._windows import Window2D, channels_last, padded
from arrayproto.ops.host.contraction import can_contract, contracted
from arrayproto.runtime.cpu.contraction import WORDS

_MOST_TERMS = np.iinfo(WORDS).max // ZERO_POINT**2  # A longer sum could overflow.


def serves(x: Any, codes: Duck | None, scale: Duck | None) -> bool:
    """Tell whether the functions here can take an input, and a layer's codes and scale."""
    if codes is None or codes.dtype != np.int8 or x.dtype.char not in "fd" or NARROW.get():
        return False
    # Even for one vector this beats widening all the weights, so there is no need to count rows.
    work = max(x.size * len(codes), 64 * codes.size) if x.size else 0
    return codes[0].size <= _MOST_TERMS and can_contract((value_of(x), codes, scale), WORDS, work)


def _as_bytes(x: Duck, over: tuple[int, ...]) -> tuple[Duck, Any]:
    """Return an input's codes as unsigned bytes, and their scale."""
    with np.errstate(all="ignore"):  # A NaN or an infinity shows in the scale.
        codes, scale = codes_and_scale(x, "int8", over)
        return (codes + ZERO_POINT).astype(np.uint8, "C"), scale


def _as_words(codes: Duck) -> Duck:
    """Return each four bytes along the last axis as a word, with zeros to fill the last."""
    *others, length = codes.shape
    if length % WORDS.itemsize == 0:
        return codes.astype(codes.dtype, "C", copy=False).view(WORDS)
    filled = np.zeros((*others, length + -length % WORDS.itemsize), codes.dtype, like=codes)
    filled[..., :length] = codes
    return filled.view(WORDS)


class _Filters:
    """The words of some filters, with the channels last. They are dropped at the next write."""

    def __init__(self, codes: Duck) -> None:
        self.words: Duck | None = evaluate(_as_words(channels_last(codes).copy()))

    def detach(self) -> None:
        self.words = None


_FILTERS: WeakKeyDictionary[Storage, _Filters] = WeakKeyDictionary()


def _filter_words(codes: Any) -> Any:
    """Return the words of a layer's filters. Reordering them can take longer than the product."""
    storage = storage_of(codes) if codes.base is None and isinstance(codes, Handle) else None
    if storage is None or storage.is_shared:
        return _as_words(channels_last(codes))
    with LOCK:
        if (kept := _FILTERS.get(storage)) is None or kept.words is None:
            storage.watch(kept := _Filters(codes))
            _FILTERS[storage] = kept
        return kept.words


def _scaled(sums: Duck, scale: Duck, weight_scale: Duck) -> Any:
    factor = scale * weight_scale.reshape(-1)
    return sums.astype(factor.dtype) * factor


@differentiable(x=lambda g, codes, scale: product(g, codes * scale, None))
def multiplied(x: Duck, codes: Duck, scale: Duck) -> Any:
    """Return the product of some rounded vectors and the transpose of ``codes * scale``."""
    rows, own_scale = _as_bytes(x, (-1,))
    return _scaled(contracted(_as_words(rows), 1, _as_words(codes).T), own_scale, scale)


@differentiable(
    x=lambda g, codes, scale, shape, window, groups: image_gradient(
        g, codes * scale, shape, window, groups, None
    )
)
def convolved(x: Duck, codes: Duck, scale: Duck, window: Window2D, groups: int) -> Any:
    """Return the cross-correlation of rounded NHWC images with the filters ``codes * scale``."""
    window.counts(x.shape[1:3])  # This refuses an image that is too small.
    images, own_scale = _as_bytes(x, (1, 2, 3))
    images = padded(images, window.padding, ZERO_POINT)
    words = _as_words(images.reshape(*images.shape[:3], groups, -1)).reshape(*images.shape[:3], -1)
    filters = _filter_words(codes).reshape(groups, len(codes) // groups, -1)
    sums = contracted(windows_of(words, window, groups), 3, filters.mT)
    return _scaled(with_groups_joined(sums), own_scale, scale)
