"""What a helper runs on the elements of arrays: a kernel, or a loop of NumPy's or of ours."""

from collections.abc import Sequence
from enum import IntFlag
from typing import NamedTuple

import numpy as np

from arrayproto.frontend.loops.compiler.values import Word
from arrayproto.frontend.loops.compiler.writer import Writer
from arrayproto.jit.ir.ops import DType, traits
from arrayproto.jit.render.llvm import ops
from arrayproto.runtime.cpu.ufunc_loops import inner_loop


class Trait(IntFlag):
    """What a helper has to know of a routine. ``native/looping/nests.h`` explains them."""

    TAKES_ROWS = 1
    SIGNALS = 2
    IN_SEQUENCE = 4
    MAY_RAISE = 8
    PAIRWISE = 16
    COMPOSITE = 32
    C_ORDER = 64
    HAS_READ = 128
    NEEDS_ELEMENTS = 256
    HEEDS_STRIDES = 512


class Routine(NamedTuple):
    """A function with the signature of NumPy's inner loops. Its `cost` is that of one element."""

    function: str
    context: str
    extra: str
    traits: Trait
    cost: int

    def argument(self, w: Writer, inputs: int) -> Word:
        """Store it for a helper, and return the argument to pass."""
        for position, pointer in enumerate(self[:3]):
            w.put(w.offset("%routine", position, 8), "ptr", pointer)
        w.put(w.offset("%routine", 3, 8), "i64", int(self.traits) | inputs << 16 | self.cost << 24)
        return "ptr", "%routine"


def is_inline(ufunc: np.ufunc, inputs: Sequence[DType]) -> bool:
    """Tell whether a ufunc has instructions of our own, which always give NumPy's bits."""
    # Which of two zeros these return depends on NumPy's build.
    return ops.is_inline(ufunc, inputs, has_fma=False) and ufunc not in (np.fmin, np.fmax)


def numpys_loop(w: Writer, ufunc: np.ufunc, dtypes: tuple[DType, ...], extra: Trait) -> Routine:
    """Return NumPy's own loop for a ufunc."""
    loop = inner_loop((ufunc, dtypes))
    key = ufunc, "".join(dtype.char for dtype in dtypes)
    function, context, data = (w.link((key, at), x, loop) for at, x in enumerate(loop.pointers))
    may_raise = ufunc is np.power and dtypes[0].kind in "iu"
    found = Trait.SIGNALS | extra | (Trait.MAY_RAISE if may_raise else 0)
    found |= Trait.HEEDS_STRIDES if dtypes[-1].kind == "c" and ufunc is not np.add else 0
    cost = 2 * traits(ufunc).cost * (2 if dtypes[0].kind == "c" else 1) + len(dtypes)
    return Routine(function, context, data, found, cost)


def own_loop(w: Writer, name: str, extra: int, found: Trait, context: str = "null") -> Routine:
    """Return one of the loops in ``native/looping/moves.c``."""
    function = w.helper(name, "i32", ["ptr"] * 5)
    return Routine(function, context, f"inttoptr (i64 {extra} to ptr)", found, 3)
