"""Write under another name, and put the result in place only once it is whole."""

import ctypes
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from arrayproto.common.drafts import draft_beside

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


def _exchange(one: Path, other: Path) -> bool:
    """Swap two names in one step, and tell whether the system could."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    names = _AT_FDCWD, os.fsencode(one), _AT_FDCWD, os.fsencode(other)
    return rename is not None and rename(*names, _RENAME_EXCHANGE) == 0


def _set_aside(path: Path) -> Path:
    return path.with_name(f"{path.name}.replaced-by-arrayproto")


def recover(path: Path) -> None:
    """Put back a folder that was set aside, if its writer was killed before it could replace it."""
    if not os.path.exists(old := _set_aside(path)):
        return
    if path.exists():
        shutil.rmtree(old, ignore_errors=True)
    else:
        old.rename(path)


@contextmanager
def draft_of(path: Path) -> Iterator[Path]:
    """Yield a path to write, which takes the place of `path` only if all goes well."""
    with draft_beside(path) as draft:
        try:
            yield draft
            if path.exists():
                shutil.copymode(path, draft)
                if draft.is_dir():
                    if _exchange(draft, path):
                        return
                    path.rename(_set_aside(path))
            draft.replace(path)
        finally:
            recover(path)
