"""Acting on another package's module once it is imported, and importing our own more quickly."""

import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any

Action = Callable[[Any], object]


class _Watcher:
    """A finder for ``sys.meta_path`` that lets the others find a module, and then acts on it."""

    def __init__(self) -> None:
        self.actions: dict[str, list[Action]] = {}
        self._searching: set[str] = set()

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name not in self.actions or name in self._searching:
            return None
        self._searching.add(name)
        try:
            spec: Any = find_spec(name)
        finally:
            self._searching.discard(name)
        if spec is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_act(module: ModuleType) -> None:
            execute(module)
            for action in self.actions.pop(module.__name__, ()):  # A loader may serve others too.
                action(module)

        spec.loader.exec_module = execute_and_act
        return spec  # type: ignore[no-any-return]


_watcher = _Watcher()


def when_imported(name: str, action: Action) -> None:
    """Call `action` with a module: now if it has been imported, and otherwise once it is."""
    if sys.modules.get(name) is not None:
        action(sys.modules[name])
        return
    _watcher.actions.setdefault(name, []).append(action)
    if _watcher not in sys.meta_path:
        sys.meta_path.insert(0, _watcher)


@contextmanager
def without_collections() -> Iterator[None]:
    """Pause the garbage collector over many imports, whose objects are all going to live on."""
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():  # This pair moves every object to the oldest generation.
            gc.freeze()
            gc.unfreeze()
        gc.enable()
