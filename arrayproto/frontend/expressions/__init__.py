"""`jit.compile`: an expression in a string, as a function over any of the array types."""

from collections.abc import Callable
from inspect import Parameter, Signature
from typing import Any

import numpy as np

from arrayproto.common.settings import setting
from arrayproto.frontend.acceleration import accelerate
from arrayproto.frontend.expressions.parsing import Step, parse


def _as_operand(name: str, value: Any) -> Any:
    if isinstance(value, int | float | complex) or hasattr(value, "__array_ufunc__"):
        return value
    array = np.asarray(value)  # so that ``2 * a`` does not repeat a list
    if array.dtype.kind not in "biufc":
        raise TypeError(f"{name} must be an array or a number, not {type(value).__name__}")
    return array if array.ndim else array[()]


class _Expression:
    def __init__(self, text: str) -> None:
        self._text, self._items = text, parse(text)
        self._accelerated: dict[str, Callable[..., Any]] = {}
        names = dict.fromkeys(item for item in self._items if isinstance(item, str))
        kind = Parameter.POSITIONAL_OR_KEYWORD
        self.__signature__ = Signature([Parameter(name, kind) for name in names])

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        given = self.__signature__.bind(*args, **named).arguments
        values = {name: _as_operand(name, value) for name, value in given.items()}
        arrays = {type(x) for x in values.values() if hasattr(x, "__array_function__")}
        if arrays != {np.ndarray}:
            return self._evaluate(values)
        if (device := setting("device")) not in self._accelerated:
            self._accelerated[device] = accelerate(
                lambda **named: self._evaluate(named), device=device
            )
        return self._accelerated[device](**values)

    def _evaluate(self, values: dict[str, Any]) -> Any:
        stack: list[Any] = []
        for item in self._items:
            if isinstance(item, Step):
                stack[-item.operands :] = [item.function(*stack[-item.operands :])]
            else:
                stack.append(values[item] if isinstance(item, str) else item)
        return stack.pop()

    def __reduce__(self) -> tuple[Any, ...]:
        return compile, (self._text,)

    def __repr__(self) -> str:
        return f"arrayproto.jit.compile({self._text!r})"


def compile(expression: str) -> Callable[..., Any]:
    """Return a function that computes an expression. The text is never evaluated as Python.

    Parameters
    ----------
    expression : str
        Numbers, variables, ``pi``, ``inf`` and ``nan``; arithmetic, bitwise operators and
        comparisons; NumPy's ufuncs with one result, ``where``, ``clip``, ``real``, ``imag`` and
        ``round``; and its common reductions, with ``axis=`` and ``keepdims=``. It may have 10,000
        characters, and 200 levels of operations inside each other.

    Returns
    -------
    callable
        It takes the variables by name, or in the order in which they first appear. Wrapped arrays
        give a wrapped result on their device. ndarrays run as under `accelerate`.

    Raises
    ------
    SyntaxError
        For anything else, with its place. It is a ``ValueError`` too.

    Examples
    --------
    >>> f = compile("a * b + exp(c)")
    >>> f(np.array([1.0, 2.0]), 3, c=0)
    array([4., 7.])
    """
    if not isinstance(expression, str):
        raise TypeError(
            f"compile takes a string, not {expression!r}; for a function, see accelerate"
        )
    return _Expression(expression)


compile.__module__ = "arrayproto.jit"  # the public name, which pickles then use
