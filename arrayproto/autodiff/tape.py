"""The tape: a graph of the operations that gradients can flow back through.

There is one, for all orders of derivative. The backward pass is NumPy code like any other, so it is
recorded in turn if somebody further out may want to differentiate it.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from arrayproto.common.providers import public

IS_RECORDING: ContextVar[bool] = ContextVar("arrayproto_is_recording", default=True)

NUMBERS = itertools.count()


class Origin:
    """One differentiation. Once it has closed, what depends on it alone is a constant."""

    __slots__ = ("is_open",)

    def __init__(self) -> None:
        self.is_open = True

    @contextmanager
    def reopened(self) -> Iterator[None]:
        """Be open for a while, as when part of the forward pass runs again."""
        was_open, self.is_open = self.is_open, True
        try:
            yield
        finally:
            self.is_open = was_open


# That of all the arrays with ``requires_grad``. It never closes.
LEAVES = Origin()

# The origins of the calls of `grad` and its kin that this code runs inside.
ENCLOSING: ContextVar[tuple[Origin, ...]] = ContextVar("arrayproto_origins", default=())

# Under `checkpoint`, the number that tracks must have reached for them to be written.
WRITABLE_FROM: ContextVar[int] = ContextVar("arrayproto_writable_from", default=0)


class Form(NamedTuple):
    """The shape and dtype of a value, which its gradient shares."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]


class Variable(NamedTuple):
    """One of the results of a node."""

    node: "Node"
    position: int

    @property
    def form(self) -> Form:
        """Its shape and dtype."""
        return self.node.forms[self.position]

    @property
    def is_live(self) -> bool:
        """Whether it depends on something that may still be differentiated."""
        return any(origin.is_open for origin in self.node.origins)


# Takes a gradient or None for each result, the saved values, and whether each input's is wanted.
Pull = Callable[[list[Any], Any, list[bool]], Sequence[Any]]


class Node:
    """One operation.

    Attributes
    ----------
    name : str
        What it is called in messages.
    pull : callable or None
        Returns a gradient or None for each input. It is None once the node has been released.
    inputs : sequence
        A variable for each, or None for a constant.
    saved : object
        What `pull` needs of the forward pass, as `tracks.kept` gives it.
    forms : list of Form
        Those of the results.
    origins : frozenset
        The differentiations that it depends on.
    number : int
        Higher than that of any node under it.
    lasts : bool
        Whether it outlives a backward pass.
    """

    __slots__ = ("forms", "inputs", "lasts", "name", "number", "origins", "pull", "saved")

    def __init__(
        self,
        name: str,
        pull: Pull | None,
        inputs: Sequence[Variable | None],
        results: Sequence[Any],
        origin: Origin | None = None,
    ) -> None:
        self.name, self.pull, self.inputs = name, pull, inputs
        self.saved: Any = ()
        self.lasts = False
        self.forms = [Form(result.shape, result.dtype) for result in results]
        self.number = next(NUMBERS)
        origins = frozenset([origin] if origin else ())
        for variable in inputs:
            if variable is not None and not variable.node.origins <= origins:
                origins = origins | variable.node.origins if origins else variable.node.origins
        self.origins: frozenset[Origin] = origins

    def release(self) -> None:
        """Let go of the saved values, and of the nodes underneath."""
        if not self.lasts:
            self.pull, self.saved, self.inputs = None, (), ()


@contextmanager
def assigned(variable: ContextVar[Any], value: Any) -> Iterator[None]:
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
