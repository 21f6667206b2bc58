"""Python's lists. Each item that is read is checked to have the type that the first one had."""

from typing import TypeGuard

from arrayproto.common.errors import UnsupportedError
from arrayproto.frontend.loops import types
from arrayproto.frontend.loops.compiler import choices
from arrayproto.frontend.loops.compiler import values as v
from arrayproto.frontend.loops.compiler.values import Held, Value
from arrayproto.frontend.loops.compiler.writer import Writer
from arrayproto.frontend.loops.types import NONE, Absent, Type
from arrayproto.jit.render.cpu.language import Integer


def is_list(value: Value) -> TypeGuard[Held]:
    """Tell whether a value is a list that exists."""
    return isinstance(value, Held) and value.type.kind is list


def _encoding(w: Writer, kind: Type) -> v.Word:
    encoding = types.encoded(kind)
    return "ptr", w.link(("type", kind), id(encoding), encoding)


def _addresses(w: Writer, kind: Type) -> list[str]:
    sizes = [v.words_in(word) for word in v.layout_of(kind)]
    return [w.pack(sum(sizes[:at])) for at in range(len(sizes))]


def length_of(w: Writer, items: Held) -> str:
    """Return ``len(items)``."""
    return w.call("list_length", "i64", ("ptr", items.pointer))


def item_at(w: Writer, items: Held, position: Integer) -> Value:
    """Return the item at a position that is in range."""
    if (kind := items.type.item) is Absent.OTHER:
        raise UnsupportedError("it reads a list that holds more than numbers")
    where = ("ptr", "%run"), ("ptr", items.pointer), ("i64", position)
    addresses = _addresses(w, kind)
    w.attempt("list_get", *where, _encoding(w, kind), ("ptr", w.pack(0)))
    return v.value_from(kind, iter(list(map(w.get, addresses, v.layout_of(kind)))), iter(()))


def _change(w: Writer, helper: str, item: Value, *where: v.Word) -> Value:
    kind = v.type_of_value(item := choices.finished(w, item))
    if not types.is_boxable(kind):
        raise UnsupportedError(f"{v.describe(item)} is put in a list")
    for address, word in zip(_addresses(w, kind), v.words_of(item), strict=True):
        w.put(address, *word)
    w.attempt(helper, ("ptr", "%run"), *where, _encoding(w, kind), ("ptr", w.pack(0)))
    w.has_effect = True
    return NONE


def set_item(w: Writer, items: Held, position: Integer, item: Value) -> Value:
    """Replace the item at a position that is in range."""
    return _change(w, "list_set", item, ("ptr", items.pointer), ("i64", position))


def append(w: Writer, items: Held, item: Value, /) -> Value:
    """Carry out ``items.append(item)``."""
    return _change(w, "list_append", item, ("ptr", items.pointer))
