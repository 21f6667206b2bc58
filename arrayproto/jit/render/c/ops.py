"""The ufuncs that `gpu.ops` lacks, as C expressions, by the kinds of dtype that they serve.

``{0}`` and ``{1}`` are the arguments, with float16 already widened, and ``T`` is their real type.
The result is cast to the dtype of the output. The functions are C's, or in the ``.h`` files.
"""

from arrayproto.jit.render.gpu.ops import COMPARISONS, Expressions, TableRow

_IN_C = {
    **{name: name for name in "sqrt exp exp2 expm1 log log1p".split()},
    **{name: name for name in "sin cos tan sinh cosh tanh rint fabs signbit".split()},
    **{name: name for name in "floor ceil trunc isnan isinf isfinite".split()},
    **{f"arc{name}": f"a{name}" for name in "sin cos tan sinh cosh tanh".split()},
}
_LOGIC = {"logical_and": "&", "logical_or": "|", "logical_xor": "^"}
_OF_COMPLEX = {
    1: "negative conjugate reciprocal sign",
    2: "add subtract multiply divide power equal less less_equal",
}
_IN_DOUBLES = "exp log sqrt sin cos tan sinh cosh tanh"

_ROWS: list[TableRow] = [
    *((name, "f", function + "({0})") for name, function in _IN_C.items()),
    *((name, "biuf", f"{{0}} {sign} {{1}}") for name, sign in COMPARISONS.items()),
    *((name, "biuf", f"({{0}} != 0) {sign} ({{1}} != 0)") for name, sign in _LOGIC.items()),
    ("logical_not", "biuf", "{0} == 0"),
    # Booleans and integers
    ("bitwise_xor", "biu", "{0} ^ {1}"),
    ("add", "iu", "wrapping({0}) + wrapping({1})"),
    ("subtract", "iu", "wrapping({0}) - wrapping({1})"),
    ("multiply", "iu", "wrapping({0}) * wrapping({1})"),
    ("square", "iu", "wrapping({0}) * wrapping({0})"),
    ("negative", "iu", "0 - wrapping({0})"),
    ("sign", "iu", "({0} > 0) - ({0} < 0)"),
    ("maximum fmax", "iu", "{0} > {1} ? {0} : {1}"),
    ("minimum fmin", "iu", "{0} < {1} ? {0} : {1}"),
    ("left_shift", "iu", "can_shift({1}) ? wrapping({0}) << {1} : 0"),
    ("right_shift", "iu", "can_shift({1}) ? {0} >> {1} : -({0} < 0)"),
    ("gcd", "iu", "common_divisor(magnitude({0}), magnitude({1}))"),
    ("lcm", "iu", "common_multiple(magnitude({0}), magnitude({1}))"),
    ("bitwise_count", "iu", "set_bits(magnitude({0}))"),
    # Floats
    ("add", "f", "{0} + {1}"),
    ("subtract", "f", "{0} - {1}"),
    ("multiply", "f", "{0} * {1}"),
    ("divide", "f", "{0} / {1}"),
    ("square", "f", "{0} * {0}"),
    ("negative", "f", "-{0}"),
    ("absolute", "f", "fabs({0})"),
    ("sign", "f", "isnan({0}) ? {0} : ({0} > 0) - ({0} < 0)"),
    ("reciprocal", "f", "1 / {0}"),
    ("maximum", "f", "{0} > {1} || isnan({0}) ? {0} : {1}"),
    ("minimum", "f", "{0} < {1} || isnan({0}) ? {0} : {1}"),
    ("fmax", "f", "{0} > {1} || isnan({1}) ? {0} : {1}"),
    ("fmin", "f", "{0} < {1} || isnan({1}) ? {0} : {1}"),
    ("floor_divide", "f", "float_quotient({0}, {1})"),
    ("remainder", "f", "float_rest({0}, {1})"),
    ("fmod", "f", "fmod({0}, {1})"),
    ("power float_power", "f", "power({0}, {1})"),
    ("arctan2", "f", "atan2({0}, {1})"),
    ("log2", "f", "snapped(log2({0}), {0}, 2)"),
    ("log10", "f", "snapped(log10({0}), {0}, 10)"),
    ("cbrt", "f", "cube_root({0})"),
    ("hypot", "f", "hypotenuse({0}, {1})"),
    ("copysign", "f", "copysign({0}, {1})"),
    ("nextafter", "f", "nextafter({0}, {1})"),
    ("spacing", "f", "spacing({0})"),
    ("heaviside", "f", "isnan({0}) ? {0} : {0} == 0 ? {1} : {0} > 0"),
    ("logaddexp", "f", "log_add_exp({0}, {1})"),
    ("logaddexp2", "f", "log_add_exp2({0}, {1})"),
    ("deg2rad radians", "f", "{0} * ((T)3.141592653589793 / 180)"),
    ("rad2deg degrees", "f", "{0} * (180 / (T)3.141592653589793)"),
    ("modf", "f", ("fraction({0})", "trunc({0})")),
    ("frexp", "f", ("mantissa({0})", "exponent_of({0})")),
    ("ldexp", "f", "scaled({0}, {1})"),
    # Complex numbers
    *((name, "c", f"complex_{name}({{0}})") for name in _OF_COMPLEX[1].split()),
    *((name, "c", f"complex_{name}({{0}}, {{1}})") for name in _OF_COMPLEX[2].split()),
    *((name, "c", f"from_wide(wide_{name}(to_wide({{0}})))") for name in _IN_DOUBLES.split()),
    *((name, "c", f"is_nonzero({{0}}) {sign} is_nonzero({{1}})") for name, sign in _LOGIC.items()),
    ("logical_not", "c", "!is_nonzero({0})"),
    ("float_power", "c", "complex_power({0}, {1})"),
    ("absolute", "c", "hypotenuse({0}.re, {0}.im)"),
    ("rint", "c", "complex_of(rint({0}.re), rint({0}.im))"),
    ("isnan", "c", "has_nan({0})"),
    ("isinf", "c", "has_infinity({0})"),
    ("isfinite", "c", "isfinite({0}.re) && isfinite({0}.im)"),
    ("maximum", "c", "complex_less_equal({1}, {0}) || has_nan({0}) ? {0} : {1}"),
    ("minimum", "c", "complex_less_equal({0}, {1}) || has_nan({0}) ? {0} : {1}"),
    ("fmax", "c", "complex_less_equal({1}, {0}) || has_nan({1}) ? {0} : {1}"),
    ("fmin", "c", "complex_less_equal({0}, {1}) || has_nan({1}) ? {0} : {1}"),
    ("log2", "c", "from_wide(wide_log_to(to_wide({0}), 1.4426950408889634))"),
    ("log10", "c", "from_wide(wide_log_to(to_wide({0}), 0.4342944819032518))"),
    # SciPy
    ("special.erf", "f", "erf((double){0})"),
    ("special.erfc", "f", "erfc((double){0})"),
    ("special.ndtr", "f", "normal_cdf({0})"),
    ("special.expit", "f", "1 / (1 + exp(-{0}))"),
    ("special.xlogy", "f", "{0} == 0 && !isnan({1}) ? 0 : {0} * log((double){1})"),
]

expression = Expressions(_ROWS)
