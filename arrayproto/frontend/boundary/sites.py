"""The constants through which rewritten code passes whatever it is about to call.

``site[f]`` is ``f`` itself unless the call crosses the boundary. ``native/sites.c`` does the same
as this module, but faster, and without a frame between the caller and the library. A *guarded* site
is also shown the variables that the arguments come from, as in ``guard(f, i)(i + 1)``.
"""

import copyreg
import operator
import sys
from collections.abc import Callable
from contextvars import ContextVar
from enum import IntEnum
from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np

from arrayproto.common import compiled
from arrayproto.common.libraries import Needs, needs_in
from arrayproto.common.providers import public
from arrayproto.frontend.boundary.callees import is_function_type, needs_ndarrays, subject_of
from arrayproto.frontend.boundary.openers import OPENERS
from arrayproto.frontend.loops.sites import LoopSite

if TYPE_CHECKING:
    from arrayproto.frontend.boundary.visits import Visit


class Role(IntEnum):
    """What a site is applied to."""

    CALLEE = 0  # site[f](x)
    METHOD = 1  # site[owner].name(x)
    CONTAINER = 2  # site[container][key], where the name is that of the special method
    RESULT = 3  # return site[value]
    LOOP = 4  # It is one of `loops.sites`, whose name is the loop's position.


# The device of this thread's innermost accelerated call, where the results of libraries go.
DEVICE: ContextVar[str | None] = ContextVar("arrayproto_accelerating", default=None)

# These see each of the user's functions and classes before a site first lets a call through to it.
ON_FIRST_CALL: list[Callable[[Any], object]] = []


def _judge(subject: object) -> bool | None:
    """Tell whether calls to a function or a class cross. None means that each instance decides."""
    if is_function_type(subject):
        return None
    for action in ON_FIRST_CALL:
        action(subject)
    return needs_ndarrays(subject)


def _begin_visit(arguments: tuple[object, ...]) -> "Visit":
    from arrayproto.frontend.boundary.visits import Visit  # It loads the array types.

    return Visit(arguments)


def _handed_over(result: object) -> object:
    from arrayproto.frontend.boundary.visits import handed_over

    return handed_over(result)


_verdicts: WeakKeyDictionary[object, bool] = WeakKeyDictionary()
_under_way: list[None] = []


def _crosses(callee: object) -> bool:
    if not callable(callee) or sys.is_finalizing():
        return False
    subject = subject_of(callee)
    if subject not in _verdicts:
        _verdicts[subject] = _judge(subject) is True
    return _verdicts[subject]


def _cross(function: Callable[..., object], /, *args: object, **options: object) -> object:
    visit = _begin_visit((*args, *options.values()))
    if not visit.arrays and isinstance(getattr(function, "__self__", None), np.ndarray):
        return function(*args, **options)  # The program may have asked for a plain array.
    box: list[object] = []
    named = dict(zip(options, visit.arguments[len(args) :], strict=True))
    _under_way.append(None)
    try:
        box.append(function(*visit.arguments[: len(args)], **named))
    finally:
        _under_way.pop()
        del named
        result = visit.end(box)
    return result


class _Found:
    """Has one value for every attribute, since the code looks up what a site has already found."""

    def __init__(self, value: object) -> None:
        object.__setattr__(self, "value", value)

    def __getattribute__(self, name: str) -> object:
        return object.__getattribute__(self, "value")


class _Container:
    """Stands for a library's container while it is indexed."""

    def __init__(self, container: Any) -> None:
        self._container = container

    def __getitem__(self, key: object) -> object:
        return _cross(partial(operator.getitem, self._container), key)

    def __setitem__(self, key: object, value: object) -> None:
        _cross(partial(operator.setitem, self._container), key, value)


class _Site:
    def __init__(self, role: int, name: str, is_guarded: bool, /) -> None:
        self.role, self.name, self.is_guarded = role, name, is_guarded

    def guard(self, value: object, /, *variables: object) -> Any:
        return self[value]

    def __getitem__(self, value: Any, /) -> Any:
        if not OPENERS:
            return value
        if self.role == Role.CALLEE:
            return partial(_cross, value) if _crosses(value) else value
        if self.role == Role.METHOD:
            method = getattr(value, self.name)
            return _Found(partial(_cross, method) if _crosses(method) else method)
        if self.role == Role.CONTAINER:
            method = None if type(value) is np.ndarray else getattr(type(value), self.name, None)
            return _Container(value) if _crosses(method) else value
        caller = sys._getframe(1).f_back if _under_way else None
        is_callback = caller is not None and needs_in(caller.f_globals) & Needs.NDARRAYS
        return _handed_over(value) if is_callback else value


_KIND: Any = compiled.native.Site if compiled.IS_ON else _Site


@public
def new_site(role: int, name: str = "", is_guarded: bool = False) -> Any:
    """Return a site for one place in the code."""
    return LoopSite(name) if role == Role.LOOP else _KIND(role, name, is_guarded)


def is_site(constant: object) -> bool:
    """Tell whether a constant in some code is a site, or the guard of one."""
    return type(getattr(constant, "__self__", constant)) in (_KIND, LoopSite)


# cloudpickle copies a function with its constants.
copyreg.pickle(_KIND, lambda site: (new_site, (site.role, site.name, site.is_guarded)))
copyreg.pickle(LoopSite, lambda site: (new_site, (int(Role.LOOP), site.name)))
compiled.link(openers=OPENERS, judge=_judge, partial=partial)
compiled.link(begin_visit=_begin_visit, handed_over=_handed_over)
