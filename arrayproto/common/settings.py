"""Settings: defaults, ``ARRAYPROTO_*`` variables, and overrides made through `config`."""

import opcode
import operator
import os
import sys
import threading
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple, Self

from arrayproto.common import contexts, devices
from arrayproto.common.providers import public

_FALLBACK_POLICIES = ("allow", "warn", "raise")
_FLAG_WORDS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}


def _policy(value: object) -> str:
    if value not in _FALLBACK_POLICIES:
        raise ValueError
    return str(value)


def _name(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError
    return value


def _flag(value: object) -> bool:
    if not isinstance(value, bool):
        raise TypeError
    return value


def _at_least(minimum: int) -> Callable[[Any], int]:
    def check(value: Any) -> int:
        if isinstance(value, bool) or operator.index(value) < minimum:
            raise ValueError
        return operator.index(value)

    return check


def _folder(value: Any) -> Path:
    if not os.fspath(value):
        raise ValueError
    return Path(os.path.abspath(os.path.expanduser(value)))


def _usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _default_cache_dir() -> Path:
    return _folder(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "arrayproto"


class _Option(NamedTuple):
    default: Callable[[], Any]
    check: Callable[[Any], Any]
    parse: Callable[[str], Any]
    expected: str


_ON_BY_DEFAULT = _Option(lambda: True, _flag, lambda t: _FLAG_WORDS[t.lower()], "True or False")

_OPTIONS = {
    "device": _Option(lambda: "auto", _name, str, "the name of a device, such as 'cpu'"),
    "fallback": _Option(lambda: "warn", _policy, str, "'allow', 'warn' or 'raise'"),
    "threads": _Option(_usable_cores, _at_least(1), int, "a positive integer"),
    "compile_loops": _ON_BY_DEFAULT,
    "use_cache": _ON_BY_DEFAULT,
    "cache_dir": _Option(_default_cache_dir, _folder, str, "the path of a folder"),
    "cache_bytes": _Option(lambda: 2**26, _at_least(0), int, "a whole number of bytes"),
    "pool_bytes": _Option(lambda: 2**30, _at_least(0), int, "a whole number of bytes"),
}


def checked(name: str, value: Any) -> Any:
    """Return `value` as the setting `name` holds it, or raise an error that says what fits."""
    if name not in _OPTIONS:
        raise TypeError(f"unknown setting {name!r}; the settings are {', '.join(_OPTIONS)}")
    try:
        return _OPTIONS[name].check(value)
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be {_OPTIONS[name].expected}, not {value!r}") from None


def _initial_value(name: str, option: _Option) -> Any:
    variable = f"ARRAYPROTO_{name.upper()}"
    text = os.environ.get(variable, "").strip()
    try:
        return option.check(option.parse(text)) if text else option.default()
    except (KeyError, ValueError):
        raise ValueError(f"{variable} must be {option.expected}, not {text!r}") from None


# For each name, the values that it has been given, the current one last. Each comes with a weak
# reference to the `Settings` that can still take it back, or with `_nobody`.
_History = list[tuple[Any, Callable[[], object]]]
_Layer = dict[str, _History]


def _nobody() -> None:
    return None


# The compiled core reads these two as `setting` does.
PROCESS_WIDE: _Layer = {
    name: [(_initial_value(name, option), _nobody)] for name, option in _OPTIONS.items()
}
BLOCKS: ContextVar[tuple[_Layer, ...]] = ContextVar("arrayproto_settings", default=())
_changing = threading.RLock()

contexts.keep_blocks_from_new_threads()


def _history(name: str) -> _History:
    for layer in BLOCKS.get():
        if name in layer:
            return layer[name]
    return PROCESS_WIDE[name]


def setting(name: str) -> Any:
    """Return the value of a setting in this thread or task."""
    return _history(name)[-1][0]


def _is_about_to_enter(caller: FrameType) -> bool:
    """Tell whether the call that a frame is making is the expression of a ``with`` statement."""
    following = caller.f_code.co_code[caller.f_lasti + 2 : caller.f_lasti + 24 : 2]
    names = [opcode.opname[code] for code in following if code]  # zeros are inline caches
    return names[:1] == ["BEFORE_WITH"] or names[:2] == ["COPY", "LOAD_SPECIAL"]  # from 3.14


@public
class Settings:
    """What `config` returns: a context manager whose attributes are the current settings.

    In ``with config(...):`` no other thread ever sees the changes. After any other call they hold
    at once. If such an object is entered after all, it takes them back and makes them private.
    """

    _is_applied = False

    def __init__(self, changes: dict[str, object]) -> None:
        self._changes = changes

    def _apply(self) -> None:
        self._is_applied = True
        with _changing:
            for name, value in self._changes.items():
                history = _history(name)
                del history[: max(at for at, (_, by) in enumerate(history) if by() is None)]
                history.append((value, weakref.ref(self)))

    def __enter__(self) -> Self:
        if self._is_applied:
            with _changing:
                for layer in (*BLOCKS.get(), PROCESS_WIDE):
                    for history in layer.values():
                        history[:] = [entry for entry in history if entry[1]() is not self]
        block: _Layer = {name: [(value, _nobody)] for name, value in self._changes.items()}
        BLOCKS.set((block, *BLOCKS.get()))
        return self

    def __exit__(self, *exception: object) -> None:
        BLOCKS.set(BLOCKS.get()[1:])

    def __getattr__(self, name: str) -> Any:
        if name not in _OPTIONS:
            raise AttributeError(f"no setting {name!r}; the settings are {', '.join(_OPTIONS)}")
        return setting(name)

    def __setattr__(self, name: str, value: object) -> None:
        if not name.startswith("_"):
            raise AttributeError(f"settings are changed by a call: config({name}={value!r})")
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        return f"config({', '.join(f'{name}={setting(name)!r}' for name in _OPTIONS)})"


@public
def config(**changes: Any) -> Settings:
    """Change settings for the process, or for one thread or task inside a ``with`` block.

    Each setting starts from the environment variable ``ARRAYPROTO_<NAME>``, if that is set.

    Parameters
    ----------
    device : str
        Where `arrayproto.numpy` and `arrayproto.array_api` put new arrays. The default is "auto".
    fallback : {"warn", "allow", "raise"}
        What happens when a function has to move data to the host to run in NumPy.
    threads : int
        Threads that run a CPU kernel. The default is the number of usable cores.
    compile_loops : bool
        Whether hot loops in your own code run as native code. The default is True.
    use_cache : bool
        Whether compiled kernels are kept on disk. The default is True.
    cache_dir : path-like
        Where they are kept. The default is ``arrayproto`` in the user's cache folder.
    cache_bytes : int
        The most that they may occupy. The default is 64 MiB.
    pool_bytes : int
        The most freed memory that is kept for reuse. The default is 1 GiB.

    Returns
    -------
    context manager
        It undoes the changes on exit, and its attributes are the current settings.

    Examples
    --------
    >>> with config(threads=1):
    ...     config().threads
    1
    """
    changes = {name: checked(name, value) for name, value in changes.items()}
    if changes.get("device", "auto") != "auto":
        devices.find(changes["device"])
    settings = Settings(changes)
    if changes and not _is_about_to_enter(sys._getframe(1)):
        settings._apply()
    return settings
