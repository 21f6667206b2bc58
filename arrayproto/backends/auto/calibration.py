"""Measure how long a device takes for each kind of work, at a few sizes."""

import math
from bisect import bisect
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from arrayproto.backends.interface.array import Array
from arrayproto.common.settings import config
from arrayproto.core import evaluation, registry
from arrayproto.core.handle import backend_of, buffer_of
from arrayproto.core.registry import Function
from arrayproto.jit.ir import nodes
from arrayproto.jit.ir.ops import DType, traits

_LONG_SECONDS = 0.008  # a trial that takes this long has shown the rate
_OVERHEAD_SHARE = 8  # unless it is still mostly the fixed cost
_RUNS = 3
_CHAIN = np.sin, np.exp, np.tanh, np.sqrt

_Trial = Callable[[], object]


class Curve(NamedTuple):
    """Seconds for some amounts of work, to be joined by straight lines."""

    amounts: Sequence[float]
    seconds: Sequence[float]

    def at(self, amount: float) -> float:
        """Return the seconds for any amount."""
        amounts, seconds = self
        after = bisect(amounts, amount)
        if not after or seconds[0] == math.inf:
            return seconds[0]
        if after == len(amounts):
            return seconds[-1] + (seconds[-1] - seconds[0] / 2) * (amount / amounts[-1] - 1)
        share = (amount - amounts[after - 1]) / (amounts[after] - amounts[after - 1])
        return seconds[after - 1] + share * (seconds[after] - seconds[after - 1])


def _upload(prototype: Array, size: int, dtype: DType) -> tuple[float, _Trial]:
    return size * dtype.itemsize, partial(prototype._copied, np.ones(size, dtype))


def _download(prototype: Array, size: int, dtype: DType) -> tuple[float, _Trial]:
    return size * dtype.itemsize, prototype._copied(np.ones(size, dtype))._read


def _kernel(prototype: Array, size: int, dtype: DType, ufuncs: Sequence[np.ufunc]) -> _Trial:
    """Return a run of some ufuncs. It makes no arrays, since an evaluation may be under way."""
    backend, ones = backend_of(prototype), nodes.copy(nodes.scalar(1, dtype), (size,), (1,), dtype)
    evaluation.realize(backend, [ones])

    def run() -> None:
        node = ones
        for ufunc in ufuncs:
            node = nodes.elementwise(ufunc, [node], dtype)
        evaluation.realize(backend, [node])
        backend.synchronize([node.place[0]])

    return run


def _sweep(prototype: Array, size: int, dtype: DType) -> tuple[float, _Trial]:
    return 2 * size * dtype.itemsize, _kernel(prototype, size, dtype, [np.negative])


def _arithmetic(prototype: Array, size: int, dtype: DType) -> tuple[float, _Trial]:
    return size * sum(traits(ufunc).cost for ufunc in _CHAIN), _kernel(
        prototype, size, dtype, _CHAIN
    )


def _call(prototype: Array, function: Function, *plain: NDArray[Any]) -> _Trial:
    if not backend_of(prototype).is_remote:
        return partial(function, *plain)
    arrays = list(map(prototype._adopted, plain))

    def run() -> object:
        result = registry.call(function, backend_of(prototype).library, arrays[0], arrays, {})
        if result is not NotImplemented:
            result._materialised()
            backend_of(prototype).synchronize([buffer_of(result)])
        return result

    return run


def _along_a_line(
    function: Function, prototype: Array, size: int, dtype: DType
) -> tuple[float, _Trial]:
    values = np.random.default_rng(0).integers(0, 2**10, size, np.int16).astype(dtype)
    return size, _call(prototype, function, values)


def _of_matrices(
    function: Function, prototype: Array, size: int, dtype: DType
) -> tuple[float, _Trial]:
    side = math.isqrt(size)
    return side**3, _call(prototype, function, *[np.eye(side, dtype=dtype)] * 2)


# By name, what makes a trial on some elements, and returns the amount of work in it too.
_TRIALS: dict[str, Callable[[Array, int, DType], tuple[float, _Trial]]] = {
    "upload": _upload,  # bytes
    "download": _download,
    "sweep": _sweep,
    "arithmetic": _arithmetic,  # elements times the costs in `ir.ops`
    "scan": partial(_along_a_line, np.cumsum),  # elements
    "sort": partial(_along_a_line, np.sort),
    "fft": partial(_along_a_line, np.fft.fft),
    "product": partial(_of_matrices, np.matmul),  # multiplications
    "solve": partial(_of_matrices, np.linalg.solve),
}


def _least_seconds(trial: _Trial) -> float:
    """Return the best of a few runs, after one that may compile or load a library."""
    if trial() is NotImplemented:
        return math.inf
    times = []
    for _ in range(_RUNS):
        start = perf_counter()
        trial()
        times.append(perf_counter() - start)
    return min(times)


def measure(prototype: Array, kind: str, dtype: DType) -> Curve:
    """Time a kind of work on the device of an array, at sizes that grow until it takes a while."""
    amounts: list[float] = []
    seconds: list[float] = []
    for size in (4**power for power in range(6, 13)):
        with np.errstate(all="ignore"), config(fallback="allow"):  # whatever the program has set
            amount, trial = _TRIALS[kind](prototype, size, dtype)
            seconds.append(_least_seconds(trial))
        amounts.append(amount)
        if seconds[-1] >= max(_LONG_SECONDS, _OVERHEAD_SHARE * min(seconds)):
            break
    # A larger trial that was quicker shows that the smaller one was disturbed.
    return Curve(amounts, list(accumulate(reversed(seconds), min))[::-1])
