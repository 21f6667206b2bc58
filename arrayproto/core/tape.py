"""Machine code for the compiled core's tape, on which arrays of middle size defer their operations.

``common/native/tape.h`` describes the tape. The core asks for a kernel once it has spent as long on
one kind of tape as compiling takes, and uses the code from whenever that is ready.
"""

import struct
from collections.abc import Sequence
from functools import partial
from itertools import islice

import numpy as np

from arrayproto.common import limits
from arrayproto.common.settings import setting
from arrayproto.jit.ir import signals
from arrayproto.jit.ir.ops import CAST, CODES, LOAD, SCALAR, WHERE, DType, Kind, Op, traits
from arrayproto.jit.kernel import Access, Instruction, Kernel, Operand, Step, Store
from arrayproto.runtime.base import Backend
from arrayproto.runtime.cpu import launch, llvm, vectorize
from arrayproto.runtime.cpu.backend import CpuBackend
from arrayproto.runtime.cpu.compiler import Compilation

# These are as in ``common/native/tape.h`` and ``workers.h``.
_FIRST_INPUT, _FIRST_SCALAR, _SCRATCH_BYTES = 48, 80, 2**18

# A tape also runs without machine code, so its compile must not delay those that the program waits
# for. They come in bursts, and a pause as long as this many of them shows that a burst is over.
_LULL_COMPILES = 8

# No kernel is specialised for this extent or this stride, so their code serves all others.
_ANY_LONG_EXTENT, _ANY_STRIDE = 4096, vectorize.WIDEST_SPACING + 1
_DTYPES: dict[int, DType] = {np.dtype(code).num: np.dtype(code) for code in CODES}
_OPS: dict[int, Op] = {
    id(op): op for op in (CAST, WHERE, *vars(np).values()) if isinstance(op, Kind | np.ufunc)
}

# By signature, the core's state of a kind of tape. Its first word is the address of the code.
KERNELS: dict[bytes, bytearray] = {}
_code: list[launch.Compiled] = []


def _step_for(words: Sequence[int]) -> Step:
    """Return a step for the words of a signature. Its sizes stand for any."""
    rank, input_count, *rest, has_store, is_store_contiguous = words
    unread = iter(rest)
    operands: list[Operand] = []
    accesses: list[Access] = []
    body: list[Instruction] = []
    stores: list[Store] = []
    values: dict[int, int] = {}

    def add_operand(dtype: DType, moves: int, is_contiguous: int) -> int:
        along = tuple(bool(moves >> loop & 1) for loop in range(rank))
        outer = (moving * _ANY_STRIDE for moving in along[:-1])
        strides = *outer, along[-1] * (1 if is_contiguous else _ANY_STRIDE)
        operands.append(Operand(dtype, along, (False,) * rank))
        accesses.append(Access(len(accesses), 0, strides, (0,) * rank, (0,) * rank))
        return len(operands) - 1

    def add(instruction: Instruction) -> int:
        body.append(instruction)
        return len(body) - 1

    def argument(number: int, dtype: DType) -> int:
        if number != _FIRST_SCALAR:
            return values[number]
        return add(Instruction(SCALAR, dtype, (), sum(earlier.op is SCALAR for earlier in body)))

    for number in range(input_count):
        kind, moves, is_contiguous = islice(unread, 3)
        operand = add_operand(_DTYPES[kind], moves, is_contiguous)
        values[_FIRST_INPUT + number] = add(Instruction(LOAD, _DTYPES[kind], (), operand))
    for number, address in enumerate(unread):
        kind, is_stored, arity = islice(unread, 3)
        args = tuple(argument(next(unread), _DTYPES[next(unread)]) for _ in range(arity))
        values[number] = add(Instruction(_OPS[address], _DTYPES[kind], args, 0))
        if is_stored:
            stores.append(Store(values[number], add_operand(_DTYPES[kind], -1, True)))
    if has_store:
        stores.append(Store(len(body) - 1, add_operand(body[-1].dtype, -1, is_store_contiguous)))
    kernel = Kernel((False,) * rank, False, tuple(operands), tuple(body), tuple(stores))
    return Step(kernel, (_ANY_LONG_EXTENT,) * rank, tuple(accesses), (), {}, ())


def _compile(signature: bytes, use_cache: bool) -> None:
    step = _step_for(np.frombuffer(signature, np.intp).tolist())
    nest = launch.LLVM.nest(step, len(step.extents) - 1)
    compiled = launch.compile_nest(nest, use_cache, llvm.toolchain().load)
    if not compiled.loops and compiled.module.tile_bytes <= _SCRATCH_BYTES:
        _code.append(compiled)
        struct.pack_into("P", KERNELS[signature], 0, compiled.code.address)


def request(signature: bytes, backend: Backend) -> None:
    """Start to compile a kind of tape. If that fails, the core goes on with NumPy's loops."""
    use_cache = backend.uses_cache if isinstance(backend, CpuBackend) else setting("use_cache")
    lull = _LULL_COMPILES * limits.COMPILE_SECONDS
    Compilation(partial(_compile, signature, use_cache), is_eager=True, lull=lull)


def report(operations: Sequence[tuple[Op, int, int]], are_errors_pooled: bool) -> None:
    """Warn of floating-point errors. Each op comes with those found, and those to warn of."""
    named = [
        (getattr(op, "__name__", str(op)), op, errors, warns) for op, errors, warns in operations
    ]
    if are_errors_pooled:
        suspects = [(name, traits(op).signals, warns) for name, op, _, warns in named]
        signals.report(operations[0][1], suspects)
        return
    for name, _, errors, warns in named:
        signals.report(errors, [(name, errors, warns)])
