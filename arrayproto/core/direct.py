"""The Python half of a GPU's direct path: what ``common/native/gpu`` asks for when it misses."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from arrayproto.common import compiled, limits
from arrayproto.common.errors import UnsupportedError
from arrayproto.common.hooks import Cause
from arrayproto.common.locking import Claim
from arrayproto.core import evaluation, executables, recording, storage, writes
from arrayproto.core.batches import QUEUE
from arrayproto.core.executables import PROGRESS
from arrayproto.jit.capture import outline
from arrayproto.jit.ir.buffer import NOT_ON_HOST, Buffer
from arrayproto.jit.ir.nodes import Node
from arrayproto.jit.ir.ops import BITCAST, GATHER, INDEX, REDUCE, SCALAR, SCATTER, SELECT
from arrayproto.runtime.base import Backend
from arrayproto.runtime.gpu import flat, recipes, tiles
from arrayproto.runtime.gpu.backend import GpuBackend
from arrayproto.runtime.gpu.gpu import Gpu
from arrayproto.runtime.gpu.recipes import Recipe

_T = TypeVar("_T")
_REMEMBERED = 2048


class Launcher(NamedTuple):
    """What the compiled core needs of a backend. The caches hold None for what it has to leave."""

    gpu: Gpu
    allocate: Callable[[int], object]
    flat_kernels: dict[bytes, flat.FlatKernel | None]
    recipes: dict[bytes, Recipe | None]
    leases: set[int]
    driver: bytes | None
    backend: GpuBackend

    def for_guest(self, allocate: Callable[[int], object]) -> "Launcher":
        """Return the launcher for an auto-placed backend, given its way to a buffer here."""
        return self._replace(allocate=allocate)

    def own(self, buffer: Buffer) -> Any:
        """Return the GPU's own buffer, which for a guest is a part of the one that it knows."""
        return buffer.resident_at(self.backend.location) or buffer

    def follow_up(self, recipe: Recipe, arguments: bytes, results: Sequence[Buffer]) -> None:
        """Do what can wait until the kernels of a recipe have started."""
        if recipe.is_large:
            self.gpu.note_filled(list(map(self.own, results)))
        recipe.count_run(self.gpu, arguments)


def attach_launcher(backend: GpuBackend) -> None:
    """Open the direct path for a backend, if its device and its options allow that."""
    gpu = backend.gpu
    if compiled.IS_ON and gpu.has_direct_path and backend.config.async_ops:
        backend.launcher = launcher = Launcher(
            gpu, backend.allocate, {}, {}, gpu.leases, gpu.driver, backend
        )
        executables.DEPENDENT_CACHES.append(launcher.recipes)


def _remember(
    cache: dict[bytes, _T | None], key: bytes, compile_it: Callable[[], _T | None]
) -> None:
    try:  # Under a claim, other threads can go on while the compiler runs.
        cache[key] = Claim((), ()).hold_during(compile_it)
    except UnsupportedError:
        cache[key] = None
    if len(cache) > _REMEMBERED:
        del cache[next(iter(cache))]


def _compile_flat(
    launcher: Launcher, key: bytes, values: Sequence[flat.Value], loops: tuple[Any, ...]
) -> None:
    gpu = launcher.gpu
    _remember(
        launcher.flat_kernels, key, lambda: flat.compile_flat(gpu, values, flat.Loops(*loops))
    )


def _stand_in(launcher: Launcher, node: Node, position: int) -> object:
    if node.op is SCALAR:
        return recipes.Leaf(position)
    buffer = launcher.own(node.place[0])
    return recipes.Leaf(position, (buffer.start + node.place[1]) % tiles.ALIGNMENT), 0


def _write_recipe(launcher: Launcher, key: bytes, roots: list[Node]) -> None:
    """Keep a recipe under a key, unless its graph has changed. The core then looks again."""
    backend = launcher.backend
    if evaluation.SELECTIONS:
        evaluation.gather_selections(backend, roots)
    changes, (outlined, graph) = PROGRESS.changes, outline(roots)
    if not isinstance(outlined, bytes) or not key.startswith(outlined):
        return
    try:
        steps, binding, _ = executables.executable_for(outlined, graph, roots, 0, backend.fusion)
        leaves = {slot: _stand_in(launcher, graph[at], at) for slot, at in binding.leaves}
    except evaluation.MISMATCHES:
        if PROGRESS.changes == changes:
            raise
    if PROGRESS.changes == changes:
        stored = {slot: binding.positions[slot] for step in steps for slot in step.reasons}
        results = {slot: (graph[at].nbytes, at) for slot, at in stored.items()}
        _remember(
            launcher.recipes,
            key,
            lambda: recipes.write(backend.gpu, steps, leaves, results, binding.computed),
        )


def _commit_small_writes(backend: Backend) -> None:
    """Empty the queue, unless a write there is another backend's, or large enough to gain there."""
    waiting = ((batch.backend, batch.writes[0].store.size) for batch in QUEUE.copy())
    if all(its is backend and size <= limits.DIRECT_SIZE for its, size in waiting):
        writes.commit(math.inf, set, Cause.WRITE_AFTER_WRITE)


compiled.link(bitcast_op=BITCAST, gather_op=GATHER, index_op=INDEX, reduce_op=REDUCE)
compiled.link(select_op=SELECT, not_on_host=NOT_ON_HOST, unsupported_error=UnsupportedError)
compiled.link(progress=PROGRESS)
compiled.link(read_scalar=recording.read_scalar, with_siblings=storage.with_siblings)
compiled.link(compile_flat=_compile_flat, write_recipe=_write_recipe)
compiled.link(commit_small_writes=_commit_small_writes)
compiled.link(scatter_op=SCATTER, gather_selections=evaluation.gather_selections)
