"""Matrices of derivatives: `jacobian`, `hessian`, and the product `hvp` that avoids one.

The function runs once. Each row then takes a backward pass, or each column a pass in forward mode.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Any, Literal

import numpy as np

from arrayproto.autodiff.tape import Variable
from arrayproto.autodiff.traces import Trace, evaluate_together
from arrayproto.autodiff.tracks import OURS, as_array
from arrayproto.autodiff.transforms import (
    check_function,
    fitting,
    grad,
    positions_of,
    traced_call,
    transposed,
)
from arrayproto.common.errors import GradientError, name_of
from arrayproto.common.providers import public
from arrayproto.common.trees import leaves_of, rebuilt
from arrayproto.core.handle import Duck
from arrayproto.core.registry import Function

# This many passes are computed together. They share their common work, and the graph stays small.
_PASSES_AT_ONCE = 8

# Takes some variables and a seed for each, and returns an array for each leaf on the other side.
_Pass = Callable[[list[Any], list[Any]], list[Duck]]


def _real_arrays(function: Function, tree: object, role: str) -> list[Duck]:
    arrays = [x if isinstance(x, OURS) else np.asarray(x) for x in leaves_of(tree)]
    for array in arrays:
        if array.dtype.kind not in "biuf":
            raise GradientError(
                f"a Jacobian needs real numbers, but {role} of {name_of(function)} is of "
                f"{array.dtype}; split complex numbers into .real and .imag, or use vjp or jvp"
            )
    return arrays


def _as_floats(argument: object) -> object:
    """Convert an ndarray of integers. SciPy's `root` starts with one if its guess has no float."""
    is_integers = type(argument) is np.ndarray and argument.dtype.kind in "iu"
    return np.asarray(argument, float) if is_integers else argument


def _sweep(run: _Pass, variable: Variable | None, seeded: Duck) -> list[Duck]:
    """Run a pass for each element of one leaf, and stack what each leaf on the other side gets."""
    if variable is None or not seeded.size:
        return [np.broadcast_to(x, seeded.shape + x.shape).copy() for x in run([], [])]
    passes: list[list[Duck]] = []
    for position in range(seeded.size):
        seed = np.zeros(seeded.shape, variable.spec.dtype)
        seed.flat[position] = 1
        passes.append(run([variable], [seed]))
        if not len(passes) % _PASSES_AT_ONCE:
            evaluate_together(passes[-_PASSES_AT_ONCE:])
    stacks = (np.stack(parts) for parts in zip(*passes, strict=True))
    return [stack.reshape(seeded.shape + stack.shape[1:]) for stack in stacks]


def _by_rows(trace: Trace, variables: list[Any], results: list[Duck]) -> list[list[Duck]]:
    run = partial(trace.gradients, retains=True)
    return [_sweep(run, *pair) for pair in zip(variables, results, strict=True)]


def _by_columns(
    trace: Trace, variables: list[Any], results: list[Duck], arguments: list[Duck]
) -> list[list[Duck]]:
    forward, starts = transposed(trace, variables, results)
    run = partial(forward.gradients, retains=True)
    blocks: list[list[Duck]] = [[] for _ in results]
    for start, argument in zip(starts, arguments, strict=True):
        for row, block in zip(blocks, _sweep(run, start, argument), strict=True):
            axes = [*range(argument.ndim, block.ndim), *range(argument.ndim)]
            row.append(as_array(block.transpose(axes), [block]).astype(argument.dtype, copy=False))
    return blocks


@public
def jacobian(
    function: Function,
    argnums: int | Sequence[int] = 0,
    *,
    has_aux: bool = False,
    mode: Literal["auto", "forward", "reverse"] = "auto",
) -> Function:
    """Return a function that gives the derivative of each result of another by each argument.

    Parameters
    ----------
    function : callable
        NumPy code that returns real arrays or numbers, or nested lists, tuples and dicts of them.
    argnums : int or sequence of int, default 0
        The arguments to differentiate, as for `value_and_grad`. They must be real. An ndarray of
        integers is converted to floats.
    has_aux : bool, default False
        Whether `function` returns a pair, of its result and anything else. That second thing is
        then returned after the Jacobian.
    mode : {"auto", "forward", "reverse"}, default "auto"
        Forward mode takes a pass for each element of the arguments, and reverse mode one for each
        element of the result. The default is whichever takes fewer.

    Returns
    -------
    callable
        Takes the same arguments, as the ``jac`` of SciPy's ``least_squares`` and ``root`` does. The
        Jacobian has the shape ``result.shape + argument.shape``, and the argument's type and dtype.
        For nested values, each leaf of the result is replaced by the structure of the arguments.

    Examples
    --------
    >>> jacobian(lambda x: x * x[0])(np.array([2.0, 3.0]))
    array([[4., 0.],
           [3., 2.]])
    """
    check_function(function)
    if mode not in ("auto", "forward", "reverse"):
        raise ValueError(f"mode must be 'auto', 'forward' or 'reverse', not {mode!r}")

    @wraps(function, updated=())
    def differentiated(*args: object, **options: object) -> object:
        positions = positions_of(argnums, len(args))
        with Trace(tuple(_as_floats(args[at]) for at in positions)) as trace:
            arguments = _real_arrays(function, trace.arguments, "an argument")
            returned = traced_call(trace, function, positions, args, options, has_aux)
            result, aux = returned if has_aux else (returned, None)
            results = _real_arrays(function, result, "a result")
            variables = trace.variables_of(results)
        rows = sum(math.prod(variable.spec.shape) for variable in variables if variable)
        if mode == "forward" or (mode == "auto" and sum(x.size for x in arguments) < rows):
            blocks = _by_columns(trace, variables, results, arguments)
        else:
            blocks = _by_rows(trace, variables, results)
        evaluate_together(blocks, aux)
        trees = map(trace.as_arguments, blocks)
        found = rebuilt(result, (x if isinstance(argnums, tuple | list) else x[0] for x in trees))
        return (found, trace.as_results(aux)) if has_aux else found

    return differentiated


@public
def hessian(
    function: Function, argnums: int | Sequence[int] = 0, *, has_aux: bool = False
) -> Function:
    """Return a function that gives the second derivatives of another, which returns a real scalar.

    It is the `jacobian` of the `grad`, and has the parameters of `grad`. It takes a pass for each
    element of the arguments, so with many of them prefer `hvp`.

    Returns
    -------
    callable
        Takes the same arguments, as the ``hess`` of SciPy's ``minimize`` does. The Hessian has the
        shape ``argument.shape + argument.shape``.

    Examples
    --------
    >>> hessian(lambda x: x[0] ** 2 * x[1])(np.array([1.0, 3.0]))
    array([[6., 2.],
           [2., 0.]])
    """
    gradient = grad(function, argnums, has_aux=has_aux)
    return jacobian(gradient, argnums, has_aux=has_aux, mode="reverse")


@public
def hvp(function: Function) -> Function:
    """Return a function that multiplies the Hessian of another by a vector, and never forms it.

    Parameters
    ----------
    function : callable
        As for `grad`. It is differentiated by its first argument.

    Returns
    -------
    callable
        Takes ``(x, p, *args, **options)``, as the ``hessp`` of SciPy's ``minimize`` does, and
        returns the Hessian of ``function(x, *args, **options)`` times `p`. Both `p` and the product
        have the structure and the shape of `x`.

    Examples
    --------
    >>> hvp(lambda x: (x**3).sum())(np.array([1.0, 2.0]), np.array([1.0, 10.0]))
    array([  6., 120.])
    """
    gradient = grad(function)

    def product(x: object, p: object, /, *args: object, **options: object) -> object:
        with Trace(x) as trace:
            directions = fitting(x, p, "vector")
            slopes = leaves_of(trace.call(gradient, trace.arguments, *args, **options))
            # The Hessian is symmetric, so a backward pass through the gradient multiplies by it.
            products = trace.gradients(trace.variables_of(slopes), directions, retains=False)
            del slopes
            evaluate_together(products)
        return trace.as_arguments(products)

    return product
