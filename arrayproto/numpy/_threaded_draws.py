"""Draw many random numbers on several threads, and get just those that one thread would.

PCG64 can jump ahead, but a normal or exponential value takes a varying number of its words, so
nobody knows where the millionth begins. A thread that starts near there falls into step with the
true sequence within a few values. So the pieces are drawn with some overlap, and joined where they
agree.
"""

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.random import PCG64, PCG64DXSM, Generator
from numpy.typing import NDArray

from arrayproto.common.settings import setting
from arrayproto.core.handle import Duck
from arrayproto.runtime.cpu.buffer import HostBuffer, side_by_side

_SMALLEST_PIECE = 2**17
_IN_STEP = 32  # after this many values, a piece has joined the true sequence
_COMPARED = 4  # this many equal values show that two pieces agree

_WORDS_PER_VALUE = {"random": 1.0, "standard_normal": 1.022, "standard_exponential": 1.0335}

# By method: the standard one under it, its parameters with their defaults, and NumPy's formula.
METHODS: dict[str, tuple[str, dict[str, float], Callable[..., Any]]] = {
    **{name: (name, {}, lambda x: x) for name in _WORDS_PER_VALUE},
    "uniform": ("random", {"low": 0, "high": 1}, lambda x, low, high: low + (high - low) * x),
    "normal": ("standard_normal", {"loc": 0, "scale": 1}, lambda x, loc, scale: loc + scale * x),
    "exponential": ("standard_exponential", {"scale": 1}, lambda x, scale: scale * x),
}


def draw(
    prototype: Duck, generator: Generator, name: str, args: Sequence[Any], options: dict[str, Any]
) -> object:
    """Return what a generator's method would, as an array like `prototype`, or else None."""
    standard, defaults, formula = METHODS[name]
    names = [*defaults, "size"]
    given = dict(zip(names, args, strict=False)) | options
    if len(given) != len(args) + len(options) or not given.keys() <= {*names}:
        return None
    size = given.pop("size", ())
    shape = size if type(size) in (tuple, list) else (size,)
    if not all(type(n) is int and n > 0 for n in shape) or math.prod(shape) < 2 * _SMALLEST_PIECE:
        return None
    bits = generator.bit_generator
    can_jump = type(bits) in (PCG64, PCG64DXSM) and setting("threads") > 1
    if not can_jump or not all(isinstance(value, int | float) for value in given.values()):
        return None
    parameters = [float(value) for value in (defaults | given).values()]
    # NumPy checks the parameters here, and shows that it computes as the formula does.
    theirs = getattr(_jumped(bits, 0), name)(*parameters, size=_IN_STEP)
    ours = formula(getattr(_jumped(bits, 0), standard)(_IN_STEP), *parameters)
    values = _joined(prototype, bits, standard, shape) if np.array_equal(theirs, ours) else None
    return None if values is None else formula(values, *parameters)


def _jumped(bits: Any, words: int) -> Generator:
    return Generator(copy.copy(bits).advance(words))


def _joined(prototype: Duck, bits: Any, method: str, shape: Sequence[int]) -> object:
    """Return standard values and move `bits` past them, or return None and leave it as it was."""
    total = math.prod(shape)
    count = min(setting("threads"), total // _SMALLEST_PIECE)
    result, share = np.empty(shape, like=prototype), total // count
    margin = share // 1000 + 4 * math.isqrt(share)
    # The last piece stops short, and is completed once its place is known.
    lengths = [share + margin] * (count - 1) + [share - count * margin]
    if lengths[-1] < margin:
        return None

    def fill(generator: Generator, length: int) -> Any:
        return getattr(generator, method)(out=HostBuffer.allocate(8 * length).memory.view(float))

    with bits.lock:
        words = share * _WORDS_PER_VALUE[method]
        generators = [_jumped(bits, round(number * words)) for number in range(count)]
        pieces = _trimmed(side_by_side(fill, generators, lengths), 2 * margin)
        if pieces is None:
            return None
        pieces.append(getattr(generators[-1], method)(total - sum(map(len, pieces))))
        bits.state = bits.state | {"state": generators[-1].bit_generator.state["state"]}
    flat, start = result.reshape(-1), 0
    for piece in pieces:
        flat[start : start + len(piece)] = piece
        start += len(piece)
    return result


def _trimmed(pieces: list[NDArray[Any]], overlap: int) -> list[NDArray[Any]] | None:
    """Cut each piece where the next takes over, or return None if that is not near its end."""
    trimmed = pieces[:1]
    for piece in pieces[1:]:
        before, after = trimmed.pop(), piece[_IN_STEP:]
        at = len(before) - overlap + int(np.argmax(before[-overlap:] == after[0]))
        if not np.array_equal(before[at : at + _COMPARED], after[:_COMPARED]):
            return None
        trimmed += before[:at], after
    return trimmed
