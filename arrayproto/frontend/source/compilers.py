"""Hide the sites from other compilers, which read a function's bytecode."""

import sys
from collections.abc import Callable
from functools import partial
from types import CodeType
from typing import Any

from arrayproto.common.imports import when_imported
from arrayproto.frontend.boundary.sites import is_site


def _show_numba(original_of: Callable[[CodeType], CodeType], bytecode: Any) -> None:
    """Make Numba compile a function as it was written."""
    get_code_object = bytecode.get_code_object

    def get_original(function: object) -> CodeType | None:
        code = get_code_object(function)
        return code and original_of(code)

    bytecode.get_code_object = get_original


class _NoSite:
    """Stands for a site or its guard while ``torch.compile`` traces a function."""

    def __call__(self, value: object, *variables: object) -> object:
        return value

    def __getitem__(self, value: object) -> object:
        return value

    def __pos__(self) -> bool:
        return True

    def __neg__(self) -> bool:
        return False

    __invert__ = __neg__


NO_SITE = _NoSite()


def _show_dynamo(tracing: Any) -> None:
    """Make ``torch.compile``, which knows only literal constants, see through a site."""
    load_constant = tracing.InstructionTranslatorBase._load_const

    def load(tracer: Any, instruction: Any) -> object:
        if not is_site(instruction.argval):
            return load_constant(tracer, instruction)
        sources = sys.modules["torch._dynamo.source"]
        source = sources.AttrSource(tracer.import_source(__name__), "NO_SITE")
        return tracing.VariableTracker.build(tracer, NO_SITE, source)

    tracing.InstructionTranslatorBase._load_const = load


def register(original_of: Callable[[CodeType], CodeType]) -> None:
    """Do so for each compiler, now or when it is imported."""
    for name in ("numba.core.bytecode", "numba.cuda.core.bytecode"):
        when_imported(name, partial(_show_numba, original_of))
    when_imported("torch._dynamo.symbolic_convert", _show_dynamo)
