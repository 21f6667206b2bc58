"""The constants through which rewritten code shows each iteration of a loop.

A ``for`` loop runs over ``site[iterable]``, and a ``while`` loop tests ``+site`` first. Compiled
code runs inside one of those, and the loop then seems to be exhausted. If it was left by ``return``
or ``break``, the site says so to the ``else`` clause. ``native/looping/ticks.c`` has the real
sites.
"""

import operator
import sys
from contextlib import suppress
from functools import cache
from importlib import import_module
from types import FrameType, ModuleType, TracebackType
from typing import Any

from arrayproto.common import compiled, hooks, limits
from arrayproto.common.callers import OUR_FOLDER
from arrayproto.common.imports import without_collections
from arrayproto.common.settings import setting

# A loop's pace is trusted for a forecast after this many iterations.
_FEWEST_TICKS = 2

# A loop with less of the program's time has to run for longer, since compiling slows the rest.
_SMALL_SHARE = 0.15

# It is imported at first use, which makes the first compile cost this many times the usual.
_COMPILER, _LOADING_FACTOR = "arrayproto.frontend.loops.tiers", 10


class InertSite:
    """Leaves a loop to the interpreter, where there is no compiled core."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __getitem__(self, iterable: object) -> object:
        return iterable

    def __pos__(self) -> bool:
        return True

    def __neg__(self) -> bool:
        return False

    __invert__ = __neg__


LoopSite: Any = compiled.native.LoopSite if compiled.IS_ON else InertSite


class HotLoops:
    """Counts the times that a loop which may be compiled has been found to be hot."""

    visits = 0


def forecast(site: Any, watcher: Any) -> float:
    """Return the seconds that a loop has taken in the interpreter, and is known to have left."""
    iterator, remaining = watcher and watcher.iterator, 0
    if type(iterator).__module__ == "builtins" and site.ticks > _FEWEST_TICKS:
        with suppress(OverflowError):  # A range can be longer than any container.
            remaining = operator.length_hint(iterator)
    return max(float(site.heat + remaining * site.pace), first_run_of(site))


def first_run_of(site: Any) -> float:
    """Return the seconds that a loop's first run is going to take, while that is under way."""
    is_known = _FEWEST_TICKS < site.ticks < site.length
    return site.age * site.length / site.ticks if is_known else 0.0


def gain_share(site: Any) -> float:
    """Return how much of a loop's time counts towards compiling it.

    What the tape or the graph runs is fused already. The more there is of it, the more of the rest
    is other work on arrays, which compiling does not speed up, and the more there is to compile.
    """
    if hooks.LISTENERS or not site.heat:  # A profile needs the compiler's own reasons.
        return 1.0
    fused = site.fused_heat / site.heat
    if first_run_of(site):  # The quickest iterations may have left their work on the tape.
        fused = max(fused, site.age_on_tape / site.age)
    return float((1 - fused) ** 4)


def _may_repay(site: Any, watcher: Any) -> bool:
    """Tell whether a loop's time is worth the compile of a short nest."""
    cost = limits.LOOP_COMPILE_SECONDS * (1 if _COMPILER in sys.modules else _LOADING_FACTOR)
    cost *= 2 if site.heat < _SMALL_SHARE * site.age else 1
    return forecast(site, watcher) * gain_share(site) >= cost


@cache
def _compiler() -> ModuleType:
    with without_collections():
        return import_module(_COMPILER)


def load_compiler() -> None:
    """Import the compiler and LLVM now, which the first hot loop or kernel would otherwise do."""
    if compiled.IS_ON and setting("compile_loops"):
        _compiler().load_llvm()


def _as_if_raised_in(frame: FrameType, traceback: TracebackType | None) -> TracebackType | None:
    """Drop our frames from a traceback, and have the loop's own frame stand for its fragment's."""
    while traceback and traceback.tb_frame.f_code.co_filename.startswith(OUR_FOLDER):
        traceback = traceback.tb_next
    code = frame.f_code
    if traceback is None or traceback.tb_frame.f_code.co_qualname != code.co_qualname:
        return traceback
    failed = list(traceback.tb_frame.f_code.co_positions())[traceback.tb_lasti // 2]
    places = list(code.co_positions())
    on_its_line = [at for at, place in enumerate(places) if place[0] == failed[0]]
    if not on_its_line:
        return traceback
    instruction = places.index(failed) if failed in places else on_its_line[0]
    compiled.native.blame_instruction(frame, 2 * instruction)
    return traceback.tb_next


def _at_hot_loop(site: Any, frame: FrameType, watcher: Any, begun: Any) -> object:
    """Return True if the interpreter is to go on, or else how compiled code has left the loop."""
    try:
        if site.state is None:
            if not (setting("compile_loops") and _may_repay(site, watcher)):
                site.threshold = 1.5 * site.heat + limits.HOT_LOOP_SECONDS
                HotLoops.visits += setting("compile_loops")
                return True
            _compiler().attach(site, frame.f_code)
        return site.state.visit(site, frame, watcher, begun)
    except BaseException as error:
        error.__traceback__ = _as_if_raised_in(frame, error.__traceback__)
        raise


compiled.link(at_hot_loop=_at_hot_loop)
