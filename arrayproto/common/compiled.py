"""Loads the compiled core, whose sources are in ``native/``. Everything also works without it."""

import os
import sys
import threading
from collections.abc import Callable
from functools import cache, update_wrapper
from typing import Any, TypeVar, cast

from arrayproto.common import hooks, limits, locking, settings
from arrayproto.common.errors import warn_user

_F = TypeVar("_F", bound=Callable[..., Any])
_T = TypeVar("_T", bound=type)

REMEDY = "install a C compiler and Python's headers, and then install arrayproto again"

IS_SWITCHED_OFF = os.environ.get("ARRAYPROTO_NATIVE", "").strip().lower() in ("0", "false", "no")
IS_ON = False
FAULT: str | None = None  # why it could not be loaded

if not IS_SWITCHED_OFF:
    try:
        import arrayproto.common._native as native
    except ModuleNotFoundError:
        FAULT = "it was not built"
    except ImportError as error:
        FAULT = f"it does not load: {error}"
    else:
        # It relies on the GIL, which loading it turns on unless Python was told to keep that off.
        IS_ON = getattr(sys, "_is_gil_enabled", lambda: True)()
        IS_SWITCHED_OFF = not IS_ON

__all__ = ["FAULT", "IS_ON", "IS_SWITCHED_OFF", "REMEDY", "hooked", "native", "observed", "warn"]


@cache
def warn() -> None:
    """Say, the first time only, that the compiled core is missing."""
    warn_user(
        f"arrayproto's compiled core is missing ({FAULT}), so small arrays are slow; {REMEDY}, "
        "or set ARRAYPROTO_NATIVE=0 to silence this",
        RuntimeWarning,
    )


def run_tape() -> None:
    """Give their values to the results of middle size that the core has deferred."""
    if IS_ON:
        native.flush()


def hooked(kind: str, general: _F, *data: object) -> _F:
    """Return a method that tries one of the core's functions first, and otherwise is `general`."""
    if not IS_ON:
        return general
    return cast(_F, update_wrapper(native.Hook(kind, general, data), general))


def hook(kind: str, *data: object) -> Callable[[_F], _F]:
    """Return `hooked` as a decorator."""
    return lambda general: hooked(kind, general, *data)


def shielded(finaliser: _F) -> _F:
    """Return a finaliser that passes on a signal handler's exception, which Python would drop."""
    return hooked("finaliser", finaliser, finaliser)


def observed(kind: _T) -> _T:
    """Let the core remember the state of a storage or a buffer, until an attribute is assigned."""
    if IS_ON:
        native.observe(kind)
    return kind


def mirrored(kind: _T) -> _T:
    """Let the core make a class's instances. ``native/graph.h`` has to list the same slots."""
    if IS_ON:
        native.mirror(kind)
    return kind


def link(**objects: object) -> None:
    """Hand the core some of the objects that ``native/native.h`` lists."""
    if IS_ON:
        native.link(**objects)


link(limits=limits, listeners=hooks.LISTENERS, main_thread=threading.main_thread().ident)
link(settings=settings.PROCESS_WIDE, setting_blocks=settings.BLOCKS)
link(acquire=locking.LOCK.acquire, release=locking.LOCK.release, is_owned=locking.is_owned)
link(leave=locking.leave, come_back=locking.come_back)
link(claims=locking.CLAIMS, exclusive=locking.EXCLUSIVE)
if IS_ON and hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=native.forget_workers)
