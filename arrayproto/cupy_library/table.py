"""The functions that CuPy has under NumPy's names, and what each needs to give NumPy's result."""

from functools import partial
from importlib import import_module
from operator import attrgetter
from typing import Any

import numpy as np

from arrayproto.backends.cuda.runtime import cupy
from arrayproto.cupy_library.calls import DeclinedError, Routine, native
from arrayproto.functions.rules import Function
from arrayproto.handle import Handle

_SORTING = Routine(ignored=("kind", "stable"))  # CuPy's sort is always stable
_REDUCTIONS = "sum prod mean var std min max argmin argmax any all".split()

_ROUTINES = [
    # Products
    (Routine(2, "common"), "matmul dot vdot inner tensordot kron linalg.matmul ndarray.dot"),
    (Routine(2), "cross"),
    (Routine(1, "common"), "linalg.matrix_power"),
    # NumPy's linear algebra works in double precision, and raises errors that CuPy turns into NaN.
    (
        Routine(1, "double", needs_finite=True),
        """linalg.inv linalg.det linalg.slogdet
        linalg.cholesky linalg.qr linalg.svd linalg.eigh linalg.eigvalsh linalg.pinv linalg.norm
        linalg.tensorinv cov corrcoef percentile quantile cumprod nancumprod ndarray.cumprod
        multiply.accumulate unwrap""",
    ),
    (Routine(2, "double", needs_finite=True), "linalg.solve linalg.tensorsolve"),
    (
        Routine(1, "given"),
        """fft.fft fft.ifft fft.rfft fft.irfft fft.hfft fft.ihfft fft.fft2
        fft.ifft2 fft.rfft2 fft.irfft2 fft.fftn fft.ifftn fft.rfftn fft.irfftn
        fft.fftshift fft.ifftshift""",
    ),
    # Sorting, searching and sets
    (_SORTING, "sort argsort ndarray.argsort"),
    (
        Routine(),
        """unique unique_values unique_counts unique_inverse unique_all sort_complex
        nonzero ndarray.nonzero flatnonzero argwhere where bincount""",
    ),
    (
        Routine(2),
        """searchsorted ndarray.searchsorted digitize isin intersect1d union1d setdiff1d
        setxor1d array_equal isclose allclose append""",
    ),
    # Scans, and the cases that our own kernels lack
    (
        Routine(),
        """cumsum ndarray.cumsum nancumsum cumulative_sum add.accumulate trace ndarray.trace
        diff ediff1d gradient trapezoid nanmean nanvar nanstd nanprod nansum angle sinc
        packbits unpackbits""",
    ),
    (
        Routine(needs_finite=True),
        " ".join(["median", *_REDUCTIONS, *(f"ndarray.{name}" for name in _REDUCTIONS)]),
    ),
    (Routine(3, "double", needs_finite=True), "interp"),
    # Rearranging
    (Routine(1, "given"), "tile repeat ndarray.repeat tril triu diagflat resize pad"),
    (
        Routine(0),
        "concatenate stack vstack hstack dstack column_stack lexsort select einsum meshgrid",
    ),
]


def _is_monotonic(bins: Any) -> bool:
    return bool((bins[1:] >= bins[:-1]).all() or (bins[1:] <= bins[:-1]).all())


_COPYING_PADS = "constant", "edge", "reflect", "symmetric", "wrap"

# By name, a test of the arguments for the calls that CuPy gets right.
_CONDITIONS: dict[str, Function] = {
    "unique": lambda *args, axis=None, **_: len(args) < 5 and axis is None,
    "where": lambda *args: len(args) == 1,
    "digitize": lambda x, bins, *_, **__: np.ndim(bins) == 1 and _is_monotonic(np.ravel(bins)),
    "searchsorted": lambda a, v, side="left", sorter=None: sorter is None,
    "pad": lambda array, pad_width, mode="constant", **_: mode in _COPYING_PADS,
}


def in_cupy(name: str, /, *args: Any, **options: Any) -> Any:
    """Call CuPy's function, which is to report failures in linear algebra as NumPy does."""
    function = attrgetter(name)(cupy())
    if not name.startswith("linalg."):
        return function(*args, **options)
    with import_module("cupyx").errstate(linalg="raise"):
        return function(*args, **options)


def _register(routine: Routine, name: str) -> None:
    function = attrgetter(name)(np)
    name = name.removeprefix("ndarray.")
    theirs, condition = partial(in_cupy, name), _CONDITIONS.get(name)

    @native(function)
    def call(like: Handle, /, *args: Any, **options: Any) -> Any:
        if condition is not None and not condition(*args, **options):
            raise DeclinedError
        return routine.run(like, function, theirs, args, options)


for _routine, _names in _ROUTINES:
    for _name in _names.split():
        if hasattr(np, _name.partition(".")[0]):  # some are missing from older versions
            _register(_routine, _name)
