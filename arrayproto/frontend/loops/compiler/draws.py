"""Single random numbers. The generator's own method draws them, so their stream is the same."""

import sys
from types import BuiltinFunctionType, MethodType
from typing import Any

import numpy as np

from arrayproto.common.errors import UnsupportedError
from arrayproto.frontend.loops.compiler.builtin_functions import as_number
from arrayproto.frontend.loops.compiler.python_numbers import call_function
from arrayproto.frontend.loops.compiler.values import Held, Number, Value
from arrayproto.frontend.loops.compiler.writer import Writer

# For each method, the most arguments with which it gives one number, and the class of that.
METHODS: dict[str, tuple[int, type]] = {
    **dict.fromkeys("random random_sample rand randn standard_normal".split(), (0, float)),
    **dict.fromkeys(["exponential", "rayleigh"], (1, float)),
    **dict.fromkeys("uniform normal lognormal laplace gamma beta".split(), (2, float)),
    "poisson": (1, int),
    "binomial": (2, int),
    "randint": (2, int),
    "integers": (2, np.int64),
}


def is_draw(function: Any) -> bool:
    """Tell whether something is one of those methods of NumPy's or Python's global generator."""
    is_bound = type(function) in (BuiltinFunctionType, MethodType)
    if not is_bound or getattr(function, "__name__", None) not in METHODS:
        return False
    is_pythons = function is getattr(sys.modules.get("random"), "random", None)
    return is_pythons or function is getattr(
        sys.modules.get("numpy.random"), function.__name__, None
    )


def draw(function: Any, w: Writer, /, *args: Value) -> Number:
    """Call such a method. If the first argument is a generator, that is the method's object."""
    most, kind = METHODS[function.__name__]
    owners = [x for x in args[:1] if isinstance(x, Held)]
    numbers = [as_number(x) for x in args[len(owners) :]]
    if len(numbers) > most or any(x.dtype.kind == "c" for x in numbers):
        raise UnsupportedError(f"`{function.__name__}` has such arguments")
    result = call_function(w, function, [*owners, *numbers], kind)
    w.has_effect = True
    return result
