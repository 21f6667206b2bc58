"""Elementwise operations on arrays. They fuse into a kernel, which runs when it is needed."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from arrayproto.common.errors import UnsupportedError
from arrayproto.frontend.loops.compiler import kernels
from arrayproto.frontend.loops.compiler import values as v
from arrayproto.frontend.loops.compiler.conversions import checked, converted
from arrayproto.frontend.loops.compiler.kernels import Expression
from arrayproto.frontend.loops.compiler.numpy_scalars import resolved
from arrayproto.frontend.loops.compiler.routines import (
    Routine,
    Trait,
    is_inline,
    numpys_loop,
    own_loop,
)
from arrayproto.frontend.loops.compiler.values import Array, Lazy, Number, Operand, Step, View
from arrayproto.frontend.loops.compiler.writer import Writer
from arrayproto.frontend.loops.types import MOST_AXES, ArrayType
from arrayproto.jit.ir.ops import CAST, DType, traits
from arrayproto.jit.render.cpu.language import Integer

READ_ONLY, WRAPPER_FLAGS = 4, 3

_UNSET = "poison"
_STRIDED_COST = 4  # Each such element may take a cache line of its own.


def ndim_of(x: Operand) -> int:
    """Return the number of axes, which is zero for a number."""
    return 0 if isinstance(x, Number) else x.ndim


def steps_of(views: Sequence[View], ndim: int) -> tuple[Step, ...]:
    """Guess the steps of a new array with the broadcast shape and the layout of some others."""
    columns = [[x.steps[axis] for x in views if x.ndim >= -axis] for axis in range(-ndim, 0)]
    moving = [axis for axis, steps in enumerate(columns) if set(steps) - {Step.SAME}]
    agreed = [axis for axis in moving if Step.OTHER not in columns[axis]]
    has_vote = any(sum(step is not Step.SAME for step in x.steps) > 1 for x in views)
    inner = (agreed if agreed and has_vote else moving or [ndim - 1])[-1]
    others = (Step.OTHER if axis in moving else Step.SAME for axis in range(ndim))
    return tuple(Step.NEXT if axis == inner else step for axis, step in enumerate(others))


def blank(kind: type, steps: tuple[Step, ...], flags: Integer = 0) -> View:
    """Return a result that a helper is going to fill in."""
    return View(kind, flags, _UNSET, (_UNSET,) * len(steps), (_UNSET,) * len(steps), steps)


def in_cell(w: Writer, x: Number) -> View:
    """Return a number as an array with no axes."""
    address = w.slot(v.register_type(x.kind))
    w.put(address, v.register_type(x.kind), x.name)
    return View(x.kind, 0, address, (), (), ())


def call_on(w: Writer, name: str, views: Sequence[View], before: Any = (), after: Any = ()) -> View:
    """Call a helper on some views, and return the first as the helper has left it."""
    if max(x.ndim for x in views) > MOST_AXES:
        raise UnsupportedError("an array has too many axes")
    first, words = views[0], [word for view in views for word in v.words_of(view)]
    for position, word in enumerate(words):
        if word[1] != _UNSET:
            w.put(w.pack(position), *word)
    w.attempt(name, ("ptr", "%run"), *before, ("ptr", w.pack(0)), *after)
    w.has_read = w.allocates = True
    if first.data != _UNSET:
        return first
    kind = ArrayType(first.kind, first.ndim)
    loaded = (w.get(w.pack(position), word) for position, word in enumerate(v.layout_of(kind)))
    return v.value_from(kind, loaded, iter([first]))  # type: ignore[return-value]


def sweep(w: Writer, name: str, routine: Routine, views: Sequence[View], *more: v.Word) -> View:
    """Run a routine, whose result or target is the first of some views."""
    return call_on(w, name, views, [routine.argument(w, len(views) - 1)], more)


def kernel_for(
    w: Writer, x: Operand, result: Sequence[Step], total: np.ufunc | None = None
) -> tuple[Routine, list[View]]:
    """Return the operation that computes some elements, and its inputs."""
    if not isinstance(x, Lazy) and total is None:
        source = in_cell(w, x) if isinstance(x, Number) else x
        return own_loop(w, "copy_elements", x.dtype.itemsize, Trait.TAKES_ROWS), [source]
    expression, ndim = Expression(x), len(result)
    both = [*expression.views, blank(x.kind, tuple(result))]
    axis = steps_of(both, ndim).index(Step.NEXT) - ndim
    steps = [view.steps[axis] if view.ndim >= -axis else Step.SAME for view in both]
    steps[-1] = Step.NEXT if steps[-1] is Step.NEXT else Step.OTHER
    function = w.kernel(kernels.module_of(expression, steps, total))
    passed = [number for number in expression.numbers if not kernels.is_constant(number)]
    for position, number in enumerate(passed):
        w.put(w.number_cell(position), v.register_type(number.kind), number.name)
    signals = total or any(
        traits(each.op).signals and _has_floats(each) for each in expression.operations
    )
    cost = expression.cost + _STRIDED_COST * steps.count(Step.OTHER)
    found = Trait.TAKES_ROWS | (Trait.SIGNALS if signals else 0)
    found |= Trait.COMPOSITE if len(expression.operations) > 1 else 0
    return Routine(function, "%numbers", "null", found, cost), expression.views


def _has_floats(x: Lazy) -> bool:
    return any(each.dtype.kind in "fc" for each in (x, *x.args))


def guessed_steps(x: Array) -> tuple[Step, ...]:
    """Return the steps that an array would have as a new one."""
    return steps_of(Expression(x).views, x.ndim)


def copied(w: Writer, x: Array, in_c_order: bool = False, flags: Integer = 0) -> View:
    """Return a new array with the elements of another."""
    steps = guessed_steps(x)
    if in_c_order and Step.OTHER in steps[steps.index(Step.NEXT) :]:
        steps = v.steps_in_c_order(x.ndim)
    routine, inputs = kernel_for(w, x, steps)
    if in_c_order:
        routine = routine._replace(traits=routine.traits | Trait.C_ORDER)
    return sweep(w, "sweep_new", routine, [blank(x.kind, steps, flags), *inputs])


def computed(w: Writer, x: Array) -> View:
    """Return an array in memory."""
    return copied(w, x) if isinstance(x, Lazy) else x


def as_dtype(w: Writer, x: Operand, dtype: DType) -> Operand:
    """Return an operand with other elements."""
    if isinstance(x, Number):
        return checked(w, converted(w, x, dtype, is_operand=True))
    if x.dtype == dtype:
        return x
    if x.dtype.kind == "c" and dtype.kind not in "bc":
        raise UnsupportedError("a complex number is made real")
    if x.dtype.kind == "f" and dtype.kind in "iu" and dtype.char not in "ilq":
        raise UnsupportedError(f"a float that does not fit {dtype} has no defined result")
    return fused(w, CAST, [x], dtype.type)


def fused(w: Writer, op: Any, args: Sequence[Operand], kind: type) -> Lazy:
    """Return an operation that a kernel can do. Its operands have the dtypes that it takes."""
    result = Lazy(op, tuple(args), kind, max(map(ndim_of, args)))
    if _leaves_in(result) >= kernels.MOST_OPERANDS - 2:
        in_memory = (computed(w, x) if isinstance(x, Lazy) else x for x in args)
        return result._replace(args=tuple(in_memory))
    return result


def _leaves_in(x: Operand) -> int:
    return sum(map(_leaves_in, x.args)) if isinstance(x, Lazy) else isinstance(x, View)


def apply(w: Writer, ufunc: np.ufunc, args: Sequence[Operand], out: View | None = None) -> Array:
    """Apply a ufunc to operands of which at least one is an array.

    With `out`, the result is that view if it has been written. Any other is yet to be stored.
    """
    *inputs, output = dtypes = resolved(ufunc, args, out and out.dtype)
    args = [as_dtype(w, x, dtype) for x, dtype in zip(args, inputs, strict=True)]
    if is_inline(ufunc, inputs):
        return fused(w, ufunc, args, output.type)
    views = [in_cell(w, x) if isinstance(x, Number) else computed(w, x) for x in args]
    routine, ndim = numpys_loop(w, ufunc, dtypes, Trait(0)), max(x.ndim for x in views)
    if out and out.dtype == output and out.ndim >= ndim and Trait.MAY_RAISE not in routine.traits:
        _write(w, routine, out, views)
        return out
    return sweep(w, "sweep_new", routine, [blank(output.type, steps_of(views, ndim)), *views])


def _write(w: Writer, routine: Routine, target: View, inputs: list[View]) -> None:
    if w.has_read:
        routine = routine._replace(traits=routine.traits | Trait.HAS_READ)
    sweep(w, "sweep_into", routine, [target, *inputs])
    w.has_effect = True
    w.written |= target.origins


def store(w: Writer, target: View, x: Operand) -> None:
    """Write a number or an array into all of a view."""
    if ndim_of(x) > target.ndim:
        raise UnsupportedError("the value has more axes than its target")
    if not (x is target and w.has_effect):
        routine, inputs = kernel_for(w, as_dtype(w, x, target.dtype), target.steps)
        _write(w, routine, target, inputs)


def initialise(w: Writer, target: View, x: Operand) -> None:
    """Do as `store` does for a new array, which nothing else can see yet."""
    had_effect, had_read, w.has_read = w.has_effect, w.has_read, False
    store(w, target, x)
    w.has_effect, w.has_read = had_effect, had_read or w.has_read
