"""Run a program as Python does, except that the user's own code is rewritten as it is loaded."""

import builtins
import errno
import linecache
import os
import runpy
import sys
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import SourceFileLoader
from importlib.util import find_spec
from pathlib import Path
from traceback import walk_tb
from types import ModuleType, TracebackType

from arrayproto.common import callers, devices
from arrayproto.common.providers import ROLES
from arrayproto.frontend.source import loading

_ADVICE = (
    "arrayproto: this library may insist on a real ndarray, and has been given a wrapped array "
    "inside another object or through an operator. Give it x.__array__() in place of x, which "
    "works under plain Python too."
)


def writable(path: str) -> str:
    """Return the absolute path of an output, or raise the error now that writing it would."""
    is_script = os.path.realpath(path) in map(os.path.realpath, callers.INCLUDED)
    if path.endswith(".py") or is_script:
        raise OSError(errno.EINVAL, "that is Python code; give --trace a new .json file", path)
    Path(path).open("a").close()
    return os.path.abspath(path)


def include(package: str) -> None:
    """Count an installed package or module as the user's own, or raise a ValueError."""
    top, *inner = package.split(".")
    if top in ("numpy", "arrayproto") or top in sys.stdlib_module_names:
        raise ValueError(f"{top} cannot be included, since arrayproto itself runs on it")
    spec = find_spec(top) if all(map(str.isidentifier, [top, *inner])) else None
    # Finding an inner module would import the outer ones, so it is looked for among their files.
    folders = [Path(folder, *inner) for folder in (spec and spec.submodule_search_locations) or ()]
    paths = [f"{folder}{os.sep}" for folder in folders if folder.is_dir()]
    paths += [f"{folder}.py" for folder in folders if os.path.isfile(f"{folder}.py")]
    if spec and spec.origin and not folders and not inner:
        paths.append(spec.origin)
    if not paths:
        raise ValueError(f"no package {package!r} to include; give the name that `import` takes")
    callers.include(paths)


def _without_our_frames(traceback: TracebackType | None) -> TracebackType | None:
    kept = []
    while traceback is not None:
        if not traceback.tb_frame.f_code.co_filename.startswith(callers.OUR_FOLDER):
            kept.append(traceback)
        while kept and kept[-1].tb_frame.f_code.co_filename.startswith("<frozen importlib"):
            kept.pop()  # Python hides these itself, unless a frame of ours comes in between.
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
        later = "arrayproto.numpy.random", "arrayproto.frontend.boundary.visits"
        for module in (*devices.KINDS.values(), ROLES["tracking"], *later):
            import_module(module)
    loaded = list(sys.modules)
    for name in loaded[loaded.index("site") + 1 :] if "site" in loaded else loaded:
        origin = getattr(getattr(sys.modules[name], "__spec__", None), "has_location", False)
        if name in sys.stdlib_module_names and origin and (folder / f"{name}.py").exists():
            del sys.modules[name]


def file_program(path: str) -> Callable[[list[str]], int]:
    """Return what runs a script, or a folder with a ``__main__.py``. Reading it may fail now."""
    # Python itself normalises a script's path only on Windows.
    absolute = os.path.abspath(path) if os.name == "nt" else os.path.join(os.getcwd(), path)
    if os.path.isdir(path):
        callers.include([os.path.join(absolute, "__main__.py")])
        return lambda arguments: _run([path, *arguments], absolute, lambda: _run_module("__main__"))
    with open(path, "rb") as file:
        source = file.read()
    callers.include([absolute])

    def execute() -> None:
        names = vars(sys.modules["__main__"])
        names.update(__file__=absolute, __cached__=None)
        names["__loader__"] = SourceFileLoader("__main__", absolute)
        _run_source(source, absolute)

    folder = None if sys.flags.safe_path else os.path.dirname(os.path.realpath(absolute))
    return lambda arguments: _run([path, *arguments], folder, execute)


def run_module(name: str, arguments: list[str]) -> int:
    """Do as ``python -m`` does, and return the exit code."""
    folder = None if sys.flags.safe_path else os.getcwd()
    return _run(["-m", *arguments], folder, lambda: _run_module(name))


def run_command(source: str, arguments: list[str]) -> int:
    """Do as ``python -c`` does, and return the exit code."""
    folder = None if sys.flags.safe_path else ""
    if sys.version_info >= (3, 13):  # From then on, a traceback shows the lines of a command.
        linecache.cache["<string>"] = len(source), None, source.splitlines(True), "<string>"
    return _run(["-c", *arguments], folder, lambda: _run_source(source, "<string>"))


def _run_source(source: str | bytes, filename: str) -> None:
    exec(loading.compile_script(source, filename), vars(sys.modules["__main__"]))


def _run_module(name: str) -> None:
    # Python calls this itself. The public function would put `__main__` back before `atexit` runs.
    runpy._run_module_as_main(name, alter_argv=name != "__main__")  # type: ignore[attr-defined]


def _run(arguments: list[str], folder: str | None, execute: Callable[[], None]) -> int:
    """Run a program in a new ``__main__``, with a folder first on the path unless that is None."""
    main = ModuleType("__main__")
    vars(main).update(__builtins__=builtins)
    if sys.version_info < (3, 14):  # From then on, annotations are made when they are asked for.
        main.__annotations__ = {}
    sys.modules["__main__"], sys.argv[:] = main, arguments
    if folder is not None:
        _forget_shadowed(Path(folder))
        sys.path[: not sys.flags.safe_path] = [folder]
    loading.start()
    try:
        execute()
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
