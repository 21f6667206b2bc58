"""Any number of writes may wait. They fuse, and none is lost."""

import ctypes
import random
import weakref

import numpy as np
import pytest
from core.write_scripts import STENCILS, Script
from support import COMPILED, EVERYTHING_LAZY, N, assert_same, kernel_count, run_python, tuned

import arrayproto as ap
from arrayproto.core import batches
from arrayproto.jit.ir import nodes

pytestmark = pytest.mark.usefixtures("hidden_gpu")


def kernels_run(program, *arrays):
    with ap.profile() as profile:
        program(*arrays)
        ap.evaluate(arrays)
    return [event.name for event in profile.events if event.kind == "kernel"]


def test_statements_that_write_fuse_with_each_other():
    def react(u, v):
        growth = u * v * v
        u += 1 - growth
        v += growth * u

    plain = np.linspace(0, 1, N), np.linspace(1, 2, N)
    u, v = (ap.wrap(x, "cpu") for x in plain)
    assert len(kernels_run(react, u, v)) == 1
    react(*plain)
    assert_same((u, v), plain)


def test_a_store_that_is_overwritten_unread_is_dropped():
    def overwrite(x, y):
        x[1:] = np.exp(y[1:])
        x[1:] = y[1:] + 1

    assert kernels_run(overwrite, *(ap.wrap(np.ones(N), "cpu") for _ in "xy")) == ["add"]


def test_a_write_to_an_array_that_dies_frees_its_memory_at_once():
    x = ap.evaluate(ap.wrap(np.ones(N), "cpu") * 2)
    memory = weakref.ref(x._storage.buffer.memory)
    x += 1
    del x
    assert memory() is None


@pytest.mark.parametrize("key", [slice(None), slice(1, None)])
def test_results_keep_the_writes_of_an_array_that_dies(key):
    x, other = ap.evaluate(*(ap.wrap(np.ones(N), "cpu") * k for k in (2, 5)))
    other *= 2
    x += other
    doubled = x[key] * 2
    del x, other
    assert_same(doubled, np.full(N, 24.0)[key])


@pytest.mark.parametrize("key", [..., slice(1, None)])
@pytest.mark.parametrize("size", [1000, 100_000, N])
def test_nothing_waits_on_an_array_whose_address_was_taken(size, key):
    x = ap.wrap(np.ones(size))
    element = ctypes.c_double.from_address(x[key].ctypes.data)
    for _ in range(300):
        x[:] = 1
        result = x * 2 + 1
        assert element.value == 1
        element.value = 5
        assert result[key][0] == 3
    memory = weakref.ref(np.asarray(x).base if size == N else x._view)
    del x, result
    assert memory() is None


def test_named_temporaries_of_a_loop_are_never_stored():
    def diffuse(u):
        for _ in range(6):
            curvature = u[:-2] - 2 * u[1:-1] + u[2:]
            u[1:-1] += 0.1 * curvature

    assert len(kernels_run(diffuse, ap.wrap(np.ones(N, "f"), "cpu"))) == 6


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("steps", [2, 7, 40])
@pytest.mark.parametrize("stencil", STENCILS)
def test_steps_of_a_stencil_that_run_tile_by_tile(stencil, steps, threads, rng):
    data = rng.integers(0, 99, (2, 1201, 19))
    sides = []
    small_tiles = {"CHAIN_BYTES": 0, "WAVE_BYTES": 500, "WINDOW_BYTES": 500}
    with tuned(COMPILED | EVERYTHING_LAZY | small_tiles), ap.config(threads=threads):
        for convert in (np.array, ap.JITEnabledArray, ap.AutoDevice):
            names = {"np": np, "u": convert(data[0]), "c": convert(data[1]), "kept": 0}
            exec(f"for step in range({steps}): {stencil}", names)
            sides.append((names["u"], names["kept"]))
        assert_same(sides[1:], [sides[0]] * 2)


@pytest.mark.parametrize("use", ["", "c[:] = kept; del kept"])
def test_a_chain_does_not_overwrite_what_a_reader_was_forwarded(use):
    program = f"""if True:
        u[1:-1] = c + 1
        kept = u[1:-1] * 2
        for _ in range(3):
            u[1:-1] = u[:-2] + u[2:]
        {use}
    """
    sides = []
    with tuned(COMPILED | EVERYTHING_LAZY | {"CHAIN_BYTES": 0}):
        for convert in (np.array, ap.JITEnabledArray):
            names = {"u": convert(np.arange(3000)), "c": convert(np.arange(2998) ** 2)}
            exec(program, names)
            sides.append([np.array(names[name]) for name in ("u", "c" if use else "kept")])
    assert_same(sides[1], sides[0])


def test_writes_do_not_keep_dead_arrays_alive():
    memories = []
    with tuned({"MAX_RETAINED_BYTES": N}):
        for _ in range(6):
            plain = np.ones(N)
            memories.append(weakref.ref(plain))
            x = ap.wrap(plain, "cpu", copy=False)
            del plain
            x[1:] = 3
    assert [memory() is None for memory in memories] == [True] * 5 + [False]
    assert x[1] == 3


@pytest.mark.usefixtures("compiled")
def test_a_stencil_on_a_large_array_makes_one_pass_for_several_steps():
    def smooth(u):
        for _ in range(10):
            u[1:-1] = u[:-2] + u[2:]

    assert kernels_run(smooth, ap.wrap(np.ones(2**20), "cpu")) == ["10 steps of add"]


def test_explain_shows_every_waiting_write():
    u = ap.wrap(np.ones(N), "cpu")
    kept = u[:-1] * 2
    u[1:] += kept
    u[:-1] += u[1:]
    assert kernel_count(u) == 2


@pytest.mark.parametrize("seed", range(24))
def test_random_writes(wrap, seed):
    script = Script(seed, wrap)
    with tuned({"MAX_WAITING_BATCHES": 2 + seed % 8}):
        script.run(30)
        script.check()


LIMITED = """
    import resource, warnings, numpy as np, psutil, pytest, arrayproto as ap
    def leave(megabytes):
        used = psutil.Process().memory_info().vms
        resource.setrlimit(resource.RLIMIT_AS, (used + megabytes * 2**20, -1))
"""


def test_writes_go_on_where_there_is_no_room_to_load_llvm():
    program = """
    x = ap.wrap(np.zeros(1_000_000), "cpu")
    leave(100)
    for step in range(1, 101):
        x += 1
        assert x[0] == step
    print("done")
    """
    assert run_python(LIMITED + program) == "done\n"


@pytest.mark.parametrize("is_mended", [True, False])
def test_a_write_that_does_not_fit_holds_up_only_its_own_array(is_mended):
    program = f"""
    big, other = ap.wrap(np.ones(20_000_000), "cpu"), ap.wrap(np.ones(300_000), "cpu")
    ap.evaluate(np.sin(ap.wrap(np.ones(10**6), "cpu")))
    leave(60)
    big[:] = big[::-1] + 1
    for _ in range(40):
        other[1:] += other[:-1] * 0 + 1
    assert other[-1] == 41
    with pytest.raises(MemoryError):
        big[0]
    other += 1
    assert other[-1] == 42
    if {is_mended}:
        leave(1000)
        print(big[0])
    else:
        with pytest.warns(RuntimeWarning, match="again, and is dropped"):
            print(big[0])
    """
    assert run_python(LIMITED + program) == ("2.0\n" if is_mended else "1.0\n")


def test_a_write_that_reads_foreign_memory_does_not_wait():
    with tuned(COMPILED | EVERYTHING_LAZY):
        x, plain = ap.wrap(np.zeros(N), "cpu"), np.ones(N)
        x += 1
        x += plain
        plain[:] = 5
        assert_same(x, np.full(N, 2.0))


def test_writes_to_the_channels_of_an_array_share_one_kernel():
    def program(f):
        for k in range(9):
            f[:, :, k] = np.roll(f[:, :, k], k // 3 - 1, axis=0)
            f[:, :, k] = np.roll(f[:, :, k], k % 3 - 1, axis=1)
        return f

    data = np.random.default_rng(0).random((600, 500, 9))
    ours = program(ap.evaluate(ap.wrap(data, "cpu")))
    assert [len(batch.writes) for batch in batches.QUEUE] == [9]
    assert_same(ours, program(data))


def test_spans_that_are_told_apart_share_no_byte():
    choose, separated = random.Random(0).choice, 0

    def random_view():
        dtype, shape = np.dtype(choose("Bfd")), (choose([1, 2, 5]), choose([1, 3]))
        strides, offset = (
            (choose([-6, 4, 6, 12]), choose([-2, 1, 2, 3])),
            choose(range(200, 240, 4)),
        )
        starts = offset + dtype.itemsize * np.add.outer(
            *map(np.multiply, map(range, shape), strides)
        )
        span = batches.span_of(nodes.index(shape, strides, dtype), offset)
        return span, set(np.add.outer(starts, range(dtype.itemsize)).ravel())

    for _ in range(3000):
        (first, its_bytes), (second, others) = random_view(), random_view()
        if not batches.may_meet(first, second):
            assert its_bytes.isdisjoint(others)
            separated += first[0] < second[0] < first[1]
    assert separated > 50
