"""The machine code for a program, which is made in stages on another thread.

The first takes LLVM's least effort, and is already far quicker than the interpreter. If the loop
goes on for long enough, optimised code takes its place. All have one text, and so one frame.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial

from arrayproto.common import compiled, limits
from arrayproto.common.errors import UnsupportedError
from arrayproto.common.settings import setting
from arrayproto.runtime.cpu import llvm
from arrayproto.runtime.cpu.compiler import Compilation
from arrayproto.runtime.cpu.llvm import Code, Effort

_STOPS_FOR_COMPILER = 64
_LULL_SECONDS = 0.025
_LONG_TEXT = 1500  # This many lines take LLVM a tenth of a second at full effort.


@lru_cache(maxsize=1024)
def _kernel(text: str, use_cache: bool) -> Code:
    return llvm.toolchain().load(text, use_cache)


def _as_one_module(text: str, kernels: dict[str, str]) -> str:
    """Join a module and its kernels, which saves the fixed cost of each."""
    definitions = (kernel.replace("@kernel(", f"@{name}(") for name, kernel in kernels.items())
    lines = "\n".join([text, *definitions]).split("\n")
    declarations = dict.fromkeys(x for x in lines if x.startswith("declare") and "@sweep" not in x)
    return "\n".join([*declarations, *(x for x in lines if not x.startswith("declare"))])


class MachineCode:
    """The function in a module.

    Parameters
    ----------
    kernels : dict
        The symbol for each kernel that it may call, by that kernel's text.
    interpreted : callable
        It returns the fuel that the interpreter has spent on the loop so far.

    Attributes
    ----------
    address : int
        Where the best code so far is, or 0 while there is none.
    is_final : bool
        Whether no better code is going to come.
    """

    def __init__(
        self, text: str, kernels: dict[str, str], interpreted: Callable[[], float]
    ) -> None:
        self._text, self._use_cache = text, setting("use_cache")
        self.address, self.is_final = 0, False
        # A node that was written again for other types may have left a kernel behind.
        self._kernels = {name: kernel for kernel, name in kernels.items() if f"@{name}," in text}
        helpers = compiled.native.loop_helpers().items()
        self._helpers = [(f"ap_{name}", at) for name, at in helpers if f"@ap_{name}(" in text]
        self._fuel_until_full = limits.FUEL_PER_OPTIMISED_LINE * text.count("\n")
        self._codes: list[Code] = []  # Another thread may still be running an earlier one.
        self._better: Compilation[None] | None = None
        self._first = Compilation(partial(self._begin, interpreted), is_eager=True)

    def _load(self, text: str, imports: list[tuple[str, int]], effort: Effort) -> None:
        self._codes.append(llvm.toolchain().load(text, self._use_cache, imports, effort))
        self.address, self.is_final = self._codes[-1].address, effort is Effort.FULL

    def _begin(self, interpreted: Callable[[], float]) -> None:
        is_cached = self._use_cache and llvm.toolchain().is_cached(self._text, Effort.FULL)
        if is_cached or not self._fuel_until_full:
            self._optimise()
            return
        self._load(_as_one_module(self._text, self._kernels), self._helpers, Effort.LEAST)
        if interpreted() >= self._fuel_until_full:
            self._start_better()

    def _start_better(self) -> None:
        self._fuel_until_full = 0
        self._better = Compilation(self._optimise, is_eager=True, lull=_LULL_SECONDS)

    def _optimise(self) -> None:
        kernels = {name: _kernel(text, self._use_cache) for name, text in self._kernels.items()}
        imports = [*self._helpers, *((name, kernel.address) for name, kernel in kernels.items())]
        self._codes += kernels.values()
        if self.address and kernels and self._text.count("\n") > _LONG_TEXT:
            self._load(self._text, imports, Effort.LEAST)  # Most of the gain is in the kernels.
        self._load(self._text, imports, Effort.FULL)

    @property
    def fuel(self) -> int:
        """How long the code may run at a time. It holds the GIL, which the compiler often needs."""
        is_compiling = self._better is not None and not self.is_final
        return limits.LOOP_FUEL // (_STOPS_FOR_COMPILER if is_compiling else 1)

    def poll(self, waits: bool) -> None:
        """Raise `UnsupportedError` if there can be no first code, or with `waits`, wait for it."""
        if waits or not self._first.is_running:
            self._first.result()

    def count(self, fuel: int) -> None:
        """Note that the code has run, and start on better code when that is due."""
        self._fuel_until_full -= fuel
        if self.is_final or self._fuel_until_full > 0:
            return
        if self._better is None:
            self._start_better()
        elif not self._better.is_running:
            with suppress(UnsupportedError):  # The first code can go on serving.
                self._better.result()
            self.is_final = True
