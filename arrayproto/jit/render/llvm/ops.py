"""The ufuncs that are compiled inline. Every other one calls NumPy's own loop on a tile."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from arrayproto.jit.ir.conventions import Tie, tie_of
from arrayproto.jit.ir.ops import BITCAST, BOOL, CAST, DOUBLE, HALF, SINGLE, WHERE, DType, Op
from arrayproto.jit.render.cpu.language import by_kind
from arrayproto.jit.render.llvm import trig
from arrayproto.jit.render.llvm.casts import cast
from arrayproto.jit.render.llvm.vectors import Vector, Vectors, integer_like

Template = Callable[..., Vector]


def _instruction(name: str) -> Template:
    return lambda v, x, y: v.binary(name, x, y)


def _intrinsic(name: str) -> Template:
    return lambda v, *args: v.call(name, *args)


def _comparison(relation: str) -> dict[str, Template]:
    return {"biuf": lambda v, x, y: v.compare(relation, x, y)}


def _logical(name: str) -> dict[str, Template]:
    return {"biufc": lambda v, x, y: v.binary(name, cast(v, x, BOOL), cast(v, y, BOOL))}


def _extremum(relation: str, intrinsic: str, ignores_nan: bool) -> dict[str, Template]:
    def of_floats(v: Vectors, x: Vector, y: Vector, tie: Tie) -> Vector:
        if tie is Tie.BY_SIGN:
            return v.call(intrinsic, x, y)
        wins = v.compare(relation.replace("t", "e") if tie is Tie.FIRST else relation, x, y)
        first = v.binary("or", wins, v.is_nan(y if ignores_nan else x))
        return v.select(first, x, y)

    return {"f": of_floats, "biu": lambda v, x, y: v.select(v.compare(relation, x, y), x, y)}


def _scaling(numerator: float, denominator: float) -> dict[str, Template]:
    def scale(v: Vectors, x: Vector) -> Vector:
        return v.binary("fmul", x, x.dtype.type(numerator) / x.dtype.type(denominator))

    return {"f": scale}


def _shift(name: str) -> Template:
    def shift(v: Vectors, x: Vector, count: Vector) -> Vector:
        bits = 8 * x.dtype.itemsize
        in_range = v.compare("lt", Vector(count.name, np.dtype(f"u{x.dtype.itemsize}")), bits)
        shifted = v.binary(name, x, v.select(in_range, count, bits - 1))
        return shifted if name == "ashr" else v.select(in_range, shifted, 0)

    return shift


def _sign(v: Vectors, x: Vector) -> Vector:
    # Given a constant zero here, LLVM would divide by it ahead of a division by the sign.
    zero = v.binary("fadd", x, v.constant(0, x.dtype)) if x.dtype.kind == "f" else x
    rest = v.select(v.compare("lt", x, 0), v.constant(-1, x.dtype), zero)
    return v.select(v.compare("gt", x, 0), v.constant(1, x.dtype), rest)


def _same(v: Vectors, x: Vector) -> Vector:
    return x


def _negate_integer(v: Vectors, x: Vector) -> Vector:
    return v.binary("sub", v.constant(0, x.dtype), x)


# For each ufunc, a template for each group of dtype kinds.
_INLINE: dict[np.ufunc, dict[str, Template]] = {
    np.add: {"fc": _instruction("fadd"), "iu": _instruction("add"), "b": _instruction("or")},
    np.subtract: {"fc": _instruction("fsub"), "iu": _instruction("sub")},
    np.multiply: {"f": _instruction("fmul"), "iu": _instruction("mul"), "b": _instruction("and")},
    np.divide: {"f": _instruction("fdiv")},
    np.square: {"f": lambda v, x: v.binary("fmul", x, x), "iu": lambda v, x: v.binary("mul", x, x)},
    np.reciprocal: {"f": lambda v, x: v.binary("fdiv", v.constant(1, x.dtype), x)},
    np.sqrt: {"f": _intrinsic("sqrt")},
    np.negative: {"fc": Vectors.negate, "iu": _negate_integer},
    np.positive: {"iufc": _same},
    np.conjugate: {"iuf": _same},
    np.absolute: {
        "f": _intrinsic("fabs"),
        "i": lambda v, x: v.call("smax", x, _negate_integer(v, x)),
        "bu": _same,
    },
    np.fabs: {"f": _intrinsic("fabs")},
    np.sign: {"if": _sign},
    np.signbit: {
        "f": lambda v, x: v.compare("lt", v.convert("bitcast", x, integer_like(x.dtype)), 0)
    },
    np.copysign: {"f": _intrinsic("copysign")},
    np.floor: {"f": _intrinsic("floor"), "biu": _same},
    np.ceil: {"f": _intrinsic("ceil"), "biu": _same},
    np.trunc: {"f": _intrinsic("trunc"), "biu": _same},
    np.rint: {"f": _intrinsic("rint")},
    np.deg2rad: _scaling(math.pi, 180),
    np.radians: _scaling(math.pi, 180),
    np.rad2deg: _scaling(180, math.pi),
    np.degrees: _scaling(180, math.pi),
    np.minimum: _extremum("lt", "minimum", ignores_nan=False),
    np.maximum: _extremum("gt", "maximum", ignores_nan=False),
    np.fmin: _extremum("lt", "minnum", ignores_nan=True),
    np.fmax: _extremum("gt", "maxnum", ignores_nan=True),
    np.equal: _comparison("eq"),
    np.not_equal: _comparison("ne"),
    np.less: _comparison("lt"),
    np.less_equal: _comparison("le"),
    np.greater: _comparison("gt"),
    np.greater_equal: _comparison("ge"),
    np.isnan: {"biuf": Vectors.is_nan},
    np.isinf: {"f": lambda v, x: v.compare("eq", v.call("fabs", x), math.inf)},
    np.isfinite: {"f": lambda v, x: v.compare("lt", v.call("fabs", x), math.inf)},
    np.logical_and: _logical("and"),
    np.logical_or: _logical("or"),
    np.logical_xor: _logical("xor"),
    np.logical_not: {"biufc": lambda v, x: v.binary("xor", cast(v, x, BOOL), 1)},
    np.bitwise_and: {"biu": _instruction("and")},
    np.bitwise_or: {"biu": _instruction("or")},
    np.bitwise_xor: {"biu": _instruction("xor")},
    np.invert: {"biu": lambda v, x: v.binary("xor", x, -1)},
    np.left_shift: {"iu": _shift("shl")},
    np.right_shift: {"i": _shift("ashr"), "u": _shift("lshr")},
}

_TEMPLATES = by_kind(_INLINE)
_EXTREMA = np.minimum, np.maximum, np.fmin, np.fmax

# Ours beat NumPy's loops, on a processor with fused multiply-add.
OWN_LOOPS: dict[tuple[Op, DType], Template] = {
    (np.sin, DOUBLE): trig.sine,
    (np.cos, DOUBLE): trig.cosine,
}


def is_inline(ufunc: np.ufunc, inputs: Sequence[DType], has_fma: bool) -> bool:
    """Tell whether `apply` has a ufunc for the given dtypes."""
    dtype = inputs[0]
    is_listed = (ufunc, dtype.kind) in _TEMPLATES or (has_fma and (ufunc, dtype) in OWN_LOOPS)
    return is_listed and all(other == dtype for other in inputs)


def apply(v: Vectors, op: Op, args: Sequence[Vector], dtype: DType) -> Vector:
    """Emit an elementwise operation whose result has `dtype`."""
    if op is CAST:
        return cast(v, args[0], dtype)
    if op is BITCAST:
        return v.convert("bitcast", args[0], dtype)
    if op is WHERE:
        return v.select(*args)
    given = args[0].dtype
    template = _TEMPLATES.get((op, given.kind)) or OWN_LOOPS[op, given]
    if op in _EXTREMA and given.kind == "f":
        template = partial(template, tie=tie_of(op, given))
    if given == HALF:
        return cast(v, template(v, *(cast(v, x, SINGLE) for x in args)), dtype)
    return template(v, *args)
