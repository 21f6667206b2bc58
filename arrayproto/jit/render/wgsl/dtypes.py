"""How each dtype is held in a variable, and in the words of 32 bits that memory is made of.

Narrow integers are widened to 32 bits, and floats are held as their bits.
"""

from collections.abc import Sequence

from arrayproto.jit.ir.ops import HALF, SINGLE, DType, part_of

INT64, FLOAT64 = "shader-int64", "shader-f64"
_FORMATS = {2: "half", 4: "single", 8: "double"}


def features_for(dtype: DType) -> set[str]:
    """Return what an adapter needs for a dtype."""
    if part_of(dtype).itemsize < 8:
        return set()
    return {INT64} if dtype.kind in "iu" else {INT64, FLOAT64}


def number_type(dtype: DType) -> str:
    """Return the type that a dtype is computed in."""
    part = part_of(dtype)
    return f"{part.kind.replace('b', 'u')}{max(8 * part.itemsize, 32)}"


def held_type(dtype: DType) -> str:
    """Return the type of a variable."""
    plain = number_type(dtype).replace("f", "u")
    return {"b": "bool", "c": f"vec2<{plain}>"}.get(dtype.kind, plain)


def wrapped(value: str, dtype: DType) -> str:
    """Return the low bits of any integer, as a dtype that is not complex."""
    if dtype.kind == "b":
        return f"((u32({value}) & 0xff) != 0)"
    value, spare = f"{held_type(dtype)}({value})", 32 - 8 * dtype.itemsize
    return f"(({value} << {spare}) >> {spare})" if spare > 0 else value


def from_words(words: Sequence[str], dtype: DType) -> str:
    """Return the element that some words begin with."""
    if dtype.kind == "c":
        parts = (from_words(words[n:], part_of(dtype)) for n in (0, dtype.itemsize // 8))
        return f"vec2({', '.join(parts)})"
    return wrapped(f"joined({words[0]}, {words[1]})" if dtype.itemsize == 8 else words[0], dtype)


def to_words(value: str, dtype: DType) -> list[str]:
    """Return the words of an element. A narrow one has the low bits, and the rest are zero."""
    if dtype.kind == "c":
        return [word for name in "xy" for word in to_words(f"{value}.{name}", part_of(dtype))]
    if dtype.itemsize == 8:
        return [f"u32({value})", f"u32({value} >> 32)"]
    if dtype.kind == "i" and dtype.itemsize < 4:
        return [f"(u32({value}) & {256**dtype.itemsize - 1:#x})"]
    return [f"u32({value})"]


def cast(value: str, before: DType, after: DType) -> str:
    """Return a variable as another dtype."""
    if before == after:
        return value
    if before.kind == "c":
        real, imaginary = (cast(f"{value}.{n}", part_of(before), part_of(after)) for n in "xy")
        joins = {"c": f"vec2({real}, {imaginary})", "b": f"({real} | {imaginary})"}
        return joins.get(after.kind, real)
    if after.kind == "c":
        return f"{held_type(after)}({cast(value, before, part_of(after))}, 0)"
    if before.kind == after.kind == "f":
        return f"{_FORMATS[after.itemsize]}_of_{_FORMATS[before.itemsize]}({value})"
    if HALF in (before, after):
        return cast(cast(value, before, SINGLE), SINGLE, after)
    source, target = number_type(before), number_type(after)
    if after.kind == "b":
        return f"(!is_zero<{source}>({value}))" if before.kind == "f" else f"({value} != 0)"
    if after.kind == "f":
        return f"bits<{target}>({target}({source}({value})))"
    if before.kind == "f":
        value = f"{target if after.itemsize >= 4 else 'i32'}_of<{source}>({value})"
    elif after.itemsize == 8:  # naga would extend a sign or not by the type of the result
        value = f"{source[0]}64({value})"
    return wrapped(value, after)
