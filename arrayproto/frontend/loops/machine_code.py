"""The machine code for a program, which is made twice, on another thread.

The first takes LLVM's least effort, and is already far quicker than the interpreter. Once that has
run for a while, fully optimised code takes its place. Both have one text, and so one frame.
"""

from contextlib import suppress
from functools import lru_cache, partial

from arrayproto.common import compiled, limits
from arrayproto.common.errors import UnsupportedError
from arrayproto.common.settings import setting
from arrayproto.runtime.cpu import llvm
from arrayproto.runtime.cpu.compiler import Compilation
from arrayproto.runtime.cpu.llvm import Code, Effort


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

    Attributes
    ----------
    address : int
        Where the best code so far is, or 0 while there is none.
    """

    def __init__(self, text: str, kernels: dict[str, str]) -> None:
        self._text, self._use_cache, self.address = text, setting("use_cache"), 0
        # A node that was written again for other types may have left a kernel behind.
        self._kernels = {name: kernel for kernel, name in kernels.items() if f"@{name}," in text}
        self._fuel_until_full = limits.FUEL_PER_OPTIMISED_LINE * text.count("\n")
        self._codes: list[Code] = []  # Another thread may still be running an earlier one.
        self._compilation: Compilation[Code] | None = None
        self._start(Effort.LEAST if self._fuel_until_full else Effort.FULL)

    def _start(self, effort: Effort) -> None:
        self._is_full = effort is Effort.FULL
        self._compilation = Compilation(partial(self._make, effort), is_eager=True)

    def _make(self, effort: Effort) -> Code:
        toolchain = llvm.toolchain()
        if self._use_cache and toolchain.is_cached(self._text, Effort.FULL):
            effort, self._is_full = Effort.FULL, True
        helpers = compiled.native.loop_helpers().items()
        imports = [(f"ap_{name}", at) for name, at in helpers if f"@ap_{name}(" in self._text]
        if effort is Effort.LEAST:
            text = _as_one_module(self._text, self._kernels)
            return toolchain.load(text, self._use_cache, imports, effort)
        for name, text in self._kernels.items():
            self._codes.append(kernel := _kernel(text, self._use_cache))
            imports.append((name, kernel.address))
        return toolchain.load(self._text, self._use_cache, imports, effort)

    @property
    def is_final(self) -> bool:
        """Whether no better code is going to come."""
        return self._is_full and self._compilation is None

    def poll(self, waits: bool = False) -> None:
        """Take the code that is being made, if it is done, or raise `UnsupportedError`."""
        compilation = self._compilation
        if compilation is not None and (waits or not compilation.is_running):
            self._compilation, code = None, compilation.result()
            self._codes.append(code)
            self.address = code.address

    def count(self, fuel: int) -> None:
        """Note that the code has run, and make or take better code when that is due."""
        self._fuel_until_full -= fuel
        if self._compilation is not None:
            with suppress(UnsupportedError):
                self.poll()
        elif self._fuel_until_full <= 0 and not self._is_full:
            self._start(Effort.FULL)
