"""Histograms and orderings, written with sorting and searching.

Most only spare a device the transfer. Histograms over several axes gain in main memory too.
"""

from collections.abc import Iterable
from functools import singledispatch
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from arrayproto.common.trees import map_instances
from arrayproto.core.handle import Duck, Handle, backend_of
from arrayproto.core.registry import Function
from arrayproto.ops.arguments import as_duck, decline_if, on_device
from arrayproto.ops.fused import scatters
from arrayproto.ops.register import composed, fused


def _register_partition(function: Function, complete: Function) -> None:
    @composed(function)
    def partition(
        prototype: Handle, /, a: Duck, kth: ArrayLike, axis: int = -1, *rest: Any, **options: Any
    ) -> object:
        decline_if(rest or options or type(axis) is not int or not -a.ndim <= axis < a.ndim)
        function(np.empty(a.shape[axis], bool), np.asarray(kth))  # raises if `kth` is wrong
        return complete(on_device(prototype, a), axis)


_register_partition(np.partition, np.sort)
_register_partition(np.argpartition, np.argsort)


@composed(np.lexsort)
def _lexsort(prototype: Handle, /, keys: Iterable[object], axis: int = -1) -> object:
    first, *others = (on_device(prototype, key) for key in keys)
    decline_if(axis not in (0, -1) or first.ndim != 1)
    decline_if(any(key.shape != first.shape for key in others))
    order = np.argsort(first, kind="stable")
    for key in others:
        order = order[np.argsort(key[order], kind="stable")]
    return order


def _on_host(*arguments: object) -> Any:
    """Return arguments with our arrays in them as ndarrays."""
    return map_instances(np.asarray, arguments, Handle)


@singledispatch
def extremes(backend: object, values: Duck) -> NDArray[Any]:
    """Return the least value and the greatest."""
    return np.array([values.min(), values.max()])


def _extremes(values: Duck, bins: Any = 10, limits: object = None) -> NDArray[Any]:
    """Return the two values from which NumPy would choose the edges of bins."""
    decline_if(values.dtype.kind not in "iuf")
    if limits is not None or np.ndim(bins):  # NumPy then looks only at their dtype.
        return np.zeros(2, values.dtype)
    return extremes(backend_of(values), values)


@singledispatch
def counts_by_cell(
    backend: object, samples: list[Duck], edges: list[NDArray[Any]], weights: Duck | None
) -> Duck:
    """Count, or add up the weights of, the points in each cell. The last bin is closed."""
    cell: Any = 0
    for values, borders in zip(samples, edges, strict=True):
        values = values.ravel().astype(np.result_type(values, borders), copy=False)
        slot = np.searchsorted(borders, values, "right")
        slot = slot - (values == borders[-1])
        cell = cell * (len(borders) + 1) + np.where(np.isnan(values), 0, slot)
    shape = [len(borders) + 1 for borders in edges]
    size = int(np.prod(shape))
    weights = None if weights is None else weights.ravel()
    counts: Duck = scatters.counted(cell, weights, size).reshape(shape)
    return counts[(slice(1, -1),) * len(shape)]


def _weights_for(values: Duck, weights: object) -> Duck | None:
    if weights is None:
        return None
    weights = on_device(values, weights)
    decline_if(weights.shape != values.shape or weights.dtype.kind != "f")
    return weights


@composed(np.histogram)
def _histogram(
    prototype: Handle,
    /,
    a: ArrayLike,
    bins: ArrayLike = 10,
    range: object = None,
    density: bool | None = None,
    weights: ArrayLike | None = None,
) -> object:
    a = on_device(prototype, a)
    decline_if(isinstance(bins, str))
    weights = _weights_for(a, weights)
    edges = np.histogram_bin_edges(_extremes(a, bins, range), *_on_host(bins, range))
    decline_if(len(edges) < 2 or edges[-1] == edges[-2])
    counts = counts_by_cell(backend_of(a), [a], [edges], weights)
    counts = counts.astype(np.intp if weights is None else weights.dtype)
    if density:
        counts = counts / np.diff(edges).astype(float) / counts.sum()
    return counts, prototype._adopted(edges)


@fused(np.histogram2d)
def _histogram2d(
    prototype: Handle,
    /,
    x: ArrayLike,
    y: ArrayLike,
    bins: ArrayLike = 10,
    range: object = None,
    density: bool | None = None,
    weights: ArrayLike | None = None,
) -> object:
    x, y = on_device(prototype, x), on_device(prototype, y)
    decline_if(density or x.ndim != 1 or x.shape != y.shape)
    x, y = (values.astype(np.result_type(x, y), copy=False) for values in (x, y))
    _, *edges = np.histogram2d(_extremes(x), _extremes(y), *_on_host(bins, range))
    counts = counts_by_cell(backend_of(x), [x, y], edges, _weights_for(x, weights))
    return counts.astype(float), *map(prototype._adopted, edges)


@fused(np.histogramdd)
def _histogramdd(
    prototype: Handle, /, sample: Duck, bins: ArrayLike = 10, *rest: object, **options: object
) -> object:
    decline_if(sample is not as_duck(prototype) or sample.ndim != 2)
    decline_if(rest or options.keys() - {"range", "weights"})
    columns = list(on_device(prototype, sample).T)
    corners = np.stack([_extremes(column) for column in columns], axis=1)
    _, edges = np.histogramdd(corners, *_on_host(bins, options.get("range")))
    weights = _weights_for(columns[0], options.get("weights"))
    counts = counts_by_cell(backend_of(sample), columns, list(edges), weights)
    return counts.astype(float), [prototype._adopted(borders) for borders in edges]


@composed(np.histogram_bin_edges)
def _histogram_bin_edges(
    prototype: Handle, /, a: ArrayLike, bins: Any = 10, range: object = None, weights: object = None
) -> object:
    decline_if(isinstance(bins, str) or weights is not None)
    ends = _extremes(on_device(prototype, a), bins, range)
    return prototype._adopted(np.histogram_bin_edges(ends, *_on_host(bins, range)))
