"""Speed up a function over ndarrays without changing its callers."""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any, ParamSpec, TypeVar, overload

from arrayproto.common import devices
from arrayproto.common.providers import public
from arrayproto.frontend.acceleration.steps import Accelerated
from arrayproto.frontend.boundary.sites import Role, new_site
from arrayproto.frontend.loops.sites import load_compiler

_P = ParamSpec("_P")
_R = TypeVar("_R")


@overload
def accelerate(function: Callable[_P, _R], /, *, device: str = "auto") -> Callable[_P, _R]: ...
@overload
def accelerate(*, device: str = "auto") -> Callable[[Callable[_P, _R]], Callable[_P, _R]]: ...
@public
def accelerate(function: Any = None, /, *, device: str = "auto") -> Any:
    """Make a function over ndarrays run as fused kernels.

    The ndarrays among its arguments are borrowed without a copy, also inside containers and in the
    attributes of ``self`` and your other objects. What it writes into them is there when it
    returns, and every array that it returns, yields or stores is an ndarray. Installed libraries
    that it calls get ndarrays too. During the call, no other code may touch a borrowed array. For a
    GPU they are copied there, and back if they were written.

    Parameters
    ----------
    function : callable
        The function, when used as ``@accelerate``.
    device : str, default "auto"
        Where to run it, as for `wrap`.

    Warns
    -----
    RuntimeWarning
        If its first call has accelerated nothing.

    Examples
    --------
    >>> @accelerate
    ... def distance(x, y):
    ...     return np.sqrt(x * x + y * y)
    >>> distance(np.array([3.0]), np.array([4.0]))
    array([5.])
    """
    target = devices.find(device)
    if function is None:
        return partial(accelerate, device=device)
    if isinstance(function, classmethod | staticmethod):
        return type(function)(accelerate(function.__func__, device=device))
    if not callable(function):
        raise TypeError(f"accelerate decorates a function, not {function!r}; name the device=")

    load_compiler()
    calls, site = Accelerated(function, target), new_site(Role.CALLEE)

    @wraps(function)
    def accelerated(*args: object, **kwargs: object) -> Any:
        with calls.call((*args, *kwargs.values())) as step:
            step.outcome[0] = site[function](
                *step.lent[: len(args)], **dict(zip(kwargs, step.lent[len(args) :], strict=False))
            )
        return step.outcome[0]

    return accelerated
