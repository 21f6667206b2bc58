"""The ufuncs that are compiled inline. Every other one calls NumPy's own loop on a tile.

In a template, `x` and `y` are registers and `t` is their shape. `_fields` has the other names.
"""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np

from arrayproto.jit.ir.ops import BITCAST, BOOL, CAST, WHERE, DType, Op
from arrayproto.jit.render.cpu.language import by_kind
from arrayproto.jit.render.wasm.casts import as_booleans, as_masks, bitcast, cast
from arrayproto.jit.render.wasm.vectors import (
    ZERO,
    Vector,
    Vectors,
    constant,
    extended,
    lane_bytes,
    shape,
)

_Templates = dict[str, str]  # by groups of dtype kinds

_X, _Y = "{x}", "{y}"
_AND, _OR, _XOR = (f"(v128.{name} {_X} {_Y})" for name in ("and", "or", "xor"))
_NOT = "(v128.not {x})"


def _unary(name: str, x: str = _X) -> str:
    return f"({{t}}.{name} {x})"


def _binary(name: str, x: str = _X, y: str = _Y) -> str:
    return f"({{t}}.{name} {x} {y})"


def _select(mask: str, x: str, y: str) -> str:
    return f"(v128.bitselect {x} {y} {mask})"


def _comparison(relation: str, x: str = _X, y: str = _Y) -> _Templates:
    """Return an ordering. NaNs are masked out first, since the processor would signal for them."""
    ordered = f"(v128.and {_binary('eq', x, x)} {_binary('eq', y, y)})"
    of_floats = _binary(relation, *(f"(v128.and {z} {ordered})" for z in (x, y)))
    return {
        "f": of_floats if relation in ("lt", "gt") else f"(v128.and {of_floats} {ordered})",
        "i": _binary(f"{relation}_s", x, y),
        "bu": _binary(f"{relation}_s", *(f"(v128.xor {z} {{sign}})" for z in (x, y))),
    }


def _extremum(relation: str, kept_if_nan: str) -> _Templates:
    first = _comparison(relation)
    first["f"] = f"(v128.or {first['f']} {_binary('ne', kept_if_nan, kept_if_nan)})"
    return {kinds: _select(mask, _X, _Y) for kinds, mask in first.items()}


def _signum(kinds: str, rest: str) -> str:
    above, below = (_comparison(relation, _X, ZERO)[kinds] for relation in ("gt", "lt"))
    return _select(above, "{one}", _select(below, _unary("neg", "{one}"), rest))


def _shift(name: str, otherwise: str = ZERO) -> str:
    shifted = _binary(name, _X, "(i32x4.extract_lane 0 {y})")
    return _select(_comparison("lt", _Y, "{bits}")["bu"], shifted, otherwise)


_ARITHMETIC: dict[np.ufunc, _Templates] = {
    np.add: {"iuf": _binary("add"), "b": _OR},
    np.subtract: {"iuf": _binary("sub")},
    np.multiply: {"iuf": _binary("mul"), "b": _AND},
    np.divide: {"f": _binary("div")},
    np.square: {"iuf": _binary("mul", _X, _X)},
    np.reciprocal: {"f": _binary("div", "{one}", _X)},
    np.sqrt: {"f": _unary("sqrt")},
    np.negative: {"iuf": _unary("neg")},
    np.positive: {"iuf": _X},
    np.conjugate: {"iuf": _X},
    np.absolute: {"if": _unary("abs"), "bu": _X},
    np.fabs: {"f": _unary("abs")},
    np.sign: {"i": _signum("i", ZERO), "f": _signum("f", _binary("add", _X, ZERO))},
    np.copysign: {"f": _select("{sign}", _Y, _X)},
    np.floor: {"f": _unary("floor"), "biu": _X},
    np.ceil: {"f": _unary("ceil"), "biu": _X},
    np.trunc: {"f": _unary("trunc"), "biu": _X},
    np.rint: {"f": _unary("nearest")},
    np.minimum: _extremum("lt", _X),
    np.maximum: _extremum("gt", _X),
    np.fmin: _extremum("lt", _Y),
    np.fmax: _extremum("gt", _Y),
    np.bitwise_and: {"biu": _AND},
    np.bitwise_or: {"biu": _OR},
    np.bitwise_xor: {"biu": _XOR},
    np.invert: {"biu": _NOT},
}

# These give masks in their operands' lanes.
_PREDICATES: dict[np.ufunc, _Templates] = {
    np.equal: {"biuf": _binary("eq")},
    np.not_equal: {"biuf": _binary("ne")},
    np.less: _comparison("lt"),
    np.less_equal: _comparison("le"),
    np.greater: _comparison("gt"),
    np.greater_equal: _comparison("ge"),
    np.isnan: {"biuf": _binary("ne", _X, _X)},
    np.isinf: {"f": _binary("eq", _unary("abs"), "{infinity}")},
    np.isfinite: {"f": "({i}.lt_s ({t}.abs {x}) {infinity})"},
    np.signbit: {"f": f"({{i}}.lt_s {_X} {ZERO})"},
}

# These take their operands as booleans.
_LOGICAL: dict[Op, str] = {
    np.logical_and: _AND,
    np.logical_or: _OR,
    np.logical_xor: _XOR,
    np.logical_not: _NOT,
}

# WebAssembly shifts all lanes by one count.
_SHIFTS: dict[np.ufunc, _Templates] = {
    np.left_shift: {"iu": _shift("shl")},
    np.right_shift: {"u": _shift("shr_u"), "i": _shift("shr_s", _binary("lt_s", _X, ZERO))},
}

_TEMPLATES = by_kind(_ARITHMETIC | _PREDICATES | _SHIFTS)


@cache
def _fields(dtype: DType) -> dict[str, str]:
    lane = np.dtype(f"i{lane_bytes(dtype)}")
    return {
        "t": shape(dtype),
        "i": shape(lane),
        "one": constant(1, dtype),
        "sign": constant(np.iinfo(lane).min, lane),
        "bits": constant(8 * dtype.itemsize, lane),
        "infinity": constant(math.inf, np.dtype(f"f{lane.itemsize}")),
    }


def is_inline(op: np.ufunc, inputs: Sequence[DType], last_varies: bool) -> bool:
    """Tell whether `apply` has a ufunc, given whether its last operand differs by lane."""
    if op in _LOGICAL:
        return True
    is_listed = (op, inputs[0].kind) in _TEMPLATES and all(x == inputs[0] for x in inputs)
    return is_listed and not (op in _SHIFTS and last_varies)


def formula(v: Vectors, text: str, *args: Vector) -> Vector:
    """Emit a template for each register of one or two vectors."""
    dtype = args[0].dtype
    operands = zip(args[0].registers, args[-1].registers, strict=True)
    return v.vector((text.format(x=x, y=y, **_fields(dtype)) for x, y in operands), dtype)


def apply(v: Vectors, op: Op, args: Sequence[Vector], dtype: DType) -> Vector:
    """Emit an elementwise operation whose result has `dtype`."""
    if op is CAST:
        return cast(v, args[0], dtype)
    if op is BITCAST:
        return bitcast(v, args[0], dtype)
    if op is WHERE:
        masks = as_masks(v, cast(v, args[0], BOOL), dtype)
        return v.vector(map(_select, masks.registers, args[1].registers, args[2].registers), dtype)
    if op in _LOGICAL:
        return formula(v, _LOGICAL[op], *(cast(v, x, BOOL) for x in args))
    result = formula(v, extended(_TEMPLATES[op, args[0].dtype.kind], dtype), *args)
    return as_booleans(v, result) if op in _PREDICATES else result
