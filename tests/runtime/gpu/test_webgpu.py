"""What is particular to WebGPU: its own arithmetic, its limits, and adapters unlike this one."""

import gc
import os
import re
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from runtime.gpu.families import FAMILIES, input_for
from support import assert_same, check, run_python, tuned

import arrayproto as ap
from arrayproto.backends import gpu
from arrayproto.jit.render.wgsl.dtypes import INT64
from arrayproto.runtime.gpu import webgpu
from arrayproto.runtime.gpu.gpu import Capacity

FUNCTIONS = """exp exp2 expm1 log log2 log10 log1p power cbrt hypot sin cos tan sinh cosh tanh
    arcsin arccos arctan arctan2 arcsinh arccosh arctanh""".split()


class Coarse(webgpu.WebGpuDevice):
    """Does as badly as WGSL lets a GPU: it flushes subnormal f32, and divides roughly."""

    def compile(self, source):
        flushed = (
            "fn flushed(x: u32) -> u32 { return select(x, x & 0x80000000, x << 1 < 1 << 24); }"
        )
        for pattern, replacement in {
            r"(number_f32\(x: u32.*)\(x \|": r"\1(flushed(x) |",
            r"(fn bits_f32.*return) (.*);": r"\1 flushed(\2);",
            r"\((1 / x|inverseSqrt\(x\))\)": r"(bitcast<f32>(bitcast<u32>(\1) + 2))",
        }.items():
            source = re.sub(pattern, replacement, source)
        return super().compile(f"{flushed}\n{source}")


class LikeMetal(webgpu.WebGpuDevice):
    """Has no f64, and the tilings of a real GPU."""

    def __init__(self, target, number):
        super().__init__(target, number, {INT64})
        self.capacity = Capacity()


KINDS = {
    "webgpu": webgpu.WebGpuDevice,
    "coarse": Coarse,
    "bare": partial(Coarse, features=set()),
    "like metal": LikeMetal,
}


@pytest.fixture
def on(target, monkeypatch):
    """Give a function that returns the way to wrap for a kind of device. Nothing may fall back."""
    target("webgpu")

    def wrapper(kind):
        backend = gpu._through(partial(KINDS[kind], "webgpu"))
        if kind not in gpu._TARGETS:
            monkeypatch.setitem(
                gpu._TARGETS, kind, gpu._TARGETS["webgpu"]._replace(backend=backend)
            )
        return partial(ap.GPUNdarray, config=ap.GPUConfig(kind))

    with ap.config(fallback="raise"), np.errstate(all="ignore"):
        yield wrapper


def check_falls_back(program, wrap, *arrays):
    with pytest.raises(ap.FallbackError):
        np.asarray(program(*map(wrap, arrays)))
    with ap.config(fallback="allow"):
        check(program, wrap, *arrays)


def awkward(code, rng, count=3000):
    """Return floats of every size, with many where functions change their ways."""
    info, signs = np.finfo(code), rng.choice([-1, 1], count)
    groups = [
        rng.integers(0, 256, count * info.bits // 8, "B").view(code),
        np.resize([0, np.inf, np.nan, info.max, info.tiny, 1, 2, 0.5], count) * signs,
        *(rng.uniform(-bound, bound, count) for bound in (1, 30, info.maxexp)),
        *(centre + signs * 2 ** rng.uniform(-60, 2, count) for centre in (0, 1)),
        signs * info.tiny * 2 ** rng.uniform(-info.nmant, 30, count),
        np.rint(2 ** rng.uniform(0, 30, count)) * (np.pi / 2),
    ]
    return rng.permutation(np.concatenate(groups, dtype=code))


@pytest.mark.parametrize(("kind", "code"), [("bare", "e"), ("bare", "f"), ("coarse", "d")])
def test_arithmetic_has_numpys_bits(kind, code, on, rng):
    def program(x, y):
        rounded = np.floor(x), np.rint(x), x.astype("e"), x.astype("f").astype(code)
        return x + y, x - x, x * y, x * y + x, x / y, np.sqrt(x), x % y, x * 0, *rounded, x < y

    x, y = awkward(code, rng, 20_000), awkward(code, rng, 20_000)
    for got, want in zip(program(*map(on(kind), (x, y))), program(x, y), strict=True):
        assert_same(got, want)
        assert_same(np.signbit(np.asarray(got))[want == 0], np.signbit(want)[want == 0])


@pytest.mark.parametrize(("kind", "code"), [("bare", "f"), ("coarse", "d")])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_are_accurate(name, kind, code, on, rng):
    ufunc = getattr(np, name)
    operands = [awkward(code, rng) for _ in range(ufunc.nin)]
    exact = ufunc(*(x.astype(np.longdouble) for x in operands))
    assert_same(ufunc(*map(on(kind), operands)), exact.astype(code), ulps=2)


@pytest.mark.parametrize(("kind", "code"), [("bare", "f"), ("coarse", "d")])
def test_whole_results_are_exact(kind, code, on):
    bases, exponents = (grid.astype(code) for grid in np.mgrid[-11:12, :7])
    whole, wrap = np.arange(11, dtype=code), on(kind)
    powers = (bases.astype(int) ** exponents.astype(int)).astype(code)
    assert_same(np.power(wrap(bases), wrap(exponents)), powers)
    assert_same(np.log10(wrap((10 ** whole.astype(int)).astype(code))), whole)
    assert_same(np.log2(np.exp2(wrap(-whole))), -whole)
    assert_same(np.cbrt(wrap(whole * whole * whole)), whole)


def test_an_adapter_without_64_bits(on, rng):
    def program(x, n):
        sums = x.sum(axis=0), x.mean(axis=1), n.sum(axis=1, dtype="i"), (n > 2).any(axis=0)
        return *sums, x @ x.T, np.roll(n, 3) // -3, x.astype("I"), n.astype("f") * x

    x, n = input_for((70, 64), "f"), input_for((70, 64), "i")
    check(program, on("bare"), x, n)
    check_falls_back(lambda x: x / 3, on("bare"), rng.random(100))
    check_falls_back(lambda x: x.astype("d"), on("bare"), x)
    check_falls_back(lambda n: n.sum(axis=0), on("bare"), n)


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_without_f64(family, on):
    program, shape, code, _ = FAMILIES[family]
    data = input_for(shape, {"d": "f", "D": "F"}.get(code, code))
    check(program, on("like metal"), data)


def test_indices_of_64_bits_need_the_feature(on):
    with tuned({"WIDE_INDEX_SIZE": 1}):
        check_falls_back(lambda x: x[::-1] + 1, on("bare"), input_for((9, 7), "i"))


@pytest.mark.parametrize("code", "?bhe")
def test_threads_that_share_a_word_lose_no_writes(code, on):
    def program(x, y):
        x[1::3], x[2:-1:3] = y[::3], y[::-3]
        return x

    check(program, on("webgpu"), np.zeros(30_001, code), input_for(30_000, code))


def test_copies_that_are_not_whole_words(on, rng, monkeypatch):
    monkeypatch.setattr(webgpu, "_TRANSFER_BYTES", 8)
    want = rng.integers(0, 256, 29, "B")
    buffer = on("webgpu")(want)._storage.buffer
    for start, size in np.ndindex(5, 21):
        want[start : start + size], got = rng.integers(0, 256, size), np.empty_like(want[size:])
        buffer.write(start, want[start : start + size])
        buffer.read(size, got)
        assert_same(got, want[size:])


def test_more_blocks_than_an_axis_takes(on, monkeypatch):
    wrap = on("webgpu")
    monkeypatch.setitem(wrap([0])._backend.gpu.limits, "max-compute-workgroups-per-dimension", 5)

    def program(x):
        x += 1  # a spare block would do this twice
        return x, x.sum(axis=1), x.T @ x

    check(program, wrap, input_for((19, 300), "f"))
    check_falls_back(lambda x: x + 1, wrap, input_for(10**5, "f"))


def test_too_many_buffers(on, monkeypatch):
    wrap = on("webgpu")
    monkeypatch.setitem(wrap([0])._backend.gpu.limits, "max-storage-buffers-per-shader-stage", 3)
    check_falls_back(lambda a, b, c: a ^ b | c, wrap, *input_for((3, 100), "I"))


def test_a_buffer_that_is_too_large(on, monkeypatch):
    wrap = on("webgpu")
    monkeypatch.setattr(wrap([0])._backend.gpu, "largest_bytes", 4096)
    check_falls_back(lambda x: x + 1, wrap, input_for(2000, "f"))


def test_long_loops_are_not_cut_short(on):
    with ap.config(fallback="allow"):
        check(lambda x: x.prod(), on("webgpu"), np.append(np.ones(10**6), 3))
        check(lambda x: x @ x.T, on("webgpu"), np.ones((2, 70_000), "f"))


def test_memory_from_a_cycle_of_garbage_is_good(on):
    cycle = [on("webgpu")(np.ones(12_345))]
    cycle.append(cycle)
    del cycle
    gc.collect(1)
    check(np.negative, on("webgpu"), np.ones(12_345))


def test_threads(on):
    wrap = on("webgpu")
    with ThreadPoolExecutor(4) as pool:
        totals = pool.map(lambda n: (wrap(np.arange(1000)) + n).sum(), range(40))
    assert list(totals) == [499_500 + 1000 * n for n in range(40)]


def test_fork_and_exit(on):
    source = """
        import os, sys
        import numpy as np
        import arrayproto as ap
        os.dup2(1, 2)
        x = ap.wrap(np.ones(10**6), "webgpu")
        x += 1
        if os.fork() == 0:
            try:
                x.sum()
            except ap.BackendUnavailableError as error:
                sys.exit(print(error) or 3)
        print(os.wait()[1] >> 8, x.sum())
        x += 1
    """
    unset = {name: value for name, value in os.environ.items() if name != "XDG_RUNTIME_DIR"}
    lines = run_python(source, env=unset | {"PYTHONWARNINGS": "ignore"}).splitlines()
    assert lines == ["WebGPU does not work after a fork; use 'spawn'", "3 2000000.0"]


def test_without_wgpu_and_without_an_adapter(on):
    source = """
        import sys
        import arrayproto as ap
        sys.modules["wgpu"] = None
        for attempt in range(2):
            for name in ("webgpu", "metal"):
                try:
                    ap.wrap([1], name)
                except ap.BackendUnavailableError as error:
                    print(error)
            del sys.modules["wgpu"]
    """
    hidden = dict.fromkeys(["VK_ICD_FILENAMES", "VK_DRIVER_FILES"], os.devnull)
    *no_wgpu, no_adapter, no_mac = run_python(source, env=os.environ | hidden).splitlines()
    assert ["pip install 'arrayproto[webgpu]'" in message for message in no_wgpu] == [True, True]
    assert "mesa-vulkan-drivers" in no_adapter
    assert "backend='webgpu'" in no_mac
