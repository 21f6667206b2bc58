"""For some functions in `table`, a test of whether CuPy gives NumPy's result for the arguments."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from arrayproto.core.registry import Function


def _has_monotonic_bins(x: object, bins: ArrayLike, right: object = False) -> bool:
    edges = np.ravel(bins)
    return bool((edges[1:] >= edges[:-1]).all() or (edges[1:] <= edges[:-1]).all())


def _pads_alike(array: ArrayLike, pad_width: Any, mode: object = "constant", **_: object) -> bool:
    if mode in ("reflect", "symmetric", "wrap") and not isinstance(pad_width, dict):
        return bool(np.max(pad_width) < min(np.shape(array), default=0))  # one period at most
    return mode in ("constant", "edge")


def _has_valid_ranks(highest: int, a: object, q: Any, *args: object, **options: object) -> bool:
    return bool(np.size(q) and 0 <= np.min(q) <= np.max(q) <= highest)


def _is_plain_covariance(*args: object, ddof: object = None, **options: object) -> bool:
    weights = [options.get(name) for name in ("fweights", "aweights")]
    return len(args) < 5 and ddof in (None, 0, 1) and all(given is None for given in weights)


def _has_plain_lengths(a: object, s: Any = None, *args: object, **options: object) -> bool:
    return s is None or (type(s) in (list, tuple) and all(type(n) is int and n > 0 for n in s))


def _keeps_dtype(*args: object, dtype: object = None, **options: object) -> bool:
    return dtype is None


CONDITIONS: dict[str, Function] = {
    "unique": lambda *args, axis=None, **_: len(args) < 5 and axis is None,
    "where": lambda *args: len(args) == 1,
    "searchsorted": lambda a, v, side="left", sorter=None: sorter is None,
    "digitize": _has_monotonic_bins,
    "pad": _pads_alike,
    "percentile": partial(_has_valid_ranks, 100),
    "quantile": partial(_has_valid_ranks, 1),
    "cov": _is_plain_covariance,
    **{f"fft.{n}fft{d}": _has_plain_lengths for n in ("", "i", "r") for d in "2n"},
    **dict.fromkeys(["concatenate", "einsum"], _keeps_dtype),
}
