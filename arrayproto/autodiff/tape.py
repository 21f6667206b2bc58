"""The tape: a graph of the operations that gradients can flow back through.

One tape serves all orders of derivative. The backward pass is ordinary NumPy code, so it is itself
recorded if an enclosing differentiation may need its derivative.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from arrayproto.common import compiled
from arrayproto.common.providers import public

IS_RECORDING: ContextVar[bool] = ContextVar("arrayproto_is_recording", default=True)

# Numbers the nodes and the tracks in the order in which they are made.
NUMBERS = itertools.count()


class Origin:
    """One differentiation. Once it has closed, what depends on it alone is a constant."""

    is_open = True

    @contextmanager
    def reopened(self) -> Iterator[None]:
        """Open the origin for a while, as when part of the forward pass runs again."""
        was_open, self.is_open = self.is_open, True
        try:
            yield
        finally:
            self.is_open = was_open


# The origin of all the arrays with ``requires_grad``. It never closes.
LEAVES = Origin()

# The origins of the calls of `grad`, `vjp` and `jvp` that enclose the running code.
ENCLOSING: ContextVar[tuple[Origin, ...]] = ContextVar("arrayproto_origins", default=())

# Under `checkpoint`, only the tracks with this number or a higher one may be written.
WRITABLE_FROM: ContextVar[int] = ContextVar("arrayproto_writable_from", default=0)


class ArraySpec(NamedTuple):
    """The shape and dtype of a value, which its gradient shares."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]


class Variable(NamedTuple):
    """One of the results of a node."""

    node: "TapeNode"
    position: int

    @property
    def spec(self) -> ArraySpec:
        """The shape and dtype of the result."""
        return self.node.specs[self.position]

    @property
    def is_live(self) -> bool:
        """Whether it depends on something that may still be differentiated."""
        return any(origin.is_open for origin in self.node.origins)


# A node's derivative. It takes a `Gradient` or None for each result, the saved values, and a flag
# for each input that says whether its gradient is wanted. It returns a gradient or None for each.
Pullback = Callable[[list[Any], Any, list[bool]], Sequence[Any]]


@compiled.mirrored
class TapeNode:
    """One operation on the tape.

    Attributes
    ----------
    name : str
        What it is called in messages.
    pullback : callable or None
        Its derivative. It is None once the node has been released.
    inputs : sequence
        A variable for each input, or None for a constant.
    saved : object
        What `pullback` needs of the forward pass, as `tracks.packed` gives it.
    specs : list of ArraySpec
        The shape and dtype of each result.
    origins : frozenset
        The differentiations that it depends on.
    number : int
        It is higher than the number of any node that this one depends on.
    is_reusable : bool
        Whether it outlives a backward pass.
    """

    __slots__ = ("inputs", "is_reusable", "name", "number", "origins", "pullback", "saved", "specs")

    def __init__(
        self,
        name: str,
        pullback: Pullback | None,
        inputs: Sequence[Variable | None],
        results: Sequence[Any],
        origin: Origin | None = None,
    ) -> None:
        self.name, self.pullback, self.inputs = name, pullback, inputs
        self.saved: Any = ()
        self.is_reusable = False
        self.specs = [ArraySpec(result.shape, result.dtype) for result in results]
        self.number = next(NUMBERS)
        origins = frozenset([origin] if origin else ())
        for variable in inputs:
            if variable is not None and not variable.node.origins <= origins:
                origins = origins | variable.node.origins if origins else variable.node.origins
        self.origins: frozenset[Origin] = origins

    def release(self) -> None:
        """Drop the saved values and the references to earlier nodes."""
        if not self.is_reusable:
            self.pullback, self.saved, self.inputs = None, (), ()


@contextmanager
def assigned(variable: ContextVar[Any], value: object) -> Iterator[None]:
    """Give a context variable a value for a while."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


@public
def no_grad() -> Any:
    """Return a context manager or decorator under which nothing is tracked, in this thread or task.

    Results are then ordinary arrays, and an array with ``requires_grad`` may be written.

    Examples
    --------
    >>> import arrayproto as ap
    >>> x = ap.wrap([1.0, 2.0]).requires_grad_()
    >>> with no_grad():
    ...     (2 * x).requires_grad
    False
    """
    return assigned(IS_RECORDING, False)


compiled.link(is_recording=IS_RECORDING, tape_numbers=NUMBERS)
compiled.link(variable_type=Variable, spec_type=ArraySpec)
