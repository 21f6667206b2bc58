"""Combining values into groups: ``at`` and ``reduceat`` of the ufuncs, and weighted counts."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from arrayproto.autodiff import writes
from arrayproto.autodiff.leaves import accept_write
from arrayproto.autodiff.primitives import HANDLERS, Primitive, handles, primitive
from arrayproto.autodiff.rules.ufuncs import ASSOCIATIVE, EXTREMES
from arrayproto.autodiff.tracks import OURS, as_array, has_variable, value_of
from arrayproto.common.errors import GradientError
from arrayproto.common.trees import map_instances
from arrayproto.core.handle import Duck, Tracer

_Indices = NDArray[np.intp]


def _prepare_target(a: Duck, b: object) -> None:
    if not isinstance(a, Tracer) and has_variable(b):
        if not isinstance(a, OURS):
            np.asarray(b)  # raises the error for writing tracked values into an ndarray
        accept_write(a)


@handles(np.add.at)
def _add_at(a: Duck, indices: Any, b: Duck) -> None:
    _prepare_target(a, b)
    if isinstance(a, Tracer):
        writes.add_at(a, indices, writes.as_operand(b, a))
    else:
        np.add.at(a, indices, value_of(b))


@handles(np.subtract.at)
def _subtract_at(a: Duck, indices: object, b: Any) -> None:
    b = writes.as_operand(b, a) if isinstance(a, Tracer) else b
    _add_at(a, indices, np.negative(b))


def _ranks(groups: _Indices) -> _Indices:
    """Return for each entry of a sorted array how many equal ones come before it."""
    return np.arange(len(groups)) - np.searchsorted(groups, groups)


def _in_turn(ufunc: np.ufunc, start: Duck, groups: _Indices, *values: Duck) -> Duck:
    """Apply the first value of every group, then the second, and so on."""
    ranks = _ranks(groups)
    order = np.argsort(ranks, kind="stable")
    for turn in np.split(order, np.cumsum(np.bincount(ranks))[:-1]):
        start[groups[turn]] = ufunc(start[groups[turn]], *(each[turn] for each in values))
    return start


def _in_pairs(ufunc: np.ufunc, start: Duck, groups: _Indices, values: Duck) -> Any:
    """Combine neighbours within each group until one is left, which takes few rounds."""
    while len(groups) > len(start):
        is_kept = _ranks(groups) % 2 == 0
        (seconds,) = np.nonzero(~is_kept)
        values[seconds - 1] = ufunc(values[seconds - 1], values[seconds])
        groups, values = groups[is_kept], values[is_kept]
    return ufunc(start, values)


def _shares(g: Duck, start: Duck, groups: _Indices, values: Duck, out: Duck) -> Any:
    """Divide the gradient of each group's extreme among all that tie for it."""
    start, values, out = map(value_of, (start, values, out))
    ties = (start == out) + np.bincount(groups, values == out[groups], len(out))
    return g / np.maximum(ties, 1).astype(g.dtype)


@primitive(
    start=lambda g, start, groups, values, out: np.where(
        start == out, _shares(g, start, groups, values, out), 0
    ),
    values=lambda g, start, groups, values, out: np.where(
        values == out[groups], _shares(g, start, groups, values, out)[groups], 0
    ),
)
def _extremes(ufunc: np.ufunc, start: Duck, groups: _Indices, values: Duck) -> Duck:
    result = start.astype(np.result_type(start, values))
    ufunc.at(result, groups, values)
    return result


# Each takes a start for every group and the values sorted by group, and may write into both.
_COMBINERS = dict.fromkeys(EXTREMES, _extremes) | dict.fromkeys(ASSOCIATIVE, _in_pairs)


def _at(ufunc: np.ufunc, a: Any, indices: object, *operands: object) -> None:
    if not has_variable((a, operands)):
        target = writes.writable(a).value if isinstance(a, Tracer) else a
        ufunc.at(target, *map_instances(value_of, (indices, *operands), Tracer))
        return
    _prepare_target(a, operands)
    places = np.arange(a.size).reshape(a.shape)[map_instances(np.asarray, indices, OURS)]
    if not places.size:
        return
    order = np.argsort(places, axis=None, kind="stable")
    touched, groups = np.unique(places.ravel()[order], return_inverse=True)
    arrays = (np.asarray(each, like=a) for each in operands)
    values = [np.broadcast_to(each, places.shape).ravel()[order] for each in arrays]
    a = np.atleast_1d(a)
    key = np.unravel_index(touched, a.shape)
    a[key] = _COMBINERS.get(ufunc, _in_turn)(ufunc, a[key], groups, *values)


def _reduceat(
    ufunc: np.ufunc, array: Duck, indices: ArrayLike, axis: int = 0, dtype: DTypeLike | None = None
) -> Duck:
    rows = np.moveaxis(array if dtype is None else array.astype(dtype), axis, 0)
    ufunc.reduceat(np.ones(len(rows)), np.asarray(indices) if np.size(indices) else [])  # checks
    starts = np.asarray(indices, np.intp)
    lengths = np.maximum(np.diff(starts, append=len(rows)), 1)
    groups = np.repeat(np.arange(len(starts)), lengths - 1)
    result = rows[starts]
    ufunc.at(result, groups, rows[starts[groups] + 1 + _ranks(groups)])
    return np.moveaxis(result, 0, axis)


for _ufunc in [f for f in HANDLERS if isinstance(f, np.ufunc) and f.nout == 1 and not f.signature]:
    HANDLERS.setdefault(_ufunc.at, partial(_at, _ufunc))
for _ufunc in (np.add, np.subtract, np.divide, *_COMBINERS):
    HANDLERS[_ufunc.reduceat] = partial(_reduceat, _ufunc)


_counted = Primitive("counted", np.bincount, "x weights minlength", weights=lambda g, x: g[x])
HANDLERS[np.bincount] = lambda x, weights=None, minlength=0: _counted(x, weights, minlength)


def _of_weights(g: Duck, columns: list[Duck], edges: list[Duck]) -> object:
    """Look up each sample's bin. The padding stands for the samples that are outside them all."""
    pairs = zip(columns, edges, strict=True)
    bins = tuple(np.searchsorted(ends, x, "right") - (x == ends[-1]) for x, ends in pairs)
    return np.pad(g, 1)[bins]


@primitive(weights=_of_weights)
def _binned(weights: Duck, totals: Duck, columns: list[Duck], edges: list[Duck]) -> Duck:
    return totals


def _untracked_samples(name: str, *values: object) -> Any:
    if has_variable(values):
        raise GradientError(
            f"numpy.{name} has a derivative only by its weights, since its results jump when a "
            "sample or an edge moves; pass those as x.detach()"
        )
    return map_instances(value_of, values, Tracer)


def _weighted(
    weights: Any, totals: Duck, columns: Sequence[Any], edges: Sequence[Duck], density: object
) -> Any:
    peers = [weights, totals, columns]
    if isinstance(weights, Tracer):
        columns, ends = ([as_array(x, peers) for x in each] for each in (columns, edges))
        totals = _binned(weights, totals, columns, ends)
    if not density:
        return totals
    volumes = np.prod(np.meshgrid(*(np.diff(np.asarray(x)) for x in edges), indexing="ij"), 0)
    return totals / volumes.astype(float) / totals.sum()


@handles(np.histogram)
def _histogram(
    a: Duck, bins: Any = 10, range: Any = None, density: object = None, weights: Duck | None = None
) -> tuple[Duck, Duck]:
    a, bins, range = _untracked_samples("histogram", a, bins, range)
    totals, edges = np.histogram(a, bins, range, weights=value_of(weights))
    return _weighted(weights, totals, [a], [edges], density), edges


@handles(np.histogram2d)
def _histogram2d(
    x: Duck,
    y: Duck,
    bins: Any = 10,
    range: Any = None,
    density: object = None,
    weights: Duck | None = None,
) -> tuple[Duck, ...]:
    x, y, bins, range = _untracked_samples("histogram2d", x, y, bins, range)
    totals, *edges = np.histogram2d(x, y, bins, range, weights=value_of(weights))
    return _weighted(weights, totals, [x, y], edges, density), *edges


@handles(np.histogramdd)
def _histogramdd(
    sample: Any,
    bins: Any = 10,
    range: Any = None,
    density: object = None,
    weights: Duck | None = None,
) -> tuple[Duck, Sequence[Duck]]:
    sample, bins, range = _untracked_samples("histogramdd", sample, bins, range)
    totals, edges = np.histogramdd(sample, bins, range, weights=value_of(weights))
    columns = sample.T if getattr(sample, "ndim", 0) == 2 else np.atleast_2d(sample)
    return _weighted(weights, totals, list(columns), edges, density), edges
