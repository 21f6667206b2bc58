"""Telling the user's code from ours, NumPy's, and that of installed libraries."""

import os
import sys
from collections.abc import Iterable
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from types import FrameType

OUR_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
_NUMPY = find_spec("numpy")  # Importing it would slow down a program that has no use for it.
LIBRARY_FOLDERS = OUR_FOLDER, os.path.dirname(str(_NUMPY and _NUMPY.origin)) + os.sep

_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep, "<frozen "

# Files, and folders with a trailing separator, that are the user's wherever they lie.
INCLUDED: list[str] = []


def include(paths: Iterable[str]) -> None:
    """Count some more files and folders as the user's own."""
    INCLUDED.extend(paths)
    is_installed.cache_clear()


def _is_in_site(filename: str) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(filename.split(os.sep))


def is_standard(filename: str) -> bool:
    """Tell whether a file belongs to Python's own library."""
    return filename.startswith(_STANDARD_LIBRARY) and not _is_in_site(filename)


@cache
def _installed_in(folder: Path) -> set[str]:
    """Return the files and folders that pip has put in a folder, as with ``--target``."""
    records = (path.read_text("utf-8") for path in folder.glob("*.dist-info/RECORD"))
    paths = (line.partition(",")[0] for record in records for line in record.splitlines())
    return {path.partition("/")[0] for path in paths}


@cache
def is_installed(filename: str) -> bool:
    """Tell whether a file belongs to Python, to an installed package, or to us.

    All other code is the user's, also an editable install, whose files stay where they are.
    """
    if filename.startswith(tuple(INCLUDED)):
        return False
    if _is_in_site(filename) or filename.startswith((*_STANDARD_LIBRARY, *LIBRARY_FOLDERS)):
        return True
    path = Path(filename)
    folders = {Path(entry) for entry in sys.path}.intersection(path.parents)
    return any(path.relative_to(folder).parts[0] in _installed_in(folder) for folder in folders)


def package_of(frame: FrameType) -> str:
    """Return the name of the top-level package or the module whose code a frame runs."""
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def users_frame() -> FrameType | None:
    """Return the nearest frame of the user's code, or failing that, of another library's."""
    frame: FrameType | None = sys._getframe(1)
    nearest = None
    while frame is not None:
        filename = frame.f_code.co_filename
        if not is_installed(filename):
            return frame
        if nearest is None and not filename.startswith((*LIBRARY_FOLDERS, *_STANDARD_LIBRARY)):
            nearest = frame
        frame = frame.f_back
    return nearest


def users_line() -> tuple[str, int]:
    """Return the line that `users_frame` is at."""
    frame = users_frame()
    return ("", 0) if frame is None else (frame.f_code.co_filename, frame.f_lineno)
