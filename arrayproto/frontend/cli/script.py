"""Run a script as Python does, except that it and its local modules import the drop-in."""

import builtins
import errno
import os
import sys
from functools import cache
from importlib import import_module
from importlib.machinery import SourceFileLoader
from pathlib import Path
from traceback import walk_tb
from types import ModuleType, TracebackType
from typing import Any

from arrayproto.common import callers, devices, display
from arrayproto.common.providers import ROLES
from arrayproto.numpy._modules import drop_in_for

_ADVICE = (
    "arrayproto: this library may insist on a real ndarray. Pass it x.__array__() in place of x, "
    "which works under plain Python too."
)


def writable(path: str, script: str) -> str:
    """Return the absolute path of an output, or raise the error now that writing it would."""
    if path.endswith(".py") or (os.path.exists(path) and os.path.samefile(path, script)):
        raise OSError(errno.EINVAL, "that is Python code; give --trace a new .json file", path)
    Path(path).open("a").close()
    return os.path.abspath(path)


@cache
def _installed_in(folder: Path) -> set[str]:
    """Return the modules that pip has put in a folder, as with its option ``--target``."""
    records = (path.read_text("utf-8") for path in folder.glob("*.dist-info/RECORD"))
    paths = (line.partition(",")[0] for record in records for line in record.splitlines())
    return {path.partition("/")[0].removesuffix(".py") for path in paths}


class _Imports:
    """Stands for ``__import__``.

    A module is local if it was found beside the script, through ``PYTHONPATH``, or in a folder that
    the program has added to ``sys.path``, unless pip has put it there.
    """

    def __init__(self, main: ModuleType) -> None:
        self._import, self._main = builtins.__import__, vars(main)
        users = [sys.path[0], *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
        self._pythons_own = {*map(Path, sys.path)} - {Path(p).resolve() for p in users if p}

    def _is_local(self, names: Any) -> bool:
        name, file = str(names.get("__name__")), names.get("__file__")
        if names is self._main or not file or callers.is_installed(file):
            return names is self._main
        path = Path(os.path.abspath(file))
        folder = path.parents[
            min(name.count(".") + (path.stem == "__init__"), len(path.parents) - 1)
        ]
        is_searched = folder in {Path(os.path.abspath(entry)) for entry in sys.path}
        is_users = is_searched and folder not in self._pythons_own
        return is_users and name.partition(".")[0] not in _installed_in(folder)

    def __call__(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        try:
            module = self._import(name, globals, locals, fromlist, level)
        except BaseException as error:
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
            raise
        is_numpy = not level and name.partition(".")[0] == "numpy"
        return drop_in_for(module) if is_numpy and globals and self._is_local(globals) else module


def _without_our_frames(traceback: TracebackType | None) -> TracebackType | None:
    kept = []
    while traceback is not None:
        if not traceback.tb_frame.f_code.co_filename.startswith(callers.OUR_FOLDER):
            kept.append(traceback)
        traceback = traceback.tb_next
    for entry in reversed(kept):
        traceback = TracebackType(traceback, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return traceback


def _report(error: BaseException) -> None:
    chain = [error]
    for link in chain:
        link.__traceback__ = _without_our_frames(link.__traceback__)
        chain += (e for e in (link.__cause__, link.__context__) if e and e not in chain)
    if _may_be_our_doing(error):
        error.add_note(_ADVICE)
    sys.excepthook(type(error), error, error.__traceback__)


def _may_be_our_doing(error: BaseException) -> bool:
    """Tell whether an error has come from another library while that had a wrapped array."""
    from arrayproto.backends.interface.array import Array

    frames = (frame for frame, _ in walk_tb(error.__traceback__))
    theirs = (f for f in frames if callers.is_installed(f.f_code.co_filename))
    variables = (v for f in theirs if callers.package_of(f) != "numpy" for v in f.f_locals.values())
    return isinstance(error, TypeError | AttributeError) and any(
        isinstance(v, Array) for v in variables
    )


def _forget_shadowed(folder: Path) -> None:
    """Let a local module win over a standard one of its name that only we have imported."""
    if any(path.stem in sys.stdlib_module_names for path in folder.glob("*.py")):
        # Our own later imports would find the local module, so they happen now.
        for module in (*devices.KINDS.values(), ROLES["tracking"], "arrayproto.numpy.random"):
            import_module(module)
    loaded = list(sys.modules)
    for name in loaded[loaded.index("site") + 1 :] if "site" in loaded else loaded:
        origin = getattr(getattr(sys.modules[name], "__spec__", None), "has_location", False)
        if name in sys.stdlib_module_names and origin and (folder / f"{name}.py").exists():
            del sys.modules[name]


def run(source: bytes, arguments: list[str]) -> int:
    """Run the script that is the first of some arguments, and return its exit code."""
    path, main = os.path.join(os.getcwd(), arguments[0]), ModuleType("__main__")
    vars(main).update(__file__=path, __cached__=None, __builtins__=builtins, __annotations__={})
    main.__loader__ = SourceFileLoader("__main__", path)
    sys.modules["__main__"], sys.argv[:] = main, arguments
    if not sys.flags.safe_path:
        folder = os.path.dirname(os.path.realpath(path))
        _forget_shadowed(Path(folder))
        sys.path[0] = folder
    builtins.__import__, display.names_are_numpys = _Imports(main), True
    try:
        exec(compile(source, path, "exec", dont_inherit=True), vars(main))
    except SystemExit:
        raise
    except KeyboardInterrupt as interruption:
        _report(interruption)
        sys.excepthook = lambda *exception: None
        raise  # so that Python ends by the signal, as a shell expects
    except BaseException as error:
        _report(error)
        return 1
    return 0
