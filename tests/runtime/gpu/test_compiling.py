"""NVRTC compiles every family of kernel and every operation, and so does hipRTC if it is here.

This needs no GPU.
"""

import ctypes
from ctypes.util import find_library
from functools import partial

import numpy as np
import pytest
from runtime.gpu.families import FAMILIES, input_for
from scipy import special
from support import EVERYTHING_LAZY, steps_for, tuned

import arrayproto as ap
from arrayproto.backends.api import storages_in
from arrayproto.core.batches import QUEUE
from arrayproto.jit.ir.ops import BITCAST, CAST, CODES, DTYPES, IDENTITIES, LOAD, REDUCE
from arrayproto.jit.kernel import Instruction, Kernel, Operand, Store
from arrayproto.jit.render.c import dialects, ops
from arrayproto.jit.render.c.language import C
from arrayproto.jit.render.gpu import sweeps
from arrayproto.jit.render.gpu.tiling import Tiling
from arrayproto.ops.fused import scatters
from arrayproto.runtime import copies
from arrayproto.runtime.gpu import tiles
from arrayproto.runtime.gpu.cuda import compiler
from arrayproto.runtime.gpu.cuda.backend import CudaBackend
from arrayproto.runtime.gpu.cuda.device import CudaDevice

pytest.importorskip("cupy", reason="needs NVRTC, from the extra nvrtc, cuda12 or cuda13")

HOPPER, ELF = 90, b"\x7fELF"
AMD_WARPS = {"gfx90a": 64, "gfx1100": 32}
HIPRTC = find_library("hiprtc")
UFUNCS = {f for module in (np, special) for f in vars(module).values() if isinstance(f, np.ufunc)}


def render(tiling, dialect=dialects.CUDA):
    return sweeps.render(tiling, range(len(tiling.packed)), partial(C, dialect))


def tiling_of(step):
    return tiles.choose(step, tiles.misalignments_in_slots(step), CudaDevice.capacity)


def with_hiprtc(library, source, architecture):
    """Make the calls that CuPy's build for ROCm makes, which cannot be installed beside CUDA's."""
    program, size = ctypes.c_void_p(), ctypes.c_size_t()
    options = [text.encode() for text in (*compiler.HIP_OPTIONS, f"--offload-arch={architecture}")]
    library.hiprtcCreateProgram(ctypes.byref(program), source.encode(), b"fused.cu", 0, None, None)
    given = (ctypes.c_char_p * len(options))(*options)
    what = "ProgramLog" if library.hiprtcCompileProgram(program, len(options), given) else "Code"
    getattr(library, f"hiprtcGet{what}Size")(program, ctypes.byref(size))
    getattr(library, f"hiprtcGet{what}")(program, result := ctypes.create_string_buffer(size.value))
    library.hiprtcDestroyProgram(ctypes.byref(program))
    assert what == "Code", result.value.decode()
    return result.raw


@pytest.fixture(params=["sm_90", *AMD_WARPS])
def compiles(request):
    """Give a function that tells whether a tiling becomes machine code."""
    if request.param == "sm_90":
        return lambda tiling: compiler.compile_source(render(tiling).source, HOPPER)[:4] == ELF
    if not HIPRTC:
        pytest.skip("needs ROCm's hipRTC")
    library, dialect = ctypes.CDLL(HIPRTC), dialects.HIP._replace(warp=AMD_WARPS[request.param])
    return lambda tiling: ELF in with_hiprtc(library, render(tiling, dialect).source, request.param)


def last_store(storage):
    stores = [w.store for batch in QUEUE for w in batch.writes if w.buffer is storage.buffer]
    return stores[-1]


def tilings_of(name):
    """Record a program, and plan it as the GPU would."""
    program, shape, dtype, _ = FAMILIES[name]
    storages = list(storages_in([program(ap.JITEnabledArray(input_for(shape, dtype)))]))
    roots = [storage.value or last_store(storage) for storage in storages]
    return list(map(tiling_of, steps_for(roots, CudaBackend, in_place=storages[0].value is None)))


@pytest.mark.parametrize("is_wide", [False, True])
@pytest.mark.parametrize("name", FAMILIES)
def test_family(name, is_wide, compiles):
    with tuned(EVERYTHING_LAZY | ({"WIDE_INDEX_SIZE": 0} if is_wide else {})):
        tilings = tilings_of(name)
    wanted = FAMILIES[name][3] | {"is_wide": is_wide}
    assert any(wanted.items() <= tiling._asdict().items() for tiling in tilings)
    assert all(map(compiles, tilings))


def one_kernel_for(operations, reduces=False):
    """Return a tiling that stores each `(op, input dtypes, output dtype, param)`."""
    inputs = list({dtype: None for _, dtypes, _, _ in operations for dtype in dtypes})
    body = [Instruction(LOAD, dtype, (), number) for number, dtype in enumerate(inputs)]
    operands, stores = [Operand(dtype, (True,), (False,)) for dtype in inputs], []
    for op, dtypes, output, param in operations:
        stores.append(Store(len(body), len(operands)))
        body.append(Instruction(op, output, tuple(map(inputs.index, dtypes)), param))
        operands.append(Operand(output, (not reduces,), (False,)))
    kernel = Kernel((reduces,), reduces, tuple(operands), tuple(body), tuple(stores))
    return Tiling(kernel, 1, 1, 64, 64, (False,) * len(operands), False, None, False, False, False)


@pytest.mark.parametrize("code", CODES)
def test_every_operation(code, compiles):
    dtype = np.dtype(code)
    operations = [(CAST, [dtype], to, 0) for to in DTYPES if dtype.kind != "c" or to.kind in "cb"]
    for ufunc in UFUNCS:
        for loop in (types for types in ufunc.types if types[0] == code):
            inputs, outputs = ([np.dtype(c) for c in side] for side in loop.split("->"))
            if DTYPES.issuperset(inputs) and ops.expression(ufunc, inputs):
                operations += [(ufunc, inputs, to, at) for at, to in enumerate(outputs)]
    assert len(operations) > 30
    assert compiles(one_kernel_for(operations))


@pytest.mark.parametrize("code", "?bQfdD")
def test_every_reduction(code, compiles):
    dtype = np.dtype(code)
    ufuncs = [f for f in IDENTITIES if f"{code}{code}->{code}" in f.types]
    totals = [(REDUCE, [dtype], dtype, f) for f in (ufuncs if dtype.kind != "c" else [np.add])]
    assert compiles(one_kernel_for(totals, reduces=True))


def test_a_card_newer_than_nvrtc_gets_ptx_with_16_byte_accesses_and_exact_arithmetic():
    with tuned(EVERYTHING_LAZY):
        (tiling,) = tilings_of("packed")
    ptx = compiler.compile_source(render(tiling).source, 999).decode()
    assert "ld.global.v4." in ptx
    assert "st.global.v4." in ptx
    assert "fma" not in ptx
    assert "ftz" not in ptx


def test_kernels_are_kept_on_disk(tmp_path):
    with tuned(EVERYTHING_LAZY), ap.config(cache_dir=tmp_path):
        source = render(*tilings_of("packed")).source
        code = compiler.compile_source(source, HOPPER)
        (entry,) = tmp_path.rglob("*.kernel")
        identity = entry.stat().st_ino
        assert compiler.compile_source(source, HOPPER) == code
        assert entry.stat().st_ino == identity
        entry.write_bytes(entry.read_bytes()[:-9])
        assert compiler.compile_source(source, HOPPER) == code
        assert compiler.compile_source(source, 80) != code


def test_conversions_of_bfloat16(compiles):
    with tuned(EVERYTHING_LAZY):
        config = ap.MixedPrecisionConfig("bfloat16")
        x = ap.MixedPrecisionArray(ap.JITEnabledArray(np.ones(1000)), config)
        x *= 3
        (storage,) = storages_in([x])
        (step,) = steps_for([last_store(storage)], CudaBackend, in_place=True)
    assert sum(instruction.op is BITCAST for instruction in step.kernel.body) == 2
    assert compiles(tiling_of(step))


@pytest.mark.parametrize("shape", [(700_001,), (301, 3), (24,)])
def test_scatters(shape):
    with tuned(EVERYTHING_LAZY):
        keys = ap.JITEnabledArray(input_for(shape, "q"))
        tables = [
            scatters.reduced_by_offset(ufunc, keys, values, keys.dtype, 5)
            for ufunc, values in ((np.add, 1), (np.minimum, keys * 2), (np.maximum, keys[:1]))
        ]
        tables.append(scatters.sum_in_fixed_point(keys, keys / 3, 5))
    steps = steps_for([storage.value for storage in storages_in(tables)], CudaBackend)
    assert sum(len(step.kernel.scatters) for step in steps) == 5
    tilings = [tiling_of(step) for step in steps if step.kernel.scatters]
    assert all(tiling.team == tiling.block for tiling in tilings)
    for step in (*steps, copies.fill(keys.dtype, 5)):
        assert compiler.compile_source(render(tiling_of(step)).source, HOPPER)[:4] == ELF
