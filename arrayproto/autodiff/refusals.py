"""The error for a conversion that would lose a gradient. It names the call in the user's code."""

import ast
import linecache
import sys
from itertools import islice
from types import FrameType

from arrayproto.common.callers import OUR_FOLDER, users_frame
from arrayproto.common.errors import GradientError

_ALTERNATIVES = (
    "To fill an array, make it with np.zeros_like(x) or like=x; to join tracked arrays, use "
    "np.stack; and if no gradient should flow, use x.detach()"
)

_RULE = """To give the call a derivative, put it in a function of your own, and call that:

    @ap.array_function
    def with_derivative(x):
        return {name}(x)

    @with_derivative.derivative
    def _(g, result, x):
        return ...  # the gradient of x, given the gradient g of the result"""

# The purpose of these is to convert, so the cure is not a derivative.
_CONVERSIONS = frozenset(
    """array asarray asanyarray ascontiguousarray asfortranarray float complex item tolist to_numpy
    wrap from_dlpack dump dumps astype at""".split()
)


def _running_expression(frame: FrameType) -> ast.expr | None:
    """Return the expression that a frame is evaluating, if its source can be found."""
    code = frame.f_code
    first, last, start, end = next(islice(code.co_positions(), frame.f_lasti // 2, None))
    if first is None or start is None:
        return None
    lines = linecache.getlines(code.co_filename, frame.f_globals)[first - 1 : last]
    if not lines:
        return None
    encoded = [line.encode() for line in lines]  # The columns count bytes.
    encoded[-1] = encoded[-1][:end]
    try:
        return ast.parse(b"(" + b"".join(encoded)[start:] + b")", mode="eval").body
    except SyntaxError:
        return None


def _library_function(user: FrameType) -> str | None:
    """Return the name of the outermost function of another library that a frame is waiting for."""
    name, frame = None, sys._getframe()
    while frame is not user and frame.f_back is not None:
        code = frame.f_code
        if not code.co_filename.startswith(OUR_FOLDER):
            # A decorator's wrapper has the function that it stands for among its free variables.
            inner = (frame.f_locals.get(free) for free in code.co_freevars)
            function = next((x for x in inner if hasattr(x, "__code__")), None)
            module = getattr(function, "__module__", frame.f_globals.get("__name__"))
            public = str(module).partition("._")[0]
            name = f"{public}.{getattr(function, '__qualname__', code.co_qualname)}"
        frame = frame.f_back
    return name


def lost_gradient(what: str) -> GradientError:
    """Return the error for a conversion of a tracked array, which `what` describes."""
    problem = f"{what} would lose the gradient of a tracked array"
    user = users_frame()
    if user is None:
        return GradientError(f"{problem}. {_ALTERNATIVES}")
    expression = _running_expression(user)
    name = ast.unparse(expression.func) if isinstance(expression, ast.Call) else None
    name = name or _library_function(user)
    place = f"{user.f_code.co_filename}:{user.f_lineno}"
    if name is None or name.rpartition(".")[2] in _CONVERSIONS:
        return GradientError(f"{problem}, at {place}. {_ALTERNATIVES}")
    advice = f"{_ALTERNATIVES}. {_RULE.format(name=name)}"
    return GradientError(f"the gradient stops in {name}, called at {place}: {problem}. {advice}")
