"""Settings: defaults, ``ARRAYPROTO_*`` variables, and overrides made through `config`."""

import operator
import os
from collections.abc import Callable
from contextvars import ContextVar
from pathlib import Path
from typing import Any, NamedTuple, Self

from arrayproto.common import devices

_FALLBACK_POLICIES = ("allow", "warn", "raise")
_FLAG_WORDS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}


def _policy(value: Any) -> str:
    if value not in _FALLBACK_POLICIES:
        raise ValueError
    return str(value)


def _name(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError
    return value


def _flag(value: Any) -> bool:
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


_OPTIONS = {
    "device": _Option(lambda: "auto", _name, str, "the name of a device, such as 'cpu'"),
    "fallback": _Option(lambda: "warn", _policy, str, "'allow', 'warn' or 'raise'"),
    "threads": _Option(_usable_cores, _at_least(1), int, "a positive integer"),
    "use_cache": _Option(lambda: True, _flag, lambda t: _FLAG_WORDS[t.lower()], "True or False"),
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


_Layer = dict[str, Any]
_process_wide: _Layer = {name: _initial_value(name, option) for name, option in _OPTIONS.items()}
_layers: ContextVar[tuple[_Layer, ...]] = ContextVar("arrayproto_settings", default=())


def _deciding_layer(name: str, layers: tuple[_Layer, ...]) -> _Layer:
    for layer in layers:
        if name in layer:
            return layer
    return _process_wide


def setting(name: str) -> Any:
    """Return the value of a setting in this thread or task."""
    return _deciding_layer(name, _layers.get())[name]


class Settings:
    """What `config` returns: a context manager whose attributes are the current settings.

    A call cannot know whether a ``with`` follows. So its changes start out private to the thread
    or task, and reach the whole process only when this object is dropped without being entered.
    """

    def __init__(self, changes: _Layer) -> None:
        self._changes = changes
        self._layer = dict(changes)
        self._entered = False
        self._enclosing = tuple(layer for layer in _layers.get() if layer)
        _layers.set((self._layer, *self._enclosing))

    def __enter__(self) -> Self:
        self._entered = True
        self._layer.clear()
        _layers.set((dict(self._changes), *_layers.get()))
        return self

    def __exit__(self, *exception: object) -> None:
        layers = [layer for layer in _layers.get() if layer]
        _layers.set(tuple(layers[1:] if self._changes else layers))

    def __del__(self) -> None:
        if not self._entered:
            for name, value in self._layer.items():
                _deciding_layer(name, self._enclosing)[name] = value
            self._layer.clear()

    def __getattr__(self, name: str) -> Any:
        if name not in _OPTIONS:
            raise AttributeError(f"no setting {name!r}; the settings are {', '.join(_OPTIONS)}")
        return setting(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_"):
            raise AttributeError(f"settings are changed by a call: config({name}={value!r})")
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        return f"config({', '.join(f'{name}={setting(name)!r}' for name in _OPTIONS)})"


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
    if "device" in changes:
        devices.find(changes["device"])
    return Settings(changes)
