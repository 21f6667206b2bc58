"""A step bound to machine code: its frame of arguments, and its division into chunks."""

from array import array
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from arrayproto.common import limits
from arrayproto.common.caching import cached_attribute
from arrayproto.common.errors import UnsupportedError
from arrayproto.jit.ir import signals
from arrayproto.jit.ir.ops import REDUCE, SCATTER, exact_identity, is_numpys
from arrayproto.jit.kernel import NO_MEMORY, Step
from arrayproto.jit.render.cpu.nest import CACHE_LINE, SCALAR_BYTES, Nest
from arrayproto.jit.render.cpu.renderer import Module, render
from arrayproto.jit.render.llvm.emitter import LlvmEmitter
from arrayproto.runtime import overlap
from arrayproto.runtime.base import Arguments, Overwrite
from arrayproto.runtime.cpu import llvm, threads, vectorize
from arrayproto.runtime.cpu.blocks import operand_view
from arrayproto.runtime.cpu.boxes import Box, boxes
from arrayproto.runtime.cpu.buffer import HostBuffer
from arrayproto.runtime.cpu.compiler import aside
from arrayproto.runtime.cpu.partials import combined
from arrayproto.runtime.cpu.threads import Chunks, Job
from arrayproto.runtime.cpu.tiered import TieredCode
from arrayproto.runtime.cpu.ufunc_loops import InnerLoop, inner_loop

_TILE_VECTORS = 32
_VALUES_PER_ENTRY = 16
_USUAL_CHUNKS = 64  # enough to even out the threads, and few enough to keep partial results small
_LARGEST_CHUNK_WORK = 2**28  # a fraction of a second, so that Ctrl-C is heard


class Compiled(NamedTuple):
    """A nest's machine code, the NumPy loops that it calls, and words to go before its frame."""

    module: Module
    code: llvm.Code
    loops: tuple[InnerLoop, ...]
    preamble: tuple[int, ...] = ()


class Generator(NamedTuple):
    """A way to machine code: how it lays out a step along a vector loop, and compiles that."""

    nest: Callable[[Step, int], Nest]
    compile: Callable[[Nest, bool], Compiled]


class Recipe(NamedTuple):
    """All that the compiled core needs to run a step. ``common/native/launch.c`` reads it."""

    starts: tuple[tuple[int, int], ...]
    scalars: tuple[int, ...]
    fixed_words: bytes
    job: bytes
    hazards: bytes
    driver: int
    scratch_bytes: int
    allowance: int
    is_large: bool
    keeper: object


@lru_cache(maxsize=1024)
def machine_code(generator: Generator, nest: Nest, use_cache: bool) -> Compiled:
    """Return the machine code for a nest."""
    return aside(partial(generator.compile, nest, use_cache))


def compile_nest(
    nest: Nest, use_cache: bool, load: Callable[[str, bool], llvm.Code] = TieredCode
) -> Compiled:
    """Return new machine code for a nest, which `load` makes from its text."""
    has_half = llvm.toolchain().processor.has_half
    if not has_half and any(i.dtype == np.half for i in nest.kernel.body):
        raise UnsupportedError("this processor has no float16")
    module = render(LlvmEmitter(nest))
    loops = tuple(map(inner_loop, module.calls))
    if any(nest.spacings):  # With the least effort, LLVM would shuffle an element at a time.
        load = llvm.toolchain().load
    return Compiled(module, load(module.source, use_cache), loops)


def _nest(step: Step, vector: int) -> Nest:
    """Return the nest for a step: two registers wide, so that dependent operations overlap."""
    processor = llvm.toolchain().processor
    width = min(2 * processor.vector_bytes // step.kernel.widest_itemsize, 64)
    if step.extents[vector] < 2 * width and step.extents[vector] % width:
        width = max(width // 2, 1)
    nest = vectorize.nest(step, vector, width, width * _TILE_VECTORS, "efdFD", processor.has_fma)
    return nest._replace(spacings=vectorize.spacings(step, vector, processor.vector_bytes == 64))


LLVM = Generator(_nest, compile_nest)


def nest_for(step: Step, generator: Generator) -> tuple[Nest, Step, list[int]]:
    """Return a step's nest, the step as that nest runs it, and the operands to repack first."""
    vector = vectorize.vector_loop(step)
    packed, moved = vectorize.repacked(step, vector)
    return generator.nest(packed, vector), packed, moved


def row(box: Box, kernel: int, load_shift: int = 0, store_shift: int = 0) -> list[int]:
    """Return a row of a chunk, as the driver reads it."""
    return [kernel, load_shift, store_shift, *(s for s, _ in box), *(stop for _, stop in box)]


class Launch:
    """Everything about running a step that does not depend on its data."""

    def __init__(self, step: Step, generator: Generator, use_cache: bool) -> None:
        self.nest, self.step, self._repacked = nest_for(step, generator)
        self._given, self.has_run = step, False
        self.compiled = machine_code(generator, self.nest, use_cache)
        self.driver = threads.driver(use_cache)
        self.work = step.size * step.kernel.cost
        kernel, module = step.kernel, self.compiled.module
        self.may_raise = not all(is_numpys(ufunc) for ufunc, _ in module.calls)

        cached = step.row_size * (1 if kernel.reduced[self.nest.vector] else self.nest.tile)
        cache_bytes = (cached * kernel.widest_itemsize // CACHE_LINE + 2) * CACHE_LINE
        self.scratch_bytes = module.cache_count * cache_bytes + module.tile_bytes

        self._fixed_words = array("q", [cache_bytes])
        for access, operand in zip(self.step.accesses, kernel.operands, strict=True):
            unit = 1 if access.slot == NO_MEMORY else operand.dtype.itemsize
            for stride, *wrap in zip(access.strides, access.shifts, access.periods, strict=True):
                self._fixed_words.extend((stride * unit, *wrap))
        self._fixed_words.extend(word for loop in self.compiled.loops for word in loop.pointers)

    @cached_attribute
    def is_large(self) -> bool:
        """Whether the results are too large to stay in the cache, and come in long runs."""
        step, stores = self.step, self.step.kernel.stores
        itemsize = step.kernel.operands[stores[0].operand].dtype.itemsize
        run_bytes = step.extents[self.nest.vector] * itemsize
        in_long_runs = run_bytes % CACHE_LINE == 0 or run_bytes >= 32 * CACHE_LINE
        written = sum(step.operand_bytes(store.operand) for store in stores)
        is_in_order = list(self.nest.order) == sorted(self.nest.order)
        return in_long_runs and is_in_order and written >= limits.STREAM_BYTES

    @cached_attribute
    def _boxes(self) -> list[tuple[int, Box]]:
        count = min(self.work // limits.CHUNK_WORK, _USUAL_CHUNKS)
        count = max(count, self.work // _LARGEST_CHUNK_WORK, 1)
        if self.step.kernel.scatters_in_order:
            count = 1
        elif self.step.kernel.scatters:  # Each part has tables of its own to fill and to combine.
            count = min(count, max(self.step.size // (_VALUES_PER_ENTRY * self._results), 2))
        return list(boxes(self.step, count))

    @cached_attribute
    def _results(self) -> int:
        """The elements that each reduction or scatter stores."""
        step = self.step
        reaches = (step.accesses[store.operand].reach for store in step.kernel.scatters)
        return next((reach[1] + 1 for reach in reaches if reach), step.size // step.row_size)

    @cached_attribute
    def _chunks(self) -> Chunks:
        return self.chunks(kernel=0)

    def chunks(self, kernel: int) -> Chunks:
        """Return the whole step, a box to a chunk, for a job in which it is number `kernel`."""
        rows = self._results  # each part has its own partial results
        chunks = [[row(box, kernel, store_shift=part * rows)] for part, box in self._boxes]
        return Chunks(chunks, self.work)

    def recipe(self) -> Recipe | None:
        """Return the core's form of this launch, unless it takes more than a frame and a job."""
        has_partials = self._boxes[-1][0] or self.step.kernel.scatters
        if self._repacked or self.compiled.preamble or self.may_raise or has_partials:
            return None
        step, chunks = self.step, self._chunks
        return Recipe(
            tuple(step.starts),
            step.scalars,
            self._fixed_words.tobytes(),
            array("q", [*chunks.header, self.compiled.code.address]).tobytes(),
            array("q", [word for hazard in overlap.hazards(step) for word in hazard]).tobytes(),
            self.driver.address,
            self.scratch_bytes,
            chunks.allowance,
            self.is_large,
            self,
        )

    def frame(self, arguments: Arguments, streams: bool) -> tuple["array[int]", object]:
        """Return the kernel's arguments, and the temporary buffers that they point to."""
        self.compiled.code.expect(self.work)
        if self._repacked:
            arguments = dict(arguments)
            for operand in self._repacked:
                nbytes = self.step.operand_bytes(operand)
                arguments[self.step.accesses[operand].slot] = HostBuffer.allocate(nbytes), 0
                original = operand_view(self._given, operand, arguments)
                operand_view(self.step, operand, arguments)[...] = original
        words = array("q", self.compiled.preamble)
        for slot, start in self.step.starts:
            if slot != NO_MEMORY:
                buffer, offset = arguments[slot]
                start += buffer.address + offset
            words.append(start)
        for slot in self.step.scalars:
            words.frombytes(arguments[slot].tobytes().ljust(SCALAR_BYTES, b"\0"))
        words.append(streams)
        return words + self._fixed_words, arguments

    def run(
        self, arguments: Arguments, thread_count: int, overwrite: Overwrite | None, streams: bool
    ) -> int:
        """Run the step, where no store overlaps a load of other elements. Return its status."""
        parts = self._boxes[-1][0] + 1
        given, partials = arguments, self._partials(parts)
        if partials:
            arguments = {**arguments, **partials}
        frame, alive = self.frame(arguments, streams and self.is_large)
        job = make_job(self._chunks, [(self, frame)])
        if overwrite is None:
            job.run(thread_count, can_cancel=True)
        else:
            overwrite.apply(lambda: (job.run(thread_count, can_cancel=False), alive))
        return job.status | (self._combine(partials, parts, given) if partials else 0)

    def _partials(self, parts: int) -> dict[int, tuple[HostBuffer, int]]:
        """Return, by slot, room for each part's result of the scatters and the split reductions."""
        step, partials = self.step, {}
        for value, operand in step.kernel.stores:
            op, dtype, _, ufunc = step.kernel.body[value]
            if op is SCATTER or (op is REDUCE and parts > 1):
                buffer = HostBuffer.allocate(parts * step.operand_bytes(operand))
                partials[step.accesses[operand].slot] = buffer, 0
                if op is SCATTER:
                    buffer.memory.view(dtype)[...] = exact_identity(ufunc, dtype)
        return partials

    def _combine(self, partials: Arguments, parts: int, arguments: Arguments) -> int:
        step = self.step
        with signals.Recorder() as recorder:
            for value, operand in step.kernel.stores:
                slot = step.accesses[operand].slot
                if slot in partials:
                    op, dtype, _, ufunc = step.kernel.body[value]
                    stacked = partials[slot][0].memory.view(dtype).reshape(parts, -1)
                    result = arguments[slot][0].memory.view(dtype)
                    if op is SCATTER:  # A wider dtype would be slow for a large table.
                        ufunc.reduce(stacked, 0, dtype, result, initial=None)
                    else:
                        result[...] = combined(ufunc, stacked)
        return recorder.status


def make_job(chunks: Chunks, kernels: Sequence[tuple[Launch, "array[int]"]]) -> Job:
    """Return a job whose chunks name the given launches, each with its frame."""
    return Job(
        chunks,
        [(launch.compiled.code, frame) for launch, frame in kernels],
        max(launch.scratch_bytes for launch, _ in kernels),
        any(launch.may_raise for launch, _ in kernels),
        kernels[0][0].driver,
    )
