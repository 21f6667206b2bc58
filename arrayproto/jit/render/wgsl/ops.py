"""The ufuncs that `gpu.ops` lacks, as WGSL expressions, by the kinds of dtype that they serve.

``{0}`` and ``{1}`` are the arguments and ``{size}`` is their bits. Floats are held as their bits,
with float16 already widened, and a complex number is a vector of two. An integer result is cast to
the dtype of the output. The functions are in the ``.wgsl`` files.
"""

import math

from arrayproto.jit.render.gpu.ops import COMPARISONS, Expressions, TableRow

_LOGIC = {"logical_and": "&", "logical_or": "|", "logical_xor": "!="}
_TRUTH = {"b": "{n}", "iu": "({n} != 0)", "f": "!is_zero({n})", "c": "!is_zero({n}.x | {n}.y)"}
_OF_ONE_FLOAT = {
    **{"negative": "negative", "absolute fabs": "absolute", "sign": "sign_of"},
    **{"signbit": "has_sign", "isnan": "is_nan", "isinf": "is_infinite", "isfinite": "is_finite"},
    **{"floor": "rounded_down", "ceil": "rounded_up", "trunc": "truncated"},
    **{"rint": "rounded_to_even", "spacing": "spacing", "sqrt": "square_root", "cbrt": "cube_root"},
    **{"exp": "exponential", "exp2": "exponential2", "expm1": "exponential_less_one"},
    **{"log": "logarithm", "log1p": "log_of_one_plus"},
    **{"sin": "sine", "cos": "cosine", "tan": "tangent"},
    **{"arcsin": "arc_sine", "arccos": "arc_cosine", "arctan": "arc_tangent"},
    **{"sinh": "hyperbolic_sine", "cosh": "hyperbolic_cosine", "tanh": "hyperbolic_tangent"},
    **{"arcsinh": "area_sine", "arccosh": "area_cosine", "arctanh": "area_tangent"},
}
_OF_TWO_FLOATS = {
    **{name: name for name in "add subtract multiply divide heaviside".split()},
    **{"less": "is_less", "less_equal": "is_at_most", "equal": "is_equal"},
    **{"not_equal": "!is_equal", "copysign": "with_sign", "nextafter": "next_after"},
    **{"floor_divide": "float_quotient", "remainder": "float_rest", "fmod": "truncated_float_rest"},
    **{"power float_power": "raised", "arctan2": "arc_tangent2", "hypot": "hypotenuse"},
    **{"logaddexp": "log_add_exp", "logaddexp2": "log_add_exp2"},
}
_OF_TWO_COMPLEX = "multiply", "divide", "equal", "less", "less_equal"

_ROWS: list[TableRow] = [
    *((name, "iu", f"{{0}} {sign} {{1}}") for name, sign in COMPARISONS.items()),
    *((name, "b", f"u32({{0}}) {sign} u32({{1}})") for name, sign in COMPARISONS.items()),
    *(
        (name, kinds, f"{truth.format(n='{0}')} {sign} {truth.format(n='{1}')}")
        for name, sign in _LOGIC.items()
        for kinds, truth in _TRUTH.items()
    ),
    *(("logical_not", kinds, f"!{truth.format(n='{0}')}") for kinds, truth in _TRUTH.items()),
    # Booleans and integers
    ("bitwise_xor", "b", "{0} != {1}"),
    ("bitwise_xor", "iu", "{0} ^ {1}"),
    ("add", "iu", "{0} + {1}"),
    ("subtract", "iu", "{0} - {1}"),
    ("multiply", "iu", "{0} * {1}"),
    ("square", "iu", "{0} * {0}"),
    ("negative", "iu", "0 - {0}"),
    ("sign", "iu", "T({0} > 0) - T({0} < 0)"),
    ("maximum fmax", "iu", "max({0}, {1})"),
    ("minimum fmin", "iu", "min({0}, {1})"),
    ("left_shift", "iu", "shifted_left({0}, {1}, {size}u)"),
    ("right_shift", "iu", "shifted_right({0}, {1}, {size}u)"),
    ("gcd", "iu", "common_divisor({0}, {1})"),
    ("lcm", "iu", "common_multiple({0}, {1})"),
    ("bitwise_count", "iu", "set_bits<B>(magnitude({0}))"),
    # Floats
    *((names, "f", function + "({0})") for names, function in _OF_ONE_FLOAT.items()),
    *((names, "f", function + "({0}, {1})") for names, function in _OF_TWO_FLOATS.items()),
    ("greater", "f", "is_less({1}, {0})"),
    ("greater_equal", "f", "is_at_most({1}, {0})"),
    ("square", "f", "multiply({0}, {0})"),
    ("reciprocal", "f", "divide(ONE, {0})"),
    ("maximum", "f", "select({1}, {0}, is_less({1}, {0}) | is_nan({0}))"),
    ("minimum", "f", "select({1}, {0}, is_less({0}, {1}) | is_nan({0}))"),
    ("fmax", "f", "select({1}, {0}, is_less({1}, {0}) | is_nan({1}))"),
    ("fmin", "f", "select({1}, {0}, is_less({0}, {1}) | is_nan({1}))"),
    ("log2", "f", "logarithm_times({0}, LOG2_E)"),
    ("log10", "f", "logarithm_times({0}, LOG10_E)"),
    ("deg2rad radians", "f", f"multiply({{0}}, bits(T({math.pi}) / 180))"),
    ("rad2deg degrees", "f", f"multiply({{0}}, bits(180 / T({math.pi})))"),
    ("modf", "f", ("fractional({0})", "truncated({0})")),
    ("frexp", "f", ("mantissa_of({0})", "exponent_of({0})")),
    ("ldexp", "f", "scaled({0}, i32(clamp({1}, -9999, 9999)))"),
    # Complex numbers
    *((name, "c", f"complex_{name}({{0}}, {{1}})") for name in _OF_TWO_COMPLEX),
    ("maximum", "c", "select({1}, {0}, complex_less_equal({1}, {0}) | has_nan({0}.x, {0}.y))"),
    ("minimum", "c", "select({1}, {0}, complex_less_equal({0}, {1}) | has_nan({0}.x, {0}.y))"),
    ("add", "c", "vec2(add({0}.x, {1}.x), add({0}.y, {1}.y))"),
    ("subtract", "c", "vec2(subtract({0}.x, {1}.x), subtract({0}.y, {1}.y))"),
    ("negative", "c", "vec2(negative({0}.x), negative({0}.y))"),
    ("conjugate", "c", "vec2({0}.x, negative({0}.y))"),
    ("absolute", "c", "hypotenuse({0}.x, {0}.y)"),
    ("isnan", "c", "has_nan({0}.x, {0}.y)"),
    ("isinf", "c", "is_infinite({0}.x) | is_infinite({0}.y)"),
    ("isfinite", "c", "is_finite({0}.x) & is_finite({0}.y)"),
    # SciPy
    ("special.expit", "f", "divide(ONE, add(ONE, exponential(negative({0}))))"),
]

expression = Expressions(_ROWS)

# Those that have a loop, and the most times that any of them goes round it.
LOOPING = "integer_power", "common_divisor", "common_multiple", "float_rest", "float_quotient"
LONGEST_LOOP = 200
