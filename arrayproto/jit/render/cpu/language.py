"""The instructions that a CPU kernel needs of the language that it is written in.

Each language has its own type `A` for an address, and `V` for a vector in registers.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol, TypeVar

import numpy as np

from arrayproto.common.errors import UnsupportedError
from arrayproto.jit.ir.ops import DType, Op

A = TypeVar("A")
V = TypeVar("V")
_Tile = TypeVar("_Tile", contravariant=True)  # `A`, where addresses are only taken in

Integer = str | int  # a 64-bit value in the language's text, or a constant


def by_kind(table: dict[np.ufunc, dict[str, V]]) -> dict[tuple[Op, str], V]:
    """Return a table of templates by ufunc and dtype kind, given one by groups of kinds."""
    return {(f, kind): x for f in table for kinds, x in table[f].items() for kind in kinds}


@dataclass
class Loop:
    """A running loop. Its body may choose the `step` of each iteration."""

    counter: str
    step: Integer


class Builder(Protocol[A]):
    """Writes the integer arithmetic, addresses and loops of one function.

    Attributes
    ----------
    frame, box, scratch
        The function's parameters: its arguments, its part of the loops, and its working memory.
    """

    frame: A
    box: A
    scratch: A

    def integer(self, op: str, left: Integer, right: Integer) -> str:
        """Return the result of ``add``, ``sub``, ``mul`` or ``and``."""

    def smaller(self, left: Integer, right: Integer, sign: str) -> str:
        """Return the smaller of two integers that are signed (``s``) or unsigned (``u``)."""

    def offset(self, address: A, amount: Integer, unit: int = 1, at_entry: bool = False) -> A:
        """Return an address advanced by `amount` units of `unit` bytes."""

    def word(self, array: A, position: int) -> str:
        """Load an integer from an array of 8-byte words, at the function's entry."""

    def pointer(self, array: A, position: int) -> A:
        """Load an address in the same way."""

    def loop(self, start: Integer, stop: Integer) -> AbstractContextManager[Loop]:
        """Run the enclosed code from `start` up to `stop`, which must be larger."""


class Lanes(Protocol[_Tile, V]):
    """Writes the code for the `width` elements that lie `start` elements into a tile."""

    width: int
    start: Integer

    def load(self, tile: _Tile, dtype: DType, stride: Integer | None = None) -> V:
        """Read elements that are neighbours, or `stride` bytes apart."""

    def store(
        self, tile: _Tile, x: V, stride: Integer | None = None, streams: str | None = None
    ) -> None:
        """Write elements in the same way, past the cache if the condition `streams` holds."""

    def gather(self, table: _Tile, offsets: V, dtype: DType) -> V:
        """Read the elements at some offsets in a table, if the language can."""
        raise UnsupportedError("it cannot gather")

    def update(self, table: _Tile, offset: V, ufunc: np.ufunc, x: V) -> None:
        """Combine one element with the one at an offset in a table, if the language can."""
        raise UnsupportedError("it cannot scatter")

    def prefetch(self, tile: _Tile, dtype: DType, distance: Integer) -> None:
        """Ask for the memory `distance` bytes past these elements, if the language can."""
        return

    def apply(self, op: Op, args: Sequence[V], dtype: DType) -> V:
        """Return the result of an elementwise operation, which has `dtype`."""

    def constant(self, value: float, dtype: DType) -> V:
        """Return a number in every lane."""

    def spread(self, single: V) -> V:
        """Return a vector of width one in every lane."""

    def progression(self, first: str, step: Integer, dtype: DType) -> V:
        """Return integers that start at `first` and rise by `step` from lane to lane."""

    # The rest serve reductions.

    def variable(self, initial: V) -> V:
        """Return a new variable."""

    def get(self, variable: V) -> V:
        """Return the current value of a variable."""

    def put(self, variable: V, x: V) -> None:
        """Give a variable another value."""

    def padded(self, x: V, filler: float) -> V:
        """Return `x` with `filler` in the lanes that hold no element of their own."""

    def where_finite(self, test: V, terms: Sequence[V]) -> list[V]:
        """Return vectors of doubles with zero in the lanes where `test` has overflowed."""

    def across_lanes(self, ufunc: np.ufunc, x: V, dtype: DType) -> V:
        """Reduce a vector to one element, and cast that to `dtype`."""
