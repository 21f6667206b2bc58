"""A kernel's machine code, which is made quickly at first, and made well once it has run a while.

LLVM's least effort takes a third of the time. Most kernels wait for memory and so hardly run any
slower, and the bits are the same.
"""

from contextlib import suppress
from functools import partial

from arrayproto.common import limits
from arrayproto.common.errors import UnsupportedError
from arrayproto.runtime.cpu import llvm
from arrayproto.runtime.cpu.compiler import Compilation
from arrayproto.runtime.cpu.llvm import Code, Effort

# A single run with this many times the work that repays better code waits for that code.
_WORTH_WAITING = 64
_LULL_SECONDS = 0.1


class TieredCode(Code):
    """The best code so far for a module."""

    def __init__(self, source: str, use_cache: bool) -> None:
        toolchain = llvm.toolchain()
        self._load = partial(toolchain.load, source, use_cache)
        self._work = 0
        self._better: Compilation[Code] | None = None
        self.is_final = not limits.OPTIMISED_WORK or (
            use_cache and toolchain.is_cached(source, Effort.AS_WRITTEN)
        )
        first = self._load(effort=Effort.AS_WRITTEN if self.is_final else Effort.LEAST)
        super().__init__(first.address, first.library)

    def expect(self, work: int) -> None:
        """Note that the code is about to do some work, and improve it when that is due."""
        if self.is_final:
            return
        self._work += work
        waits = work >= _WORTH_WAITING * limits.OPTIMISED_WORK
        if self._better is None and self._work >= limits.OPTIMISED_WORK:
            self._better = Compilation(self._load, lull=0 if waits else _LULL_SECONDS)
        if self._better and (waits or not self._better.is_running):
            with suppress(UnsupportedError):  # The first code can go on serving.
                better = self._better.result()
                # Another thread may still be running the earlier code.
                self.library, self.address = (self.library, better), better.address
            self.is_final = True
