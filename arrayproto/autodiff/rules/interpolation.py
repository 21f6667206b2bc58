"""Linear interpolation, by its points, its knots and its values."""

from typing import Any

import numpy as np

from arrayproto.autodiff.primitives import handles
from arrayproto.autodiff.rules.ufuncs import over
from arrayproto.autodiff.tracks import as_array, value_of
from arrayproto.core.handle import Duck


def _unrolled(xp: Duck, fp: Duck, period: float) -> tuple[Duck, Duck]:
    """Return the knots and the values of one period in order, with one more at each end."""
    order = np.argsort(xp % period)
    xp, fp = (xp % period)[order], fp[order]
    knots = np.concatenate([xp[-1:] - period, xp, xp[:1] + period])
    return knots, np.concatenate([fp[-1:], fp, fp[:1]])


@handles(np.interp)
def _interp(
    x: Duck, xp: Duck, fp: Duck, left: Any = None, right: Any = None, period: float | None = None
) -> Any:
    x, xp, fp = (as_array(each, [x, xp, fp]) for each in (x, xp, fp))
    x, xp, fp = (each.astype(np.result_type(each, np.float64), copy=False) for each in (x, xp, fp))
    if xp.ndim != 1 or xp.shape != fp.shape or not len(xp):
        raise ValueError("xp and fp must be vectors of the same length, and not empty")
    if period is not None:
        if period == 0:
            raise ValueError("period must be a non-zero value")
        return _interp(x % abs(period), *_unrolled(xp, fp, abs(period)))
    is_below, is_above = x < xp[0], x > xp[-1]
    end = np.clip(np.searchsorted(value_of(xp), value_of(x), "right"), 1, len(xp) - 1)
    start = np.maximum(end - 1, 0)
    # A point outside may be infinite, and two knots may coincide. Neither must make a NaN.
    offset, width = np.where(is_below | is_above, 0, x - xp[start]), xp[end] - xp[start]
    slope = over(fp[end] - fp[start], width)
    slope = np.where((offset == 0) & ~np.isfinite(slope), 0, slope)  # A knot keeps its own value.
    inside = np.where(width == 0, fp[end], fp[start] + offset * slope)
    above = np.where(is_above, fp[-1] if right is None else right, inside)
    return np.where(is_below, fp[0] if left is None else left, above)
