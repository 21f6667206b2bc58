"""How arrays and reports look, at a prompt and in a notebook."""

from collections.abc import Iterable, Sequence
from typing import Any

from arrayproto.common.providers import public

# Set for a script that knows nothing of us, and should print what it always did.
names_are_numpys = False


def _escape(text: str) -> str:
    from html import escape  # Only a notebook needs it.

    return escape(text)


@public
class Text(str):
    """A string that a prompt shows as it is."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        lines = (s if s.startswith(" ") else f"<b>{s}</b>" for s in _escape(self).split("\n"))
        return "<pre>" + "\n".join(lines) + "</pre>"


def in_units(nbytes: int) -> str:
    """Return a number of bytes in a unit that suits it."""
    for unit, size in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if nbytes >= size:
            return f"{nbytes / size:.1f} {unit}"
    return f"{nbytes} B"


def renamed(numpys_repr: str, name: str) -> str:
    """Return the repr of an ndarray with another name in front, and the rows still aligned."""
    if names_are_numpys:
        return numpys_repr
    first, *rest = numpys_repr.split("\n")
    indent = " " * (len(name) - len("array"))
    return "\n".join([name + first.removeprefix("array"), *(s and indent + s for s in rest)])


def array_as_html(array: Any) -> str | None:
    """Return a line of facts about an array, above the values that NumPy would print."""
    if names_are_numpys:
        return None
    values, held_as = str(array), getattr(array, "storage_dtype", array.dtype)
    dtype = str(array.dtype) + f" held as {held_as}" * (held_as != array.dtype)
    facts = f"shape {array.shape}, {dtype}, {in_units(array.nbytes)} on {array.device}"
    heading = f"<b>{_escape(type(array).__name__)}</b> {_escape(facts)}"
    return f"<div>{heading}<pre>{_escape(values)}</pre></div>"


def table_as_text(rows: Sequence[Sequence[str]], numeric: Iterable[int]) -> str:
    """Return rows in aligned columns. Those that are `numeric` are flush right."""
    widths, right = [max(map(len, column)) for column in zip(*rows, strict=True)], set(numeric)

    def padded(column: int, cell: str) -> str:
        return cell.rjust(widths[column]) if column in right else cell.ljust(widths[column])

    return "\n".join("  ".join(padded(*pair) for pair in enumerate(row)).rstrip() for row in rows)


def table_as_html(rows: Sequence[Sequence[str]], numeric: Iterable[int]) -> str:
    """Do as `table_as_text` does, with the first row as the heading."""
    right = set(numeric)

    def cells(row: Sequence[str], tag: str) -> str:
        sides = ("right" if column in right else "left" for column in range(len(row)))
        pairs = zip(sides, map(_escape, row), strict=True)
        return "".join(f'<{tag} style="text-align:{side}">{text}</{tag}>' for side, text in pairs)

    lines = (f"<tr>{cells(row, 'td' if number else 'th')}</tr>" for number, row in enumerate(rows))
    return f"<table>{''.join(lines)}</table>"
