"""Definitions of which a kernel gets just those that it uses.

GPU languages lack templates, so they are made here. ``name<float>`` is one instance of a generic
definition, and inside one, ``name`` alone has the same argument.
"""

import re
from collections.abc import Callable, Mapping, Set
from functools import cache

# It starts at the margin, and all its other lines are indented or close it.
DEFINITION = re.compile(r"^[^\s/}].*\n(?:[ }].*\n)*", re.MULTILINE)
_WORD = re.compile(r"\b([A-Za-z_]\w*)(?:<(\w+)>)?")


class Linker:
    """Definitions by name. One under a name such as ``name<float>`` serves that instance alone.

    Parameters
    ----------
    generic : set of str
        The names that take an argument.
    types : callable
        Gives what each placeholder stands for, under an argument.
    default : str
        The argument inside a definition that takes none.
    """

    def __init__(
        self,
        definitions: Mapping[str, str],
        generic: Set[str],
        types: Callable[[str], Mapping[str, str]],
        default: str,
    ) -> None:
        self._definitions, self._generic = definitions, generic
        self._types, self._default = types, default
        self.specialized = cache(self._specialized)

    def _specialized(self, text: str, kind: str) -> str:
        """Return code with its placeholders filled in, and an argument for each generic name."""
        types = self._types(kind)

        def explicit(word: re.Match[str]) -> str:
            name, argument = word.groups()
            if argument:
                return f"{name}<{types.get(argument, argument)}>"
            return f"{name}<{kind}>" if name in self._generic else types.get(name, name)

        return _WORD.sub(explicit, text)

    def linked(self, source: str, first: str = "") -> str:
        """Return code after the definitions that it needs, which can use what comes `first`.

        Its generic names must all have arguments.
        """
        needed: dict[str, str] = {}
        begun: set[str] = set()

        def plain(word: re.Match[str]) -> str:
            name, argument = word.groups()
            text = self._definitions.get(word[0]) or self._definitions.get(name)
            if text is None:
                return word[0]
            instance = f"{name}_{argument}" if argument else name
            if instance not in begun:
                begun.add(instance)
                text = self.specialized(text, argument or self._default)
                needed[instance] = _WORD.sub(plain, text)
            return instance

        needed[""] = _WORD.sub(plain, first)
        source = _WORD.sub(plain, source)
        return "".join([*needed.values(), "\n", source])
