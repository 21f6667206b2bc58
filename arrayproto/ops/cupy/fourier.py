"""Transforms with real results.

NumPy ignores the imaginary parts that a real signal's spectrum cannot have. With cuFFT they make
the result undefined, so they are cleared first.
"""

from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from arrayproto.core.handle import Duck, Handle
from arrayproto.ops.arguments import decline_if, on_device
from arrayproto.ops.cupy.calls import native
from arrayproto.ops.cupy.routine import Routine, as_given
from arrayproto.ops.cupy.table import in_cupy


def _register_one_axis(name: str) -> None:
    function, theirs = getattr(np.fft, name), partial(in_cupy, f"fft.{name}")

    @native(function)
    def transform(
        prototype: Handle, a: Duck, n: Any = None, axis: int = -1, norm: Any = None, out: Any = None
    ) -> object:
        a = on_device(prototype, a)
        decline_if(n is not None and (type(n) is not int or n < 1))
        if a.dtype.kind == "c":
            a = a.copy("K")
            imaginary = np.moveaxis(a.imag, normalize_axis_index(axis, a.ndim), 0)
            length = 2 * (len(imaginary) - 1) if n is None else n
            imaginary[:1] = 0
            if length % 2 == 0:
                imaginary[length // 2 : length // 2 + 1] = 0
        routine = Routine(1, as_given)
        return routine.run(prototype, function, theirs, (a, n, axis, norm), {"out": out})


_register_one_axis("irfft")
_register_one_axis("hfft")
