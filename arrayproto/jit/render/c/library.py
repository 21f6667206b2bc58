"""The definitions in the ``.h`` files.

One is generic if its first line has ``T``, a real type; ``U``, the unsigned type that its
arithmetic wraps in; ``B``, the one of its own size; or a generic type.
"""

import re
from importlib.resources import files

from arrayproto.jit.render.gpu.linker import DEFINITION, Linker

_NAME = re.compile(r"^typedef .* (\w+);|(\w+)\(")
_IS_GENERIC = re.compile(r"\b(T|U|B|Complex)\b(?!<)")
_BITS = {"bool": "8", "float": "32", "double": "64"}


def _types(kind: str) -> dict[str, str]:
    bits = _BITS.get(kind, kind[1:])
    return {"T": kind, "U": "u64" if bits == "64" else "u32", "B": f"u{bits}"}


class Library(Linker):
    """The definitions in some files, of which the later take precedence."""

    def __init__(self, *names: str) -> None:
        definitions: dict[str, str] = {}
        for name in names:
            for text in DEFINITION.findall((files(__package__) / f"{name}.h").read_text()):
                own_name = "".join(_NAME.findall(text)[0])
                definitions[own_name] = text if text.startswith("typedef") else f"INLINE {text}"
        first_lines = {name: text.partition("\n")[0] for name, text in definitions.items()}
        generic = {
            name
            for name, line in first_lines.items()
            if _IS_GENERIC.search(line.partition(") {")[0])
        }
        super().__init__(definitions, generic, _types, default="double")
