"""Rewrite the user's modules as they are loaded, in this process and in those that it starts."""

import ast
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.machinery import SourceFileLoader
from types import CodeType
from typing import Any, cast

from arrayproto.common import callers, display
from arrayproto.common.imports import when_imported, without_collections
from arrayproto.common.settings import config, setting
from arrayproto.frontend.boundary.openers import OPENERS, WHOLE_PROGRAM
from arrayproto.frontend.source import array_free

# It is in the names of cached files. Raise it whenever the same source would give other code.
FORMAT_VERSION = 2

_CACHE_SUFFIX = f".arrayproto-{FORMAT_VERSION}.pyc"
_ARRAY_FREE_SUFFIX = f".arrayproto-{FORMAT_VERSION}-array-free.pyc"

# With these, a child of multiprocessing loads its parent's script, and %autoreload a function.
_COMPILERS = "runpy", "IPython.extensions.deduperreload.deduperreload"
_SPAWNERS = "multiprocessing.spawn", "joblib.externals.loky.backend.spawn", "loky.backend.spawn"

_pythons_get_code = SourceFileLoader.get_code


class _Program:
    """What is known of the whole program."""

    is_array_free = False


def compile_unlinked(source: str | bytes | ast.AST, filename: str) -> CodeType:
    """Compile one of the user's modules, in which NumPy is then the drop-in.

    The code can be stored, and has to be `linked` before it runs.
    """

    def compile_module(source: Any, flags: int = 0) -> Any:
        return compile(source, filename, "exec", flags, dont_inherit=True)

    with suppress(RecursionError):  # Python takes deeper expressions as text than as a tree.
        tree = source if isinstance(source, ast.AST) else compile_module(source, ast.PyCF_ONLY_AST)
        loops = array_free.arithmetic_loops(tree) if _Program.is_array_free else ()
        if loops or not _Program.is_array_free:
            from arrayproto.common.process import shorten_blas_spin

            shorten_blas_spin()
            from arrayproto.frontend.source import compiling  # It imports NumPy.

            return compiling.unlinked(tree, compile_module, drop_in=not loops, only=loops)
        return cast(CodeType, compile_module(tree))
    return cast(CodeType, compile_module(source))


def linked(code: CodeType) -> CodeType:
    """Return such code with its sites in place. If it has any, its last constant is our note."""
    last = code.co_consts[-1] if code.co_consts else None
    if type(last) is not tuple or not any(type(part) is CodeType for part in last):
        return code
    from arrayproto.frontend.source import compiling

    return compiling.linked(code)


def compile_script(source: bytes | str, filename: str) -> CodeType:
    """Return the code of the program's main module, after seeing whether that can meet arrays."""
    text = source if isinstance(source, bytes) else source.encode(errors="replace")
    with suppress(OSError):  # The import of a module that cannot be read says so.
        _Program.is_array_free = array_free.is_array_free(text)
    with without_collections():
        return linked(compile_unlinked(source, filename))


def start() -> None:
    """From now on, give the user's modules the drop-in and sites."""
    if WHOLE_PROGRAM not in OPENERS:
        OPENERS.append(WHOLE_PROGRAM)
    display.names_are_numpys = True
    _install_hooks()


def stop() -> None:
    """Undo `start`. Modules that have been loaded keep the drop-in."""
    OPENERS.remove(WHOLE_PROGRAM)
    display.names_are_numpys = False


def _is_rewritten(path: object) -> bool:
    return WHOLE_PROGRAM in OPENERS and not callers.is_installed(os.path.abspath(str(path)))


@cache
def _install_hooks() -> None:
    # Every finder ends at this loader, also that of an editable install.
    SourceFileLoader.get_code = _GetCode()  # type: ignore[assignment,method-assign]
    for name in _COMPILERS:
        when_imported(name, _hook_compiler)
    when_imported("_pytest.assertion.rewrite", _hook_pytest)
    # The server would import the script before a child could ask for these hooks.
    when_imported("multiprocessing.forkserver", lambda module: module.set_forkserver_preload([]))
    for name in _SPAWNERS:
        when_imported(name, _hook_spawner)


class _Loader(SourceFileLoader):
    """Compiles with sites, and caches that code in a file of its own."""

    get_code = _pythons_get_code

    def source_to_code(self, data: Any, path: Any, *args: Any, **options: Any) -> CodeType:  # type: ignore[override]
        return compile_unlinked(data, path)

    def get_data(self, path: str) -> bytes:
        return super().get_data(self._own(path))

    def set_data(self, path: str, data: Any, **options: Any) -> None:
        super().set_data(self._own(path), data, **options)

    def _own(self, path: str) -> str:
        suffix = _ARRAY_FREE_SUFFIX if _Program.is_array_free else _CACHE_SUFFIX
        return path if path == self.path else path.removesuffix(".pyc") + suffix


class _GetCode:
    """Stands for that method. For an installed module it is Python's, with no frame of ours."""

    def __get__(self, loader: SourceFileLoader | None, kind: type) -> Callable[..., Any]:
        is_usual = getattr(kind, "source_to_code", None) is SourceFileLoader.source_to_code
        if loader is None or not is_usual or not _is_rewritten(loader.path):
            return _pythons_get_code.__get__(loader, kind)  # type: ignore[no-any-return]
        return lambda name: linked(_Loader(loader.name, loader.path).get_code(name))  # type: ignore[arg-type]


def _compile_unlinked(source: Any, filename: str, *args: Any, **options: Any) -> Any:
    """Stand for ``compile``, where another module loads whole files."""
    if _is_rewritten(filename):
        return compile_unlinked(source, filename)
    return compile(source, filename, *args, **options)


def _hook_compiler(module: Any) -> None:
    module.compile = lambda *args, **options: linked(_compile_unlinked(*args, **options))


def _hook_pytest(rewrite: Any) -> None:
    """Cover test modules, which pytest loads and caches itself to change their assertions."""
    rewrite.compile = _compile_unlinked
    rewrite.exec = lambda code, names: exec(linked(code), names)
    rewrite.PYC_TAIL = rewrite.PYC_TAIL.removesuffix(".pyc") + _CACHE_SUFFIX


def _start_in_child(included: list[str], device: str) -> None:
    callers.include(included)
    config(device=device)
    start()


class _Inheritance:
    """Starts the hooks in the child that unpickles it."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _start_in_child, (callers.INCLUDED, setting("device"))


def _hook_spawner(spawn: Any) -> None:
    """Add to the data that a child unpickles before it loads any of the user's code."""
    get_preparation_data = spawn.get_preparation_data

    def with_inheritance(*args: object, **options: object) -> Any:
        ours = {"arrayproto": _Inheritance()} if WHOLE_PROGRAM in OPENERS else {}
        return get_preparation_data(*args, **options) | ours

    spawn.get_preparation_data = with_inheritance
