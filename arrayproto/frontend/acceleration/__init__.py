"""Speed up a function over ndarrays without changing its callers."""

from collections.abc import Callable, Generator
from functools import partial, wraps
from inspect import iscoroutine
from types import FunctionType, GeneratorType, coroutine
from typing import Any, ParamSpec, TypeVar, overload

from arrayproto.common import devices
from arrayproto.common.errors import name_of, warn_user
from arrayproto.common.providers import public
from arrayproto.core.executables import PROGRESS
from arrayproto.core.handle import storage_of
from arrayproto.frontend.acceleration.loans import DeviceLoan, Loan
from arrayproto.frontend.acceleration.variables import VariablesFinder
from arrayproto.frontend.boundary.sites import DEVICE, OPENERS, Role, new_site
from arrayproto.frontend.source.functions import functions_in

_P = ParamSpec("_P")
_R = TypeVar("_R")

# Their work happens after the function has returned them.
_LAZY_ITERATORS = GeneratorType, map, zip, filter, enumerate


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
    if not callable(function):
        raise TypeError(f"accelerate decorates a function, not {function!r}; name the device=")

    runner = _Runner(function, target)

    @wraps(function)
    def accelerated(*args: object, **kwargs: object) -> Any:
        return runner.call(args, kwargs)

    return accelerated


class _Runner:
    """Makes the calls of one accelerated function."""

    def __init__(self, function: Callable[..., Any], device: devices.Device) -> None:
        self._function, self._device = function, device
        self._find_variables = VariablesFinder(function)
        self._site = new_site(Role.CALLEE)
        self._is_checked = not any(functions_in(function))

    def call(self, args: tuple[object, ...], kwargs: dict[str, object]) -> Any:
        """Call the function on borrowed arrays."""

        def run(lent: tuple[object, ...]) -> object:
            named = kwargs and dict(zip(kwargs, lent[len(args) :], strict=False))
            return self._site.apply(self._function)(*lent[: len(args)], **named)

        arguments = *args, *kwargs.values()
        if type(self._function) is not FunctionType:  # It may be a method, whose object has arrays.
            arguments += (self._function,)
        kind = DeviceLoan if self._device.is_remote else Loan
        return self._step(kind(self._device, self._find_variables), arguments, run)

    def _step(
        self,
        loan: Loan,
        arguments: tuple[object, ...],
        run: Callable[[Any], object],
        is_resumed: bool = False,
    ) -> Any:
        """Run the function, or one step of what it has returned, while a loan is open."""
        is_lazy, changes = False, PROGRESS.changes

        def resumable(value: Any) -> object:
            nonlocal is_lazy
            if type(value) not in _LAZY_ITERATORS and not iscoroutine(value):
                return value
            is_lazy = True
            steps = self._steps(loan, arguments, value)
            return _as_coroutine(steps) if iscoroutine(value) else steps

        result, lent = None, loan.open(arguments, is_resumed)
        token = DEVICE.set(self._device.name)
        OPENERS.append(token)
        try:
            result = run(lent)
        except ValueError as error:
            loan.explain(error)
            raise
        finally:
            OPENERS.remove(token)
            DEVICE.reset(token)
            del lent
            result = loan.close(result, resumable)
        if not self._is_checked and not is_lazy and not is_resumed:
            self._is_checked = True
            self._warn_if_idle(loan, has_run_kernels=PROGRESS.changes != changes)
        return result

    def _steps(
        self, loan: Loan, arguments: tuple[object, ...], source: Any
    ) -> Generator[Any, Any, Any]:
        """Stand for a generator, a coroutine or an iterator, and open the loan for each step."""
        is_generator = hasattr(source, "send")
        step = first = partial(source.send, None) if is_generator else source.__next__
        while True:
            loan.forget_unused()
            is_done, value = self._step(loan, arguments, partial(_advance, step), is_resumed=True)
            if is_done:
                return value
            try:
                sent = yield value
            except BaseException as error:
                if not is_generator:
                    raise
                step = partial(source.throw, error)
            else:
                step = first if sent is None else partial(source.send, sent)

    def _warn_if_idle(self, loan: Loan, has_run_kernels: bool) -> None:
        wrappers = [wrapper for _, wrapper in loan.wrappers.values()]
        if has_run_kernels or (wrappers and self._device.is_remote):
            return
        if not wrappers and not loan.has_met_wrapped:
            reason = (
                "no ndarray is among its arguments or their attributes. Pass the arrays in, since "
                "globals, arrays that it makes itself, memory maps and masked arrays stay plain"
            )
        elif any(map(storage_of, wrappers)):
            reason = (
                "its large arrays were only used in small pieces, or in calls that do not fuse. "
                "`with arrayproto.profile()` shows where the time goes"
            )
        else:
            return
        warn_user(f"{name_of(self._function)} accelerated nothing: {reason}", RuntimeWarning)


def _advance(step: Callable[[], object], lent: object) -> tuple[bool, object]:
    """Tell whether an iterator has ended, and return what it has yielded or returned."""
    try:
        return False, step()
    except StopIteration as stop:
        return True, stop.value


@coroutine
def _as_awaitable(steps: Generator[Any, Any, _R]) -> Generator[Any, Any, _R]:
    return (yield from steps)


async def _as_coroutine(steps: Generator[Any, Any, _R]) -> _R:
    return await _as_awaitable(steps)
