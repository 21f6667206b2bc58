"""The function transformations: `grad`, `value_and_grad`, `vjp` and `jvp`."""

from collections.abc import Sequence
from functools import wraps
from typing import Any

import numpy as np

from arrayproto.autodiff.traces import Trace, evaluate_together
from arrayproto.autodiff.tracks import OURS, is_inexact, unit
from arrayproto.common.errors import GradientError, name_of
from arrayproto.common.providers import public
from arrayproto.common.trees import leaves_like, leaves_of, rebuilt
from arrayproto.core.registry import Function


def check_function(function: object) -> None:
    """Raise an error for something that is to be differentiated, and cannot be called."""
    if not callable(function):
        raise TypeError(f"only a function can be differentiated, not {type(function).__name__}")


def positions_of(argnums: Any, count: int) -> list[int]:
    """Return the positions that `argnums` names among some number of arguments."""
    positions = list(argnums) if isinstance(argnums, tuple | list) else [argnums]
    if not all(type(at) is int and -count <= at < count for at in positions):
        raise TypeError(f"argnums={argnums!r} must name some of the {count} positional arguments")
    if len({at % count for at in positions}) < len(positions):
        raise TypeError(f"argnums={argnums!r} names an argument twice")
    return positions


def traced_call(
    trace: Trace,
    function: Function,
    positions: list[int],
    args: Sequence[object],
    options: dict[str, object],
    has_aux: bool,
) -> Any:
    """Call a function with the arguments of a trace in place of those at some positions."""
    arguments = list(args)
    for at, stand_in in zip(positions, trace.arguments, strict=True):
        arguments[at] = stand_in
    result = trace.call(function, *arguments, **options)
    if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
        raise GradientError(f"with has_aux=True, {name_of(function)} must return a pair")
    return result


def _check_scalar(function: Function, value: Any) -> None:
    is_array = isinstance(value, (*OURS, np.ndarray, np.generic))
    if isinstance(value, float) or (is_array and value.dtype.kind == "f" and not value.ndim):
        return
    what = f"{value.dtype} of shape {value.shape}" if is_array else type(value).__name__
    raise GradientError(
        f"grad needs a real scalar, but {name_of(function)} returned {what}; reduce it, as with "
        ".sum(), pass has_aux=True if it is a pair, or use vjp or jvp"
    )


def _differentiated(
    function: Function, argnums: object, has_aux: bool, gives_value: bool
) -> Function:
    check_function(function)

    @wraps(function, updated=())
    def differentiated(*args: object, **options: object) -> object:
        positions = positions_of(argnums, len(args))
        with Trace(tuple(args[at] for at in positions)) as trace:
            result = traced_call(trace, function, positions, args, options, has_aux)
            value = result[0] if has_aux else result
            _check_scalar(function, value)
            seed = unit(value) if isinstance(value, OURS) else 1.0
            gradients = trace.gradients(trace.variables_of([value]), [seed], retains=False)
            if not gives_value:  # drop it, so that it is computed only if the gradient needs it
                result, value = result[1] if has_aux else None, None
            # The scheduler starts from the last, and the gradients can join the kernel of a sum.
            evaluate_together(gradients, result)
        found = trace.as_arguments(gradients)
        found = found if isinstance(argnums, tuple | list) else found[0]
        if gives_value:
            return trace.as_results(result), found
        return (found, trace.as_results(result)) if has_aux else found

    return differentiated


@public
def value_and_grad(
    function: Function, argnums: int | Sequence[int] = 0, *, has_aux: bool = False
) -> Function:
    """Return a function that gives the value of another and its gradient.

    Parameters
    ----------
    function : callable
        NumPy code that returns a real scalar. It may branch, loop, and write into arrays. What it
        writes into a differentiated argument does not reach the caller's array.
    argnums : int or sequence of int, default 0
        The arguments to differentiate: floats, ndarrays or wrapped arrays of them, or nested lists,
        tuples and dicts of those. A sequence gives a tuple of gradients.
    has_aux : bool, default False
        Whether `function` returns a pair, of the scalar and anything else. The value is that pair.

    Returns
    -------
    callable
        Takes the same arguments, and returns the value and the gradient. A gradient has the
        structure, type, shape and dtype of its argument. That of an `AutoDevice` stays on the
        device of an operand that has named one. That of a `MixedPrecisionArray` is an ordinary
        wrapped array, unless it was computed from narrow values.

    Examples
    --------
    >>> value_and_grad(lambda x: (x * x).sum())(np.array([1.0, 2.0]))
    (np.float64(5.0), array([2., 4.]))
    """
    return _differentiated(function, argnums, has_aux, gives_value=True)


@public
def grad(
    function: Function, argnums: int | Sequence[int] = 0, *, has_aux: bool = False
) -> Function:
    """Return a function that gives the gradient of another. It can be differentiated in turn.

    The parameters are those of `value_and_grad`. With `has_aux`, the result is the pair of the
    gradient and the second thing that `function` returned.

    Examples
    --------
    >>> grad(grad(np.sin))(0.5) == -np.sin(0.5)
    np.True_
    """
    return _differentiated(function, argnums, has_aux, gives_value=False)


def fitting(models: object, tree: object, name: str) -> list[Any]:
    """Return the leaves of a cotangent or a tangent, once they are known to fit."""
    fitted = []
    for model, leaf in zip(leaves_of(models), leaves_like(models, tree, name), strict=True):
        leaf = leaf if isinstance(leaf, OURS) else np.array(leaf)
        if is_inexact(model) or isinstance(model, float | complex):
            if leaf.shape != np.shape(model) or leaf.dtype.kind not in "biufc":
                raise ValueError(
                    f"a {name} is {leaf.dtype} of shape {leaf.shape}, "
                    f"but must be numbers of shape {np.shape(model)}"
                )
            leaf = leaf if is_inexact(leaf) else leaf.astype(np.result_type(model))
        fitted.append(leaf)
    return fitted


@public
def vjp(function: Function, *primals: object) -> tuple[Any, Function]:
    """Return the result of a function, and a function that takes gradients back through it.

    Parameters
    ----------
    function : callable
        NumPy code that returns an array, or nested lists, tuples and dicts of them.
    *primals
        Its arguments, each as `value_and_grad` takes one.

    Returns
    -------
    result : object
        That of ``function(*primals)``.
    pullback : callable
        Takes a cotangent like the result, and returns a tuple with a gradient for each argument. It
        may be called again, and holds the saved values for as long as it lives.

    Examples
    --------
    >>> y, pullback = vjp(np.cumsum, np.array([1.0, 2.0]))
    >>> pullback(np.array([1.0, 10.0]))
    (array([11., 10.]),)
    """
    with Trace(primals) as trace:
        result = trace.call(function, *trace.arguments)
        variables = trace.variables_of(leaves_of(result))
        evaluate_together(result)
    result = trace.as_results(result)
    zeros = ((np.zeros((), np.result_type(x)), np.shape(x)) for x in leaves_of(result))
    models = rebuilt(result, (np.broadcast_to(zero, shape) for zero, shape in zeros))

    def pullback(cotangent: object) -> object:
        gradients = trace.gradients(variables, fitting(models, cotangent, "cotangent"), True)
        evaluate_together(gradients)
        return trace.as_arguments(gradients)

    return result, pullback


def transposed(trace: Trace, variables: list[Any], results: list[Any]) -> tuple[Trace, list[Any]]:
    """Return a trace of the backward pass of one that has ended, and a variable for each argument.

    The backward pass is linear in its seeds, so differentiating it in turn gives the forward mode.
    Seed those variables with tangents, and the new trace's gradients are the results' tangents.
    """
    arrays = (x if isinstance(x, OURS) else np.asarray(x) for x in results)
    seeds = [np.ones_like(x, np.result_type(x, 0.0)) for x in arrays]
    # The values of this pass are never used, and most are never computed.
    with Trace(seeds) as backward, np.errstate(all="ignore"):
        pulled = backward.call(trace.gradients, variables, backward.arguments, True)
        return backward, backward.variables_of(pulled)


@public
def jvp(function: Function, primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    """Return the result of a function, and how fast it changes in one direction.

    Parameters
    ----------
    function : callable
        As for `vjp`.
    primals : tuple
        Its arguments.
    tangents : tuple
        The direction: for each argument, something of the same structure and shape.

    Returns
    -------
    result, tangent : object
        That of ``function(*primals)``, and its derivative in the same structure.

    Examples
    --------
    >>> jvp(np.cumsum, (np.array([1.0, 2.0]),), (np.array([1.0, 10.0]),))
    (array([1., 3.]), array([ 1., 11.]))
    """
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise TypeError("primals and tangents are tuples, as in jvp(f, (x,), (v,))")
    directions = fitting(primals, tangents, "tangent")
    with Trace(tuple(primals)) as trace:
        result = trace.call(function, *trace.arguments)
        leaves = leaves_of(result)
        variables = trace.variables_of(leaves)
    forward, starts = transposed(trace, variables, leaves)
    slopes = forward.gradients(starts, directions, retains=False)
    del forward, starts
    evaluate_together(result, slopes)
    return trace.as_results(result), trace.as_results(rebuilt(result, slopes))
