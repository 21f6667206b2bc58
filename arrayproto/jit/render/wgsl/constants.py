"""The constants and polynomials of both float formats, worked out from their definitions."""

import math
from collections.abc import Callable, Iterator
from fractions import Fraction
from itertools import count, takewhile

import numpy as np

_PLACES = 1400  # binary ones, which reach past the largest float64
_TAYLOR_TERMS = 32

# By name: the coefficient of each power, the range of the argument, and the error that is allowed,
# in roundings of one.
_SERIES: dict[str, tuple[Callable[[int], Fraction], float, float, float]] = {
    # (exp(x) - 1 - x) / x**2
    "exp": (lambda n: Fraction(1, math.factorial(n + 2)), -0.35, 0.35, 1 / 4),
    # The rest take x**2. (2 * arctanh(x) - 2 * x - 2 / 3 * x**3) / x**5
    "log": (lambda n: Fraction(2, 2 * n + 5), 0, 0.03, 1 / 4),
    # (sin(x) - x) / x**3
    "sin": (lambda n: Fraction(-((-1) ** n), math.factorial(2 * n + 3)), 0, 0.62, 1 / 8),
    # (cos(x) - 1 + x**2 / 2) / x**4
    "cos": (lambda n: Fraction((-1) ** n, math.factorial(2 * n + 4)), 0, 0.62, 1 / 8),
    # (arctan(x) - x) / x**3
    "arctan": (lambda n: Fraction(-((-1) ** n), 2 * n + 3), 0, 0.172, 1 / 2),
}


def _of_inverse(n: int, sign: int) -> Fraction:
    """Return arctanh(1 / n), or with a sign of -1, arctan(1 / n)."""
    sizes = takewhile(bool, ((1 << _PLACES) // (n**k * k) for k in count(1, 2)))
    return Fraction(sum(size * sign**k for k, size in enumerate(sizes)), 1 << _PLACES)


_PI = 16 * _of_inverse(5, -1) - 4 * _of_inverse(239, -1)
_LN2 = 2 * _of_inverse(3, 1)
_LN10 = 3 * _LN2 + 2 * _of_inverse(9, 1)


def turn_words(number: int) -> list[int]:
    """Return the first words of 32 bits of 1 / (2 * pi), which start 64 places before its point."""
    return [int(Fraction(2) ** (32 * (n - 1)) / (2 * _PI)) % 2**32 for n in range(number)]


def _pieces(value: Fraction, *digits: int) -> str:
    """Return floats with the given numbers of binary digits, whose sum is nearest to a value."""
    pieces = []
    for kept in digits:
        unit = Fraction(2) ** (math.frexp(value)[1] - kept)
        pieces.append(round(value / unit) * unit)
        value -= pieces[-1]
    return ", ".join(repr(float(piece)) for piece in pieces)


def _economized(terms: list[Fraction], low: float, high: float, error: float) -> list[Fraction]:
    """Shorten a polynomial, by taking away the Chebyshev polynomials that it can spare."""
    start, stop = (Fraction(end).limit_denominator(1000) for end in (low, high))
    slope, offset = 4 / (stop - start), -2 * (stop + start) / (stop - start)
    waves: list[list[Fraction | int]] = [[1], [offset / 2, slope / 2]]
    while len(waves) < len(terms):
        columns = zip([0, *waves[-1]], [*waves[-1], 0], [*waves[-2], 0, 0], strict=True)
        waves.append([slope * lower + offset * same - older for lower, same, older in columns])
    for wave in reversed(waves):
        height = terms[-1] / wave[-1]
        error -= abs(height)
        if error < 0:
            break
        terms = [term - height * own for term, own in zip(terms[:-1], wave[:-1], strict=True)]
    return terms


def _of_format(width: int) -> Iterator[str]:
    info, kind = np.finfo(np.dtype(f"f{width // 8}")), f"<f{width}>"
    fraction, bias = int(info.nmant), int(info.maxexp) - 1
    patterns = {
        "SIGN": 1 << width - 1,
        "LEAST_NORMAL": 1 << fraction,
        "ONE": bias << fraction,
        "INFINITE": 2 * bias + 1 << fraction,
        "NOT_A_NUMBER": (1 << width) - (1 << fraction - 1),  # the one that x86 makes
        "NEGLIGIBLE": bias - fraction // 2 - 2 << fraction,  # its square is lost beside one
    }
    for name, bits in patterns.items():
        yield f"const {name}{kind} = {bits:#x}{'u' if width == 32 else 'lu'};\n"
    for name, size in {"SIZE": width, "FRACTION": fraction, "BIAS": bias}.items():
        yield f"const {name}{kind} = {size};\n"
    yield f"const WHOLE{kind}: T = {2.0**fraction};\n"

    full = fraction + 1
    pairs = {
        "LN2": _LN2,
        "LOG2_E": 1 / _LN2,
        "LOG10_E": 1 / _LN10,
        "HALF_PI": _PI / 2,
        "THIRD": Fraction(1, 3),
    }
    for name, value in pairs.items():
        yield f"const {name}{kind} = Pair({_pieces(value, full, full)});\n"
    short = full - width // 4  # which leaves room to multiply by a whole number exactly
    yield f"const LN2_PIECES{kind} = vec2<T>({_pieces(_LN2, short, full)});\n"
    yield f"const HALF_PI_PIECES{kind} = vec3<T>({_pieces(_PI / 2, short, short, full)});\n"

    for name, (term, low, high, roundings) in _SERIES.items():
        taylor = list(map(term, range(_TAYLOR_TERMS)))
        *lower, highest = map(float, _economized(taylor, low, high, roundings / 2**full))
        steps = "".join(f"    total = fma(total, x, T({c!r}));\n" for c in reversed(lower))
        body = f"    var total = T({highest!r});\n{steps}    return total;\n"
        yield f"fn {name}_series{kind}(x: T) -> T {{\n{body}}}\n"


def definitions() -> list[str]:
    """Return them, in WGSL."""
    return [*_of_format(32), *_of_format(64)]
