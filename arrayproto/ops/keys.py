"""Operations that NumPy lacks. These functions are only the keys that a library registers under."""

import math
from enum import IntEnum
from typing import Any, NamedTuple

from arrayproto.jit.ir.layout import Shape


class Role(IntEnum):
    """The three arrays of a convolution. Any two give the third, or its gradient."""

    IMAGES, FILTERS, RESULTS = range(3)


class Convolution(NamedTuple):
    """All about a convolution except its data.

    Attributes
    ----------
    wanted : Role
        The array to compute.
    shapes : tuple
        Those of the three arrays, by role. Each has its channels last.
    padding : tuple
        For each axis of an image, the pixels before and after.
    """

    wanted: Role
    shapes: tuple[Shape, Shape, Shape]
    stride: tuple[int, int]
    padding: tuple[tuple[int, int], tuple[int, int]]
    dilation: tuple[int, int]

    @property
    def multiplications(self) -> int:
        """How many there are, whichever array is wanted."""
        return math.prod(self.shapes[Role.RESULTS]) * math.prod(self.shapes[Role.FILTERS][1:])


def convolve(first: object, second: object, convolution: Convolution) -> Any:
    """Return one array of a convolution, given the other two in the order of their roles.

    All have one dtype, where uint16 stands for bfloat16, except that int8 gives float32.
    """
    return NotImplemented


def narrow_product(left: object, right: object) -> Any:
    """Multiply two matrices of a narrow dtype, and add up in 32 bits.

    Both are float16, int8, or the bits of bfloat16 as uint16.
    """
    return NotImplemented


KEYS = convolve, narrow_product
