"""One call of an accelerated function, or one step of a generator that it has returned."""

from collections.abc import AsyncGenerator, Callable, Generator
from functools import partial
from math import inf
from threading import get_ident
from time import perf_counter
from types import AsyncGeneratorType, CoroutineType, FunctionType, GeneratorType, coroutine
from typing import Any, Self, TypeVar

from arrayproto.common import compiled, devices
from arrayproto.common.errors import name_of, warn_user
from arrayproto.core.executables import PROGRESS
from arrayproto.core.handle import storage_of
from arrayproto.core.interop.quirks import DISGUISED_FOR_USERS
from arrayproto.frontend.acceleration.loans import DeviceLoan, Loan
from arrayproto.frontend.acceleration.variables import VariablesFinder
from arrayproto.frontend.boundary.openers import OPENERS, WHOLE_PROGRAM
from arrayproto.frontend.boundary.sites import DEVICE
from arrayproto.frontend.loops.sites import HotLoops
from arrayproto.frontend.source.functions import functions_in
from arrayproto.jit.ir import signals

_R = TypeVar("_R")

# The reasons why a call may accelerate nothing.
_NOTHING_FUSES = (
    "its large arrays were only used in small pieces, or in calls that do not fuse. "
    "`with arrayproto.profile()` shows where the time goes"
)
_RAISES_ERRORS = (
    "floating-point errors are set to raise, as by `-W error` or np.seterr, so NumPy did the work. "
    "Let them warn instead, as with `-W default::RuntimeWarning`"
)
_NOTHING_BORROWED = (
    "it could borrow none of its large arrays. Pass them as arguments, since globals, "
    "arrays that it makes itself, memory maps and masked arrays stay plain"
)

# Their work happens after the function has returned them.
_LAZY = GeneratorType, CoroutineType, AsyncGeneratorType, map, zip, filter, enumerate

# A search everywhere is slow. Those that find nothing may take so long at first, and then a share
# of the program's time.
_VAIN_SECONDS, _VAIN_SHARE = 0.1, 0.02


# This returns how many arrays accelerated calls have made, and how many of those are alive.
_census: Callable[[], tuple[int, int]] = (
    compiled.native.census if compiled.IS_ON else lambda: (0, 0)
)


def _progress() -> int:
    """Return a number that rises with each kernel, and each loop that is or will be compiled."""
    return PROGRESS.changes + HotLoops.visits


class Accelerated:
    """A function, with what has been learned about it from its calls."""

    def __init__(self, function: Callable[..., Any], device: devices.Device) -> None:
        self.function, self._device = function, device
        self._find_variables = VariablesFinder(function)
        self.is_checked = not any(functions_in(function))
        self.next_search = perf_counter() - _VAIN_SECONDS / _VAIN_SHARE if compiled.IS_ON else inf

    def call(self, arguments: tuple[object, ...]) -> "Step":
        """Return the context in which to call it."""
        if type(self.function) is not FunctionType:  # It may be a method, whose object has arrays.
            arguments += (self.function,)
        kind = DeviceLoan if self._device.is_remote else Loan
        return Step(self, kind(self._device, arguments, self._find_variables), is_resumed=False)


class Step:
    """A context in which a loan is open. It adds no frame between the caller and the function.

    Attributes
    ----------
    lent : tuple
        The arguments to pass.
    outcome : list
        The block puts its result here, where the caller then finds it with no wrapper.
    """

    def __init__(self, accelerated: Accelerated, loan: Loan, is_resumed: bool) -> None:
        self._accelerated, self._loan, self._is_resumed = accelerated, loan, is_resumed
        self._is_nested = DEVICE.get() is not None or WHOLE_PROGRAM in OPENERS
        self._changes = 0 if accelerated.is_checked else _progress()
        self._made, self._alive = _census()
        self._is_lazy = False
        self.lent: tuple[object, ...] = ()
        self.outcome: list[Any] = [None]

    def __enter__(self) -> Self:
        loan = self._loan
        try:
            self.lent = loan.open(self._is_nested, self._is_resumed)
        except BaseException:
            loan.close(None, self._is_nested, self._resumable)
            raise
        # Such code has found ndarrays in its attributes so far, and has to go on doing so.
        self._is_disguising = loan.has_attributes and "ndarray" in loan.variables.names
        if self._is_disguising:
            DISGUISED_FOR_USERS.append(get_ident())
        self._token = DEVICE.set(loan.device.name)
        OPENERS.append(self._token)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        loan, self.lent = self._loan, ()
        OPENERS.remove(self._token)
        DEVICE.reset(self._token)
        if self._is_disguising:
            DISGUISED_FOR_USERS.remove(get_ident())
        if isinstance(error, ValueError):
            loan.explain(error)
        self.outcome[0] = loan.close(self.outcome[0], self._is_nested, self._resumable)
        if error is None and not self._accelerated.is_checked and not self._is_lazy:
            self._accelerated.is_checked = True
            self._warn_if_idle()
        caller_has_its_own = loan.release() or self._is_nested
        has_stray_loans = loan.wrappers and not (self._is_lazy or self._is_resumed)
        if not caller_has_its_own and (has_stray_loans or _census()[1] > self._alive):
            self._search_everywhere(error)

    def _search_everywhere(self, error: BaseException | None) -> None:
        start = perf_counter()
        if start >= self._accelerated.next_search:
            if not self._loan.clean_everywhere([(self.outcome, [0]), ([error], [0])], self._made):
                self._accelerated.next_search += (perf_counter() - start) / _VAIN_SHARE
            self._loan.release()

    def _resumable(self, value: Any) -> object:
        """Return what stands for a result whose work is yet to come, and any other as it is."""
        if (kind := type(value)) not in _LAZY:
            return value
        self._is_lazy, resume = True, partial(_steps, self._accelerated, self._loan)
        if kind is AsyncGeneratorType:
            return _as_async_generator(resume, value)
        steps: Any = _as_coroutine(resume(value)) if kind is CoroutineType else resume(value)
        if kind in (GeneratorType, CoroutineType):
            steps.__name__, steps.__qualname__ = value.__name__, value.__qualname__
        return steps

    def _warn_if_idle(self) -> None:
        loan = self._loan
        wrappers = [wrapper for _, wrapper in loan.wrappers.values()]
        if _progress() != self._changes or (wrappers and loan.device.is_remote):
            return
        if any(map(storage_of, wrappers)):
            if self._is_resumed:  # The work may come in a later step.
                return
            reason = _RAISES_ERRORS if signals.wanted_warnings() is None else _NOTHING_FUSES
        elif loan.has_met_large_plain or not (wrappers or loan.has_met_wrapped):
            reason = _NOTHING_BORROWED
        else:
            return
        name = name_of(self._accelerated.function)
        warn_user(f"{name} accelerated nothing: {reason}", RuntimeWarning)


def _steps(accelerated: Accelerated, loan: Loan, source: Any) -> Generator[Any, Any, Any]:
    """Stand for a generator, a coroutine or an iterator, and open the loan for each step."""
    is_generator = hasattr(source, "send")
    advance = usual = partial(source.send, None) if is_generator else source.__next__
    while True:
        is_done = False
        with Step(accelerated, loan, is_resumed=True) as step:
            try:
                step.outcome[0] = advance()
            except StopIteration as stop:
                is_done, step.outcome[0] = True, stop.value
        if is_done:
            return step.outcome.pop()
        try:
            sent = yield step.outcome.pop()
        except BaseException as error:
            if not is_generator:
                raise
            advance = partial(source.throw, error)
        else:
            advance = usual if sent is None else partial(source.send, sent)


@coroutine
def _as_awaitable(steps: Generator[Any, Any, _R]) -> Generator[Any, Any, _R]:
    return (yield from steps)


async def _as_coroutine(steps: Generator[Any, Any, _R]) -> _R:
    return await _as_awaitable(steps)


async def _as_async_generator(resume: Any, source: Any) -> AsyncGenerator[Any, Any]:
    advance = source.asend(None)
    while True:
        try:
            value = await _as_awaitable(resume(advance))
        except StopAsyncIteration:
            return
        try:
            sent = yield value
        except BaseException as error:
            advance = source.athrow(error)
        else:
            advance = source.asend(sent)
