"""The definitions in the ``.wgsl`` files, and the constants that they use.

One is generic if its first line has ``T``, a number type; ``B`` or ``S``, the unsigned and signed
integers of that size; or a generic type.
"""

import re
from functools import cache
from importlib.resources import files

from arrayproto.jit.render.gpu.linker import DEFINITION, Linker
from arrayproto.jit.render.wgsl import constants

_FILES = "integers", "floats", "casts", "pairs", "exponentials", "angles", "complex"
_NAME = re.compile(r"\w+ (\w+(?:<\w+>)?)")
_IS_GENERIC = re.compile(r"\b(T|B|S|Pair)\b(?!<)|^\w+ \w+<")


def _types(kind: str) -> dict[str, str]:
    return {"T": kind, "B": f"u{kind[1:]}", "S": f"i{kind[1:]}"}


@cache
def library() -> Linker:
    """Return them all."""
    texts = [(files(__package__) / f"{name}.wgsl").read_text() for name in _FILES]
    found = DEFINITION.findall("".join([*texts, *constants.definitions()]))
    definitions = {_NAME.findall(text)[0]: text for text in found}
    generic = {
        name.partition("<")[0]
        for name, text in definitions.items()
        if _IS_GENERIC.search(text.partition("\n")[0])
    }
    return Linker(definitions, generic, _types, default="f32")
