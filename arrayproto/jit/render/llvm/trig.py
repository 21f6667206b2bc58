"""Sine and cosine in float64, which NumPy computes one element at a time."""

import math

from arrayproto.jit.ir.ops import DOUBLE, INT64
from arrayproto.jit.render.llvm.vectors import Vector, Vectors

# Pi / 2 to 160 bits, as a sum. Fused multiply-adds subtract multiples of it without cancellation.
_HALF_PI = (1.5707963267948966, 6.123233995736766e-17, -1.4973849048591698e-33)
_LARGEST_REDUCED = 2.0**26
# Adding this rounds to an integer and leaves that integer in the low bits.
_ROUNDER = 1.5 * 2.0**52
_SIGN_BIT = -(2**63)

# Taylor series after their first term, highest power first. On a quarter turn around zero, what
# they leave out is under a fiftieth of an ulp.
_SINE = [(-1) ** k / math.factorial(2 * k + 1) for k in range(8, 0, -1)]
_COSINE = [(-1) ** k / math.factorial(2 * k) for k in range(8, 0, -1)]


def sine(v: Vectors, x: Vector) -> Vector:
    """Return sin(x)."""
    sign = v.binary("and", v.convert("bitcast", x, INT64), _SIGN_BIT)
    return _with_libm_for_large(v, "sin", x, _flip(v, _shifted_sine(v, x, 0), sign))


def cosine(v: Vectors, x: Vector) -> Vector:
    """Return cos(x)."""
    return _with_libm_for_large(v, "cos", x, _shifted_sine(v, x, 1))


def _is_large(v: Vectors, x: Vector) -> Vector:
    return v.compare("gt", v.call("fabs", x), _LARGEST_REDUCED)


def _flip(v: Vectors, x: Vector, sign: Vector) -> Vector:
    return v.convert("bitcast", v.binary("xor", v.convert("bitcast", x, INT64), sign), DOUBLE)


def _polynomial(v: Vectors, x: Vector, coefficients: list[float]) -> Vector:
    total = v.constant(coefficients[0], DOUBLE)
    for coefficient in coefficients[1:]:
        total = v.call("fma", total, x, coefficient)
    return total


def _shifted_sine(v: Vectors, x: Vector, quarter_turns: int) -> Vector:
    """Return the sine of ``abs(x)`` plus some quarter turns, where `x` is not large."""
    angle = v.select(_is_large(v, x), v.constant(0, DOUBLE), v.call("fabs", x))
    rounded = v.call("fma", angle, 2 / math.pi, _ROUNDER)
    turns = v.binary("fsub", rounded, _ROUNDER)
    for part in _HALF_PI:
        angle = v.call("fma", turns, -part, angle)
    square = v.binary("fmul", angle, angle)
    odd = v.call("fma", v.binary("fmul", angle, square), _polynomial(v, square, _SINE), angle)
    even = _polynomial(v, square, [*_COSINE, 1.0])
    quadrant = v.binary("add", v.convert("bitcast", rounded, INT64), quarter_turns)
    magnitude = v.select(v.compare("eq", v.binary("and", quadrant, 1), 0), odd, even)
    return _flip(v, magnitude, v.binary("and", v.binary("shl", quadrant, 62), _SIGN_BIT))


def _with_libm_for_large(v: Vectors, name: str, x: Vector, usual: Vector) -> Vector:
    builder, large, result = v.builder, _is_large(v, x), v.variable(usual)
    with builder.when(v.any(large), rarely=True):
        angles = v.variable(x)
        with builder.loop(0, v.width) as lane:
            address = builder.offset(angles.name, lane.counter, DOUBLE.itemsize)
            angle = builder.value(f"load double, ptr {address}")
            exact = builder.intrinsic("double", f"{name}.f64", ("double", angle))
            builder.do(f"store double {exact}, ptr {address}")
        v.put(result, v.select(large, v.get(angles), usual))
    return v.get(result)
