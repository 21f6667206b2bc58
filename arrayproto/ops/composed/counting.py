"""Histograms and orderings, written with sorting and searching."""

from typing import Any

import numpy as np

from arrayproto.common.errors import DeclinedError
from arrayproto.common.trees import map_instances
from arrayproto.core.handle import Handle
from arrayproto.core.registry import Function
from arrayproto.ops.arguments import on_device
from arrayproto.ops.register import composed


def _register_partition(function: Function, complete: Function) -> None:
    @composed(function)
    def partition(
        prototype: Any, /, a: Any, kth: Any, axis: Any = -1, *rest: Any, **options: Any
    ) -> Any:
        if rest or options or type(axis) is not int or not -a.ndim <= axis < a.ndim:
            raise DeclinedError
        function(np.empty(a.shape[axis], bool), np.asarray(kth))  # raises if `kth` is wrong
        return complete(on_device(prototype, a), axis)


_register_partition(np.partition, np.sort)
_register_partition(np.argpartition, np.argsort)


@composed(np.lexsort)
def _lexsort(prototype: Any, /, keys: Any, axis: Any = -1) -> Any:
    first, *others = (on_device(prototype, key) for key in keys)
    if axis not in (0, -1) or first.ndim != 1 or any(key.shape != first.shape for key in others):
        raise DeclinedError
    order = np.argsort(first, kind="stable")
    for key in others:
        order = order[np.argsort(key[order], kind="stable")]
    return order


def _extremes(values: Any) -> Any:
    """Return the two values from which NumPy would choose the edges of bins."""
    if values.dtype.kind not in "iuf":
        raise DeclinedError
    return np.array([values.min(), values.max()])


def _counts(prototype: Any, samples: list[Any], edges: list[Any], weights: Any) -> Any:
    """Count, or add up the weights of, the points in each cell. The last edge is inside."""
    cell: Any = 0
    for values, borders in zip(samples, edges, strict=True):
        values = values.astype(np.result_type(values, borders), copy=False)
        slot = np.searchsorted(on_device(prototype, borders), values, "right") - (
            values == borders[-1]
        )
        cell = cell * (len(borders) + 1) + np.where(np.isnan(values), 0, slot)
    shape = [len(borders) + 1 for borders in edges]
    counts = np.bincount(cell, weights, int(np.prod(shape))).reshape(shape)
    return counts[(slice(1, -1),) * len(shape)]


def _weights_for(values: Any, weights: Any) -> Any:
    if weights is None:
        return None
    weights = on_device(values, weights)
    if weights.shape != values.shape or weights.dtype.kind != "f":
        raise DeclinedError
    return weights.ravel()


@composed(np.histogram)
def _histogram(
    prototype: Any,
    /,
    a: Any,
    bins: Any = 10,
    range: Any = None,
    density: Any = None,
    weights: Any = None,
) -> Any:
    a = on_device(prototype, a)
    if isinstance(bins, str):
        raise DeclinedError
    weights, values = _weights_for(a, weights), a.ravel()
    edges = np.histogram_bin_edges(
        _extremes(values), *map_instances(np.asarray, (bins, range), Handle)
    )
    if len(edges) < 2 or edges[-1] == edges[-2]:
        raise DeclinedError
    counts = _counts(prototype, [values], [edges], weights)
    counts = counts.astype(np.intp if weights is None else weights.dtype)
    if density:
        counts = counts / np.diff(edges).astype(float) / counts.sum()
    return counts, prototype._adopted(edges)


@composed(np.histogram2d)
def _histogram2d(
    prototype: Any,
    /,
    x: Any,
    y: Any,
    bins: Any = 10,
    range: Any = None,
    density: Any = None,
    weights: Any = None,
) -> Any:
    x, y = on_device(prototype, x), on_device(prototype, y)
    if density or x.ndim != 1 or x.shape != y.shape:
        raise DeclinedError
    _, *edges = np.histogram2d(
        _extremes(x), _extremes(y), *map_instances(np.asarray, (bins, range), Handle)
    )
    counts = _counts(prototype, [x, y], edges, _weights_for(x, weights))
    return counts.astype(float), *map(prototype._adopted, edges)


@composed(np.histogramdd)
def _histogramdd(prototype: Any, /, sample: Any, bins: Any = 10, *rest: Any, **options: Any) -> Any:
    if sample is not prototype or sample.ndim != 2 or rest or options.keys() - {"range", "weights"}:
        raise DeclinedError
    columns = list(on_device(prototype, sample).T)
    corners = np.stack([_extremes(column) for column in columns], axis=1)
    _, edges = np.histogramdd(
        corners, *map_instances(np.asarray, (bins, options.get("range")), Handle)
    )
    counts = _counts(
        prototype, columns, list(edges), _weights_for(columns[0], options.get("weights"))
    )
    return counts.astype(float), [prototype._adopted(borders) for borders in edges]


@composed(np.histogram_bin_edges)
def _histogram_bin_edges(
    prototype: Any, /, a: Any, bins: Any = 10, range: Any = None, weights: Any = None
) -> Any:
    if isinstance(bins, str) or weights is not None:
        raise DeclinedError
    ends = _extremes(on_device(prototype, a))
    return prototype._adopted(
        np.histogram_bin_edges(ends, *map_instances(np.asarray, (bins, range), Handle))
    )
