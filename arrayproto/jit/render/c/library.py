"""The definitions in the ``.h`` files.

One is generic if its first line has ``T``, a real type; ``U``, the unsigned type that its
arithmetic wraps in; ``B``, the one of its own size; or a generic type.
"""

import re
from functools import cache
from importlib.resources import files

from arrayproto.jit.render.gpu.linker import DEFINITION, Linker

_NAME = re.compile(r"^typedef .* (\w+);|(\w+)\(")
_IS_GENERIC = re.compile(r"\b(T|U|B|Complex)\b(?!<)")
_BITS = {"bool": "8", "float": "32", "double": "64"}


def _types(kind: str) -> dict[str, str]:
    bits = _BITS.get(kind, kind[1:])
    return {"T": kind, "U": "u64" if bits == "64" else "u32", "B": f"u{bits}"}


@cache
def library(own_files: tuple[str, ...]) -> Linker:
    """Return the common definitions and a dialect's own. Later files take precedence."""
    definitions: dict[str, str] = {}
    for name in ("types", "real", "complex", *own_files):
        for text in DEFINITION.findall((files(__package__) / f"{name}.h").read_text()):
            own_name = "".join(_NAME.findall(text)[0])
            definitions[own_name] = text if text.startswith("typedef") else f"INLINE {text}"
    heads = {name: re.split(r"\n|\) {", text)[0] for name, text in definitions.items()}
    generic = {name for name, head in heads.items() if _IS_GENERIC.search(head)}
    return Linker(definitions, generic, _types, default="double")
