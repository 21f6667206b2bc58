"""NumPy's random generators, with wrapped results. The numbers are drawn on the host."""

import sys
from collections.abc import Callable, Sequence
from functools import wraps
from types import FrameType
from typing import Any

import numpy as np

from arrayproto.backends.interface.array import Array
from arrayproto.common import callers
from arrayproto.common.providers import public
from arrayproto.core.handle import Handle
from arrayproto.core.registry import Function
from arrayproto.numpy import _threaded_draws
from arrayproto.numpy._makers import Maker, Sizing
from arrayproto.numpy._types import StandIn
from arrayproto.ops.arguments import as_duck

_NOT_DRAWS = "seed get_state set_state bytes spawn bit_generator".split()


@public
class _Shuffle(Maker):
    """Shuffles by a permutation. NumPy would swap rows through views, and so duplicate them."""

    def __call__(self, /, *args: Any, **options: Any) -> None:
        is_method = isinstance(args and args[0], np.random.Generator | np.random.RandomState)
        generator, rest = args[:is_method], args[is_method:]
        x, rest = (rest[0], rest[1:]) if rest else (options.pop("x"), ())
        if not isinstance(x, Array):
            self._function(*generator, x, *rest, **options)
            return
        axis = rest[0] if rest else options.get("axis", 0)
        order = np.arange(np.size(x, axis))
        self._function(*generator, order)
        x[...] = x.take(order, axis)


@public
class _Threaded(Maker):
    """A method of ``Generator``, whose large draws can run on several threads."""

    def _sizing(self) -> Sizing:
        return Sizing.ANY_SHAPE

    def _make(self, prototype: Handle, args: Sequence[Any], options: dict[str, Any]) -> object:
        name = self._function.__name__
        result = _threaded_draws.draw(as_duck(prototype), args[0], name, args[1:], options)
        return super()._make(prototype, args, options) if result is None else result


def _draws(kind: type) -> list[str]:
    return [name for name in vars(kind) if not name.startswith("_") and name not in _NOT_DRAWS]


def _maker(name: str, function: Function) -> Maker:
    is_threaded = name in _threaded_draws.METHODS and function is getattr(np.random.Generator, name)
    return (_Shuffle if name == "shuffle" else _Threaded if is_threaded else Maker)(function)


def _method(name: str, plain: Function) -> Callable[..., Any]:
    maker = _maker(name, plain)

    @wraps(plain)
    def draw(self: Any, /, *args: object, **options: object) -> object:
        is_wanted = name == "shuffle" or _wants_wrapped(sys._getframe(1), self._owner)
        return (maker if is_wanted else plain)(self, *args, **options)

    return draw


def _wants_wrapped(caller: FrameType, owner: str) -> bool:
    """Tell whether the caller is the user's code, or the package that made the generator."""
    filename = caller.f_code.co_filename
    if filename.startswith(callers.OUR_FOLDER):
        return False
    return not callers.is_installed(filename) or callers.package_of(caller) == owner


def _wrapping(kind: Any) -> Any:
    def __init__(self: Any, *args: object, **options: object) -> None:
        kind.__init__(self, *args, **options)
        self._owner = callers.package_of(sys._getframe(1))

    methods = {name: _method(name, getattr(kind, name)) for name in _draws(kind)}
    about = f"``numpy.random.{kind.__name__}``, with wrapped results."
    names = {"__init__": __init__, "__doc__": about, "__module__": "arrayproto.numpy.random"}
    return StandIn(kind.__name__, (kind,), methods | names)


_Generator, _RandomState = map(_wrapping, [np.random.Generator, np.random.RandomState])


@wraps(np.random.default_rng)
def _default_rng(seed: Any = None) -> Any:
    if type(seed) is _Generator:
        return seed
    generator = _Generator(np.random.default_rng(seed).bit_generator)
    generator._owner = callers.package_of(sys._getframe(1))
    return generator


IN_RANDOM: dict[str, object] = {
    name: _maker(name, getattr(np.random, name))
    for name in (*_draws(np.random.RandomState), "ranf", "sample")
    if hasattr(np.random, name)
} | {"Generator": _Generator, "RandomState": _RandomState, "default_rng": _default_rng}
