"""The library's exceptions and warnings. Where NumPy raises, NumPy's own type is raised."""

import sys
import warnings
from types import FrameType
from typing import Any

from arrayproto.common.callers import LIBRARY_FOLDERS, is_installed
from arrayproto.common.providers import public


@public
class ArrayProtoError(Exception):
    """Base class of the errors that have no counterpart in NumPy."""


@public
class BackendUnavailableError(ArrayProtoError):
    """A device or backend was requested that cannot be used here."""


@public
class DeviceMismatchError(ArrayProtoError):
    """The operands of one operation live on different devices."""


@public
class FallbackError(ArrayProtoError):
    """A function would move data to the host, and ``config(fallback="raise")`` forbids it."""


@public
class GradientError(ArrayProtoError, TypeError):
    """A gradient cannot be computed, or would be lost."""


@public
class FallbackWarning(UserWarning):
    """A function moved a large array to the host to run in NumPy."""


@public
class PrecisionWarning(UserWarning):
    """A finite value was too large for the type that it is held in, and became infinite."""


class DeclinedError(Exception):
    """Makes an operation's implementation return NotImplemented, from however deep inside it."""


class UnsupportedError(Exception):
    """A target cannot run a kernel. The message gives the reason."""


def is_from_the_library(error: Exception) -> bool:
    """Tell a failure of our own work from what a signal handler raises in the middle of it."""
    import signal  # which most programs never need, like this function
    from traceback import walk_tb

    frames = [frame for frame, _ in walk_tb(error.__traceback__)]
    codes = [frame.f_code for frame in frames]
    handlers = (signal.getsignal(number) for number in signal.valid_signals())
    if any(getattr(handler, "__code__", None) in codes for handler in handlers):
        return False
    if frames[-1].f_back is None:  # Numba makes up such a frame for a user's ufunc that raises
        return True
    # A handler may have removed itself, but its frame is then still one of the user's.
    return isinstance(error, MemoryError | ArrayProtoError) or is_installed(codes[-1].co_filename)


def warn_user(message: str, category: type[Warning]) -> None:
    """Issue a warning that points at the nearest line outside arrayproto and NumPy."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_code.co_filename.startswith(LIBRARY_FOLDERS):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def name_of(function: Any) -> str:
    """Return the full name of a function, a ufunc or a method of one."""
    np, owner = sys.modules["numpy"], getattr(function, "__self__", None)
    if isinstance(owner, np.ufunc):
        return f"{name_of(owner)}.{function.__name__}"
    name = getattr(function, "__qualname__", None) or getattr(function, "__name__", repr(function))
    if isinstance(owner, np.random.RandomState if "numpy.random" in sys.modules else ()):
        return f"numpy.random.{function.__name__}"
    in_numpy = getattr(np, name.partition(".")[0], None) in (function, np.ndarray)
    module = getattr(function, "__module__", "numpy" if in_numpy else None)
    return f"{module}.{name}" if module else str(name)
