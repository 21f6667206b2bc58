"""The functions that CuPy has under NumPy's names, and what each needs to give NumPy's result."""

from functools import partial
from importlib import import_module
from operator import attrgetter

import numpy as np

from arrayproto.core.handle import Handle
from arrayproto.ops.arguments import decline_if
from arrayproto.ops.composed.rebinding import run_rebound
from arrayproto.ops.cupy import products
from arrayproto.ops.cupy.calls import native
from arrayproto.ops.cupy.conditions import CONDITIONS
from arrayproto.ops.cupy.routine import Routine, as_given, comparable, in_double, promoted, widened
from arrayproto.runtime.gpu.cuda.runtime import cupy

_REDUCTIONS = "sum prod mean min max argmin argmax any all".split()

_ROUTINES = {
    # Products
    "matmul dot vdot inner tensordot kron linalg.matmul ndarray.dot": Routine(2, promoted),
    "einsum": Routine(0, promoted),
    "linalg.matrix_power": Routine(1, as_given, needs_finite=True),
    # NumPy's linear algebra works in double precision, and raises errors where CuPy gives NaN.
    """linalg.inv linalg.det linalg.slogdet linalg.cholesky linalg.qr linalg.svd linalg.eigh
    linalg.eigvalsh linalg.pinv linalg.norm cov corrcoef percentile quantile
    cumprod nancumprod ndarray.cumprod multiply.accumulate
    """: Routine(1, in_double, needs_finite=True),
    "linalg.solve": Routine(2, in_double, needs_finite=True),
    "interp": Routine(3, widened, needs_finite=True),
    """fft.fft fft.ifft fft.rfft fft.ihfft fft.fft2 fft.ifft2 fft.rfft2 fft.fftn fft.ifftn
    fft.rfftn fft.fftshift fft.ifftshift
    """: Routine(1, as_given),
    # Sorting, searching and sets. CuPy's sort is always stable.
    "sort argsort ndarray.argsort": Routine(1, comparable, ignored=("kind", "stable")),
    "unique unique_values unique_counts unique_inverse unique_all": Routine(1, comparable),
    "searchsorted ndarray.searchsorted digitize isin intersect1d union1d": Routine(2, comparable),
    "setdiff1d setxor1d": Routine(2, comparable, needs_finite=True),
    "nonzero ndarray.nonzero flatnonzero where bincount": Routine(),
    # Scans, and the cases that our own kernels lack
    """cumsum ndarray.cumsum nancumsum cumulative_sum add.accumulate trace ndarray.trace
    nansum packbits unpackbits
    """: Routine(),
    " ".join(["median", *_REDUCTIONS]): Routine(needs_finite=True),
    " ".join(f"ndarray.{name}" for name in _REDUCTIONS): Routine(needs_finite=True),
    # Rearranging
    "tile repeat ndarray.repeat diagflat resize pad": Routine(1, as_given),
    "concatenate": Routine(0, promoted, joins=True),
    "meshgrid": Routine(0, as_given),
}


def in_cupy(name: str, /, *args: object, **options: object) -> object:
    """Call CuPy's function, which is to report failures in linear algebra as NumPy does."""
    function = attrgetter(name)(cupy())
    if not name.startswith("linalg."):
        return function(*args, **options)
    with import_module("cupyx").errstate(linalg="raise"):
        return function(*args, **options)


def _register(routine: Routine, name: str) -> None:
    function = attrgetter(name)(np)
    name = name.removeprefix("ndarray.")
    theirs, condition = partial(in_cupy, name), CONDITIONS.get(name)

    @native(function)
    def call(prototype: Handle, /, *args: object, **options: object) -> object:
        if name in ("matmul", "dot") and not options:
            product = products.plain_product(prototype, args, takes_stacks=name == "matmul")
            if product is not NotImplemented:
                return product
        decline_if(condition is not None and not condition(*args, **options))
        return routine.run(prototype, function, theirs, args, options)


for _names, _routine in _ROUTINES.items():
    for _name in _names.split():
        if hasattr(np, _name.partition(".")[0]):  # some are missing from older versions
            _register(_routine, _name)
for _function in (np.linalg.tensorinv, np.linalg.tensorsolve):  # no miniature has a fitting shape
    native(_function)(partial(run_rebound, _function))
