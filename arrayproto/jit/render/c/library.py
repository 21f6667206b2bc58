"""The definitions in the ``.h`` files, of which a kernel gets just those that it uses.

OpenCL has no templates, so they are made here. A definition is generic if its first line has ``T``,
a real type; ``U``, the unsigned type that its arithmetic wraps in; ``B``, the one of its own size;
or a generic type. ``name<float>`` is one instance, and inside one, ``name`` alone has its ``T``.
"""

import re
from functools import cache
from importlib.resources import files

_DEFINITION = re.compile(r"^[^\s/}].*\n(?:[ }].*\n)*", re.MULTILINE)
_NAME = re.compile(r"^typedef .* (\w+);|(\w+)\(")
_WORD = re.compile(r"\b([A-Za-z_]\w*)(?:<(\w+)>)?")
_IS_GENERIC = re.compile(r"\b(T|U|B|Complex)\b(?!<)")
_BITS = {"bool": "8", "float": "32", "double": "64"}


class Library:
    """The definitions in some files, of which the later take precedence."""

    def __init__(self, *names: str) -> None:
        self._definitions: dict[str, str] = {}
        for name in names:
            for text in _DEFINITION.findall((files(__package__) / f"{name}.h").read_text()):
                own_name = "".join(_NAME.findall(text)[0])
                self._definitions[own_name] = (
                    text if text.startswith("typedef") else f"INLINE {text}"
                )
        first_lines = {name: text.partition("\n")[0] for name, text in self._definitions.items()}
        self._generic = {
            name
            for name, line in first_lines.items()
            if _IS_GENERIC.search(line.partition(") {")[0])
        }
        self.specialized = cache(self._specialized)

    def _specialized(self, text: str, kind: str) -> str:
        """Return code with `kind` for ``T``, also as the argument of each generic name."""
        bits = _BITS.get(kind, kind[1:])
        types = {"T": kind, "U": "u64" if bits == "64" else "u32", "B": f"u{bits}"}

        def explicit(word: re.Match[str]) -> str:
            name, argument = word.groups()
            if name not in self._generic:
                return types.get(name, word[0])
            return f"{name}<{types.get(argument, argument) if argument else kind}>"

        return _WORD.sub(explicit, text)

    def linked(self, source: str, first: str) -> str:
        """Return code after the definitions that it needs, which can use what comes `first`.

        Its generic names must all have arguments.
        """
        needed: dict[str, str] = {}
        begun: set[str] = set()

        def plain(word: re.Match[str]) -> str:
            name, argument = word.groups()
            if name not in self._definitions:
                return word[0]
            instance = f"{name}_{argument}" if argument else name
            if instance not in begun:
                begun.add(instance)
                text = self.specialized(self._definitions[name], argument or "double")
                needed[instance] = _WORD.sub(plain, text)
            return instance

        needed[""] = _WORD.sub(plain, first)
        source = _WORD.sub(plain, source)
        return "".join([*needed.values(), "\n", source])
