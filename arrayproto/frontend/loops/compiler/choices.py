"""Branches inside an expression, whose arms may give values of different types."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from arrayproto.common.errors import UnsupportedError
from arrayproto.frontend.loops.compiler import arrays
from arrayproto.frontend.loops.compiler import values as v
from arrayproto.frontend.loops.compiler.conversions import checked
from arrayproto.frontend.loops.compiler.values import Either, Items, Lazy, Number, Value
from arrayproto.frontend.loops.compiler.writer import UNPREDICTABLE, Condition, Writer
from arrayproto.frontend.loops.types import Type
from arrayproto.jit.render.cpu.language import Integer

Arm = Callable[[], Value]

_MOST_COMBINATIONS = 16


def finished(w: Writer, value: Any) -> Any:
    """Return a value with no work or check left to do."""
    if isinstance(value, Lazy):
        return arrays.computed(w, value)
    if isinstance(value, Items):
        return value._replace(items=tuple(finished(w, item) for item in value.items))
    return checked(w, value) if isinstance(value, Number) else value


class _Junction:
    """The variables through which the arms of one branch pass on their values."""

    def __init__(self, w: Writer) -> None:
        self._w, self._tag = w, w.variable("i64")
        self._slots: dict[Type, tuple[list[str], list[v.View]]] = {}

    def put(self, value: Value) -> Value:
        w, kind = self._w, v.type_of_value(value)
        if kind not in self._slots:
            self._slots[kind] = [w.slot(x) for x in v.layout_of(kind)], []
        addresses, models = self._slots[kind]
        for address, word in zip(addresses, v.words_of(value), strict=True):
            w.put(address, *word)
        found = v.arrays_in(value)
        pairs = zip(models or found, found, strict=True)
        models[:] = [model._replace(origins=model.origins | x.origins) for model, x in pairs]
        w.put(self._tag, "i64", list(self._slots).index(kind))
        return value

    def get(self) -> Value:
        w, cases = self._w, {}
        for tag, (kind, (addresses, models)) in enumerate(self._slots.items()):
            words = map(w.get, addresses, v.layout_of(kind))
            cases[tag] = v.value_from(kind, words, iter(models))
        return cases[0] if len(cases) == 1 else Either(w.get(self._tag, "i64"), cases)


def switch(w: Writer, selector: Integer, arms: dict[int, Arm]) -> Value:
    """Run the arm for the selector's value. The last serves any other value too.

    An arm that cannot be compiled is left to the interpreter, if it ever runs.
    """
    if isinstance(selector, int):
        return arms.get(selector, [*arms.values()][-1])()
    junction, after, labels = _Junction(w), w.label(), {key: w.label() for key in arms}
    *listed, (_, default) = labels.items()
    cases = " ".join(f"i64 {key}, label %{label}" for key, label in listed)
    w.do(f"switch i64 {selector}, label %{default} [{cases}]{UNPREDICTABLE}")
    had_effect, effects, faults = w.has_effect, [], []
    for key, arm in arms.items():
        w.place(labels[key])
        w.has_effect, mark = had_effect, w.mark()
        try:
            with w.apart():
                value = finished(w, arm())
                if isinstance(value, Either):
                    _put_either(w, junction, value)
                else:
                    junction.put(value)
        except UnsupportedError as fault:
            faults.append(fault)
            w.has_effect = had_effect
            w.undo(mark)
            w.leave()
        else:
            w.do(f"br label %{after}")
        effects.append(w.has_effect)
    if len(faults) == len(arms):
        raise faults[0]
    w.place(after)
    w.has_effect = any(effects)
    return junction.get()


def _put_either(w: Writer, junction: _Junction, value: Either) -> None:
    for tag, case in value.cases.items():
        with w.apart(), w.when(str(w.test("eq", value.tag, tag))):
            junction.put(case)


def branch(w: Writer, condition: Condition, if_true: Arm, if_false: Arm) -> Value:
    """Run one of two arms."""
    selector = (
        int(condition) if isinstance(condition, bool) else w.value(f"zext i1 {condition} to i64")
    )
    return switch(w, selector, {1: if_true, 0: if_false})


def for_each(w: Writer, function: Callable[..., Value], values: Sequence[Value]) -> Value:
    """Apply a function to some values, once for each combination of their types."""
    unions = [value for value in values if isinstance(value, Either)]
    if not unions:
        return function(*values)
    if math.prod(len(union.cases) for union in unions) > _MOST_COMBINATIONS:
        raise UnsupportedError("its operands have too many combinations of types")
    first = unions[0]

    def arm(tag: int) -> Arm:
        known = [
            x.cases.get(tag) if isinstance(x, Either) and x.tag == first.tag else x for x in values
        ]
        return lambda: for_each(w, function, known)  # type: ignore[arg-type]

    return switch(w, first.tag, {tag: arm(tag) for tag in first.cases})
