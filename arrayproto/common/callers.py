"""Telling the user's code from ours, NumPy's, and that of installed libraries."""

import os
import sys
from functools import cache
from types import FrameType

import numpy as np

OUR_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
LIBRARY_FOLDERS = OUR_FOLDER, os.path.dirname(np.__file__) + os.sep

_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep, "<frozen "


@cache
def is_installed(filename: str) -> bool:
    """Tell whether a file belongs to Python, to an installed package, or to us."""
    in_site = not {"site-packages", "dist-packages"}.isdisjoint(filename.split(os.sep))
    return in_site or filename.startswith((*_STANDARD_LIBRARY, *LIBRARY_FOLDERS))


def package_of(frame: FrameType) -> str:
    """Return the name of the top-level package or the module whose code a frame runs."""
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def users_line() -> tuple[str, int]:
    """Return the nearest line of the user's code, or failing that, of another library's."""
    frame: FrameType | None = sys._getframe(1)
    nearest = "", 0
    while frame is not None:
        filename = frame.f_code.co_filename
        if not is_installed(filename):
            return filename, frame.f_lineno
        if not nearest[0] and not filename.startswith((*LIBRARY_FOLDERS, *_STANDARD_LIBRARY)):
            nearest = filename, frame.f_lineno
        frame = frame.f_back
    return nearest
