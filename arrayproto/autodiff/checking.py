"""Compare derivatives with finite differences."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from arrayproto.autodiff.tape import no_grad
from arrayproto.autodiff.tracks import value_of
from arrayproto.autodiff.transforms import jvp, vjp
from arrayproto.common.providers import public
from arrayproto.common.trees import leaves_of, rebuilt
from arrayproto.core.registry import Function

_Arrays = list[NDArray[Any]]

_MODES = "forward", "reverse"


def _plain(tree: object) -> _Arrays:
    return [np.array(value_of(leaf)) for leaf in leaves_of(tree)]


def _random_like(tree: object, rng: np.random.Generator) -> Any:
    def draw(model: NDArray[Any]) -> NDArray[Any]:
        parts = rng.uniform(-1, 1, (2, *model.shape))
        values = parts[0] + 1j * parts[1] if model.dtype.kind == "c" else parts[0]
        return np.asarray(values, np.result_type(model, 0.0))

    return rebuilt(tree, map(draw, _plain(tree)))


def _slopes(function: Function, args: object, direction: object, step: float) -> _Arrays:
    """Return the derivative in a direction, by central differences of fourth order."""

    def at(distance: float) -> _Arrays:
        pairs = zip(leaves_of(args), leaves_of(direction), strict=True)
        with no_grad():
            result = function(*rebuilt(args, [x + distance * v for x, v in pairs]))
        return [x.astype(np.result_type(x, 0.0)) for x in _plain(result)]

    samples = zip(at(step), at(-step), at(2 * step), at(-2 * step), strict=True)
    return [(8 * (a - b) - (c - d)) / (12 * step) for a, b, c, d in samples]


def _inner(left: _Arrays, right: _Arrays) -> float:
    return float(sum(np.vdot(x, y).real for x, y in zip(left, right, strict=True)))


def _norm(arrays: _Arrays) -> float:
    return float(np.sqrt(_inner(arrays, arrays)))


def _check(function: Function, args: Any, modes: Any, order: int, path: str, limits: Any) -> None:
    (step, rtol), rng = limits, np.random.default_rng(order)
    direction = _random_like(args, rng)
    expected = _slopes(function, args, direction, step)
    result, pullback = vjp(function, *args)
    cotangent = _random_like(result, rng)
    # Allow for the error that rounding alone puts into a finite difference.
    precision = max(np.finfo(np.result_type(x, 0.0)).eps for x in _plain((args, result)))
    allowed = rtol * _norm(expected) + 16 * precision * max(_norm(_plain(result)), 1) / step

    def forward(*args: object) -> object:
        return jvp(function, args, direction)[1]

    def reverse(*args: object) -> object:
        return vjp(function, *args)[1](cotangent)

    for mode in modes:
        if mode == "forward":
            pairs = zip(_plain(forward(*args)), expected, strict=True)
            error = _norm([got - want for got, want in pairs])
        else:
            got = _inner(_plain(pullback(cotangent)), _plain(direction))
            error = abs(got - _inner(_plain(cotangent), expected))
        if not error <= allowed:
            raise AssertionError(
                f"the derivative in {mode}{path} mode is {error:.3g} away from finite differences "
                f"of size {_norm(expected):.3g}, where {allowed:.3g} is allowed"
            )
        if order > 1:
            derivative = forward if mode == "forward" else reverse
            _check(derivative, args, modes, order - 1, f" over {mode}{path}", limits)


@public
def check_grad(
    function: Function,
    *args: object,
    order: int = 1,
    modes: Sequence[str] = _MODES,
    step: float | None = None,
    rtol: float | None = None,
) -> bool:
    """Check the derivatives of a function against finite differences, in a fixed random direction.

    Parameters
    ----------
    function : callable
        As for `vjp`.
    *args
        The point to check at, which should not be near a kink.
    order : int, default 1
        The highest derivative to check.
    modes : sequence of str
        Some of ``"forward"`` and ``"reverse"``. Higher orders try every way to nest them.
    step, rtol : float, optional
        The step of the differences, and the relative error allowed. The defaults suit the dtype.

    Returns
    -------
    bool
        True.

    Raises
    ------
    AssertionError
        If they disagree.
    """
    modes = [modes] if isinstance(modes, str) else modes
    if not modes or not set(modes) <= set(_MODES):
        raise ValueError(f"modes must be some of {_MODES}, not {modes!r}")
    if type(order) is not int or order < 1:
        raise ValueError(f"order must be a positive integer, not {order!r}")
    vjp(function, *args)  # raises an error for arguments that can have no gradient
    held = (getattr(x, "storage_dtype", None) or np.result_type(x) for x in leaves_of(args))
    precision = max(2.0**-7 if t.kind == "V" else float(np.finfo(t).eps) for t in held)
    limits = step or precision ** (1 / 3), rtol or precision**0.4
    _check(function, args, modes, order, "", limits)
    return True
