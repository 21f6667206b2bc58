"""Each ufunc as a C++ expression, by the kinds of dtype that it serves.

``{0}`` and ``{1}`` are the arguments, with float16 already widened, and ``{T}`` is their type. The
result is cast to the dtype of the output. The functions are CUDA's, or in the ``.cuh`` files.
"""

import math
import sys
from collections.abc import Sequence

import numpy as np

from arrayproto.ir.ops import DType, is_numpys

# For each output if there are several.
_Expression = str | tuple[str, ...]

_MIXED = "m"  # the kind of int64 with uint64

_IN_CUDA = {
    **{name: name for name in "sqrt exp exp2 expm1 log log1p".split()},
    **{name: name for name in "sin cos tan sinh cosh tanh rint fabs signbit".split()},
    **{name: name for name in "floor ceil trunc isnan isinf isfinite".split()},
    **{f"arc{name}": f"a{name}" for name in "sin cos tan sinh cosh tanh".split()},
}
_COMPARISONS = {
    **{"less": "<", "less_equal": "<=", "equal": "=="},
    **{"greater": ">", "greater_equal": ">=", "not_equal": "!="},
}
_WIDE = "cast<Wide>({0})"
_TRUTH = "cast<bool>({0})", "cast<bool>({1})"

_ROWS: list[tuple[str, str, _Expression]] = [
    *((name, "f", function + "({0})") for name, function in _IN_CUDA.items()),
    *((name, "biufc", f"{{0}} {sign} {{1}}") for name, sign in _COMPARISONS.items()),
    *((name, _MIXED, f"compare({{0}}, {{1}}) {sign} 0") for name, sign in _COMPARISONS.items()),
    ("logical_and", "biufc", " & ".join(_TRUTH)),
    ("logical_or", "biufc", " | ".join(_TRUTH)),
    ("logical_xor", "biufc", " ^ ".join(_TRUTH)),
    ("logical_not", "biufc", "!cast<bool>({0})"),
    ("positive", "iufc", "{0}"),
    # Booleans and integers
    ("add maximum fmax", "b", "{0} | {1}"),
    ("multiply minimum fmin", "b", "{0} & {1}"),
    ("invert", "b", "!{0}"),
    ("absolute", "b", "{0}"),
    ("conjugate floor ceil trunc", "biu", "{0}"),
    ("isnan isinf", "biu", "false"),
    ("isfinite", "biu", "true"),
    ("bitwise_and", "biu", "{0} & {1}"),
    ("bitwise_or", "biu", "{0} | {1}"),
    ("bitwise_xor", "biu", "{0} ^ {1}"),
    ("invert", "iu", "~{0}"),
    ("add", "iu", "wrapping({0}) + wrapping({1})"),
    ("subtract", "iu", "wrapping({0}) - wrapping({1})"),
    ("multiply", "iu", "wrapping({0}) * wrapping({1})"),
    ("square", "iu", "wrapping({0}) * wrapping({0})"),
    ("negative", "iu", "0 - wrapping({0})"),
    ("absolute", "iu", "magnitude({0})"),
    ("sign", "iu", "({0} > 0) - ({0} < 0)"),
    ("reciprocal", "i", "1.0 / {0}"),
    ("reciprocal", "u", "{0} == 1"),
    ("maximum fmax", "iu", "{0} > {1} ? {0} : {1}"),
    ("minimum fmin", "iu", "{0} < {1} ? {0} : {1}"),
    ("floor_divide", "iu", "integer_quotient({0}, {1})"),
    ("remainder", "iu", "integer_rest({0}, {1})"),
    ("divmod", "iu", ("integer_quotient({0}, {1})", "integer_rest({0}, {1})")),
    ("fmod", "iu", "truncated_rest({0}, {1})"),
    ("power", "iu", "integer_power({0}, {1})"),
    ("left_shift", "iu", "can_shift({1}) ? wrapping({0}) << {1} : 0"),
    ("right_shift", "iu", "can_shift({1}) ? {0} >> {1} : -({0} < 0)"),
    ("gcd", "iu", "common_divisor(magnitude({0}), magnitude({1}))"),
    ("lcm", "iu", "common_multiple(magnitude({0}), magnitude({1}))"),
    ("bitwise_count", "iu", "__popcll(magnitude({0}))"),
    # Floats and complex numbers
    ("add", "fc", "{0} + {1}"),
    ("subtract", "fc", "{0} - {1}"),
    ("multiply", "fc", "{0} * {1}"),
    ("divide", "fc", "{0} / {1}"),
    ("square", "fc", "{0} * {0}"),
    ("negative", "fc", "-{0}"),
    ("conjugate", "f", "{0}"),
    ("absolute", "f", "fabs({0})"),
    ("sign", "f", "isnan({0}) ? {0} : ({0} > 0) - ({0} < 0)"),
    ("reciprocal", "f", "1 / {0}"),
    ("maximum", "f", "{0} > {1} || isnan({0}) ? {0} : {1}"),
    ("minimum", "f", "{0} < {1} || isnan({0}) ? {0} : {1}"),
    ("fmax", "f", "{0} > {1} || isnan({1}) ? {0} : {1}"),
    ("fmin", "f", "{0} < {1} || isnan({1}) ? {0} : {1}"),
    ("floor_divide", "f", "float_quotient({0}, {1})"),
    ("remainder", "f", "float_rest({0}, {1})"),
    ("divmod", "f", ("float_quotient({0}, {1})", "float_rest({0}, {1})")),
    ("fmod", "f", "fmod({0}, {1})"),
    ("power float_power", "f", "power({0}, {1})"),
    ("arctan2", "f", "atan2({0}, {1})"),
    ("log2", "f", "snapped<2>(log2({0}), {0})"),
    ("log10", "f", "snapped<10>(log10({0}), {0})"),
    ("cbrt", "f", "cube_root({0})"),
    ("hypot", "f", "hypotenuse({0}, {1})"),
    ("copysign", "f", "copysign({0}, {1})"),
    ("nextafter", "f", "nextafter({0}, {1})"),
    ("spacing", "f", "spacing({0})"),
    ("heaviside", "f", "isnan({0}) ? {0} : {0} == 0 ? {1} : {0} > 0"),
    ("logaddexp", "f", "log_add_exp({0}, {1})"),
    ("logaddexp2", "f", "log_add_exp2({0}, {1})"),
    ("deg2rad radians", "f", "{0} * ({T}(3.141592653589793) / 180)"),
    ("rad2deg degrees", "f", "{0} * (180 / {T}(3.141592653589793))"),
    ("modf", "f", ("fraction({0})", "trunc({0})")),
    ("frexp", "f", ("mantissa({0})", "exponent_of({0})")),
    ("ldexp", "f", "scaled({0}, {1})"),
    ("conjugate", "c", "conjugate({0})"),
    ("absolute", "c", "hypotenuse({0}.re, {0}.im)"),
    ("sign", "c", "direction({0})"),
    ("reciprocal", "c", "reciprocal({0})"),
    ("rint", "c", "Wide{{rint({0}.re), rint({0}.im)}}"),
    ("isnan", "c", "has_nan({0})"),
    ("isinf", "c", "isinf({0}.re) || isinf({0}.im)"),
    ("isfinite", "c", "isfinite({0}.re) && isfinite({0}.im)"),
    ("maximum", "c", "{0} >= {1} || has_nan({0}) ? {0} : {1}"),
    ("minimum", "c", "{0} <= {1} || has_nan({0}) ? {0} : {1}"),
    ("fmax", "c", "{0} >= {1} || has_nan({1}) ? {0} : {1}"),
    ("fmin", "c", "{0} <= {1} || has_nan({1}) ? {0} : {1}"),
    ("power float_power", "c", "complex_power({0}, {1})"),
    *((name, "c", f"complex_{name}({_WIDE})") for name in "exp log sqrt sinh cosh tanh".split()),
    *((f"log{base}", "c", f"complex_log({_WIDE}, {math.log(base)})") for base in (2, 10)),
    ("sin", "c", f"-times_i(complex_sinh(times_i({_WIDE})))"),
    ("cos", "c", f"complex_cosh(times_i({_WIDE}))"),
    ("tan", "c", f"-times_i(complex_tanh(times_i({_WIDE})))"),
    # SciPy
    ("special.erf", "f", "erf(double({0}))"),
    ("special.erfc", "f", "erfc(double({0}))"),
    ("special.ndtr", "f", "normcdf(double({0}))"),
    ("special.expit", "f", "1 / (1 + exp(-{0}))"),
    ("special.xlogy", "f", "{0} == 0 && !isnan({1}) ? 0 : {0} * log(double({1}))"),
]

_EXPRESSIONS = {
    (name, kind): text for names, kinds, text in _ROWS for name in names.split() for kind in kinds
}
_NOT_BY_WIDENING = np.nextafter, np.spacing

POWER_OF_SCALAR = "power_of_scalar({0}, {1})"


def expression(ufunc: np.ufunc, inputs: Sequence[DType], output: int = 0) -> str | None:
    """Return the expression for one output of a ufunc's loop, or None if there is none."""
    name, kinds = ufunc.__name__, {dtype.kind for dtype in inputs}
    if getattr(sys.modules.get("scipy.special"), name, None) is ufunc:
        name = f"special.{name}"
    elif not is_numpys(ufunc) or (ufunc in _NOT_BY_WIDENING and inputs[0] == np.half):
        return None
    text = _EXPRESSIONS.get((name, _MIXED if kinds == {"i", "u"} else inputs[0].kind))
    return text[output] if isinstance(text, tuple) else text


def type_name(dtype: DType) -> str:
    """Return the C++ type for a dtype."""
    if dtype.kind in "iu":
        return f"{dtype.kind}{8 * dtype.itemsize}"
    names = {"?": "bool", "e": "half", "f": "float", "d": "double"}
    return f"Complex<{names[dtype.char.lower()]}>" if dtype.kind == "c" else names[dtype.char]


def held_type_name(dtype: DType) -> str:
    """Return the C++ type in memory, where NumPy takes any byte but zero for true."""
    return "u8" if dtype.kind == "b" else type_name(dtype)


def literal(value: object, dtype: DType) -> str:
    """Return a C++ expression for a number, exact for infinities and NaN too."""
    if dtype.kind == "c":
        return f"cast<{type_name(dtype)}>({literal(value, np.dtype(float))})"
    bits = np.array(value, dtype).view(f"u{dtype.itemsize}")
    return f"bit_cast<{type_name(dtype)}>(u{8 * dtype.itemsize}({int(bits):#x}ull))"
