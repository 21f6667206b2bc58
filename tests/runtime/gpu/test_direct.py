"""The direct path: small statements as flat kernels, and warm plans by their recipes."""

import sys
import threading
from contextlib import contextmanager

import numpy as np
import pytest
from conformance.test_gathers import moving_strides
from support import (
    BY_RECIPES,
    DEVICES_READY,
    assert_same,
    check,
    moves_at_random,
    tuned,
)

import arrayproto as ap
from arrayproto.backends.auto import sites
from arrayproto.common import compiled
from arrayproto.core import batches
from arrayproto.core.handle import backend_of

pytestmark = pytest.mark.skipif(not compiled.IS_ON, reason="it is part of the compiled core")


@pytest.fixture(params=["opencl", "cuda"])
def device(request, target):
    wrap = target(request.param)
    with ap.config(fallback="raise"):
        yield wrap


def whole_numbers(*shape):
    """Return floats whose sums and products are exact in any order."""
    return np.random.default_rng(0).integers(-9, 10, shape).astype(float)


@contextmanager
def python_calls():
    names = []
    sys.setprofile(lambda frame, event, _: event == "call" and names.append(frame.f_code.co_name))
    try:
        yield names
    finally:
        sys.setprofile(None)


def test_slices_that_grow_need_no_new_kernels_and_no_plans(device):
    def update(a, rows):
        for i in rows:
            a[i, :i] += 2 * a[i - 1, 1 : i + 1]
            a[i, i] = a[i, :i] @ a[:i, 0]
        return a

    want = whole_numbers(40, 41) % 2
    a = update(device(want), range(2, 4))
    known = len((launcher := backend_of(a).launcher).flat_kernels), len(launcher.recipes)
    with python_calls() as names:
        update(a, range(4, 12))
    assert (len(launcher.flat_kernels), len(launcher.recipes)) == known
    assert not {"realize", "enqueue", "__setitem__", "__getitem__"} & set(names)
    assert_same(a, update(want, range(2, 12)))


def shifted(a):
    a[1:] = a[:-1]
    a[:, :-1] += a[:, 1:]
    a[::-1] = a * 2
    a[:6, :6] = a[:6, :6].T
    return a


def readers_keep_the_old_values(a):
    before, other_rows, copy = a * 2, a[4:] + 1, a.copy()
    a[:4] = before[:4] - 1
    a[0, 0] = 7
    return a, before, other_rows, copy


def a_value_outlives_its_write(a):
    value = a * a + 1
    built_on_it = value - 3
    a[...] = value
    later = value * 2
    a[...] = 0
    return a, value, built_on_it, later


def converted_and_broadcast(a):
    a[1:3] = a[0]
    a[3:, :2] = (a[3:, 2:3] * 2).astype(np.int16)
    a[:, -1] = np.float32(0.1)
    a[0, ::2] = True
    return a


def a_named_result_that_keeps_growing(a):
    total = a[0] * 1
    for i in range(30):
        total = total * 0.5 + a[i % 6]
        a[i % 6] = total
    return a, total


def elements_between_kernels(a):
    seen = [a[2, 3], a[2, 4]]
    a[2, 3] += 1
    seen += a[2, 3], a[2, 4]
    a[2] *= 2
    seen += a[2, 3], a[1, 3]
    a[a > 0] = 1
    a.T[4, 2] = -5
    return [*seen, a[2, 3], a[2, 4], *a[0]]


def few_positions(a):
    index = (abs(a[0]) % 7).astype(np.int32).copy()
    first = a[1][index]
    index[0] = -1
    return first, a[1][index], a[1][index[:0]], a[0, :1] @ a[1, :1], a[0, :0] @ a[1, :0]


@pytest.mark.parametrize(
    "program",
    [
        shifted,
        readers_keep_the_old_values,
        a_value_outlives_its_write,
        converted_and_broadcast,
        a_named_result_that_keeps_growing,
        elements_between_kernels,
        few_positions,
    ],
)
def test_statements(program, device):
    check(program, device, whole_numbers(6, 7))
    assert not batches.QUEUE


def test_a_position_out_of_bounds_is_an_error_at_its_line(device):
    with ap.config(fallback="allow"), pytest.raises(IndexError, match="index 7 is out of bounds"):
        device(np.ones(7))[device(np.array([0, 7]))]


def test_kept_elements_follow_every_kind_of_write(device):
    a = device(np.zeros(3000))

    def through_the_queue():
        with tuned(BY_RECIPES):
            a[5:] += 1
            ap.evaluate(a)

    def on_the_host():
        with ap.config(fallback="allow"):
            np.put(a, [7], 9, mode="clip")

    for write, value in [(through_the_queue, 1), (on_the_host, 9), (lambda: a.fill(2), 2)]:
        assert a[7] != value
        write()
        assert a[7] == value


@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((300, 5), 1),
        ((3, 700), 1),
        ((70, 40), 0),
        ((2, 40_000), 1),
        ((5000, 9), 0),
        ((4, 3, 5), (0, 2)),
    ],
)
def test_each_way_to_reduce(shape, axis, device):
    def reduce(a):
        sums = [a.sum(axis), np.sum(a.T, axis=0, keepdims=True), (a > 0).sum()]
        return *sums, a.max(axis=axis), (a > 8).any(axis), a.mean(axis)

    data = whole_numbers(*shape)
    for got, want in zip(reduce(device(data)), reduce(data), strict=True):
        assert_same(got, want)
        assert np.asarray(got).strides == np.asarray(want).strides or 1 in want.shape


@pytest.mark.parametrize("dtype", ["f", "D"])
@pytest.mark.parametrize("order", ["C", "F"])
def test_small_products(dtype, order, device):
    def multiply(a, b):
        return a @ b, a @ b[:, 0], a[0] @ b, np.dot(a[1], b[:, 1]), (a * 2).dot(b)

    a, b = (whole_numbers(*shape).astype(dtype, order) for shape in [(9, 12), (12, 10)])
    check(multiply, device, a, b)
    assert (device(a) @ device(b)).flags.c_contiguous


def test_a_warm_plan_runs_no_python_between_its_kernels(device):
    def standardize(x):
        return (x - x.mean(axis=0)) / abs(x).max(axis=0) + np.roll(x, 1, 0).sum()

    data = whole_numbers(4096, 8)
    with tuned(BY_RECIPES):
        x = device(data)
        for turn in range(12):  # The same addresses come back, and then a graph replays them.
            x[0, 0] = data[0, 0] = turn
            pending = standardize(ap.evaluate(x))
            with python_calls() as names:
                ap.evaluate(pending)
            assert_same(pending, standardize(data))
            del pending
    assert not {"realize", "bind", "_write_recipe"} & set(names)


def test_a_plan_that_repeats_becomes_a_graph_and_survives_a_refusal(gpu, monkeypatch):
    def run(x):
        return np.asarray((x - x.mean(axis=0)).max(axis=0))

    data = whole_numbers(8192, 8)
    for is_refused in (False, True):
        with tuned(BY_RECIPES):
            # With a pool of its own, the same few addresses come back.
            launcher = backend_of(x := gpu(data, ap.GPUConfig(memory_fraction=0.37))).launcher
            if is_refused:
                monkeypatch.setattr(launcher.gpu, "graph_of", lambda launches: None)
            for _ in range(50):
                assert_same(run(x), run(data))
            replays = [
                r for each in launcher.recipes.values() for r in (each.replays or {}).values()
            ]
            assert any(type(replay) is tuple for replay in replays) != is_refused


def test_a_full_device_loses_nothing(device):
    backend = backend_of(device([]))
    total = backend.pool.limit / backend.config.memory_fraction
    config = ap.GPUConfig(backend.config.backend, memory_fraction=3 * 2**20 / total)
    a, ballast = (ap.GPUNdarray(np.full(150_000, 2.0), config) for _ in range(2))
    before = a + 1
    with pytest.raises(MemoryError, match="memory_fraction"):
        ap.evaluate(before)
    del ballast
    a[1:] = 5
    assert (before[-1], a[0], a[-1]) == (3, 2, 5)


def test_threads_each_see_their_own_writes(device):
    a, failures = device(np.zeros((4, 50))), []

    def count(row):
        for turn in range(1, 60):
            doubled = a[row] * 2
            a[row, 1:] = a[row, :-1] * 0 + turn
            a[row, 0] += 1
            if (a[row, 0], a[row, -1], doubled[-1]) != (turn, turn, 2 * turn - 2):
                failures.append((row, turn))

    threads = [threading.Thread(target=count, args=(row,)) for row in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert not failures
    assert_same(a, np.full((4, 50), 59.0))


def test_an_auto_placed_array_stays_on_the_gpu_without_estimates(device, monkeypatch):
    def relax(u):
        for _ in range(10):
            u[1:-1] = 0.5 * (u[:-2] + u[2:])
            u[0] = u[1] + 1
        return u

    name, want = device([]).device, whole_numbers(600, 600)
    monkeypatch.setattr(sites.find(name), "is_software", False)
    with tuned(DEVICES_READY), moves_at_random():
        u = ap.AutoDevice(want, ap.AutoDeviceConfig(["cpu", name]))
        while ap.evaluate(relax(u)).device == "cpu":
            relax(want)
        with python_calls() as names:
            total = ap.evaluate(relax(u).sum(axis=0))
        assert "choose" not in names
        assert_same(u, relax(relax(want)))
        assert_same(total, want.sum(axis=0), ulps=2**20)
        assert_same(relax(u), relax(want))  # Main memory has a copy now, which must be outdated.


@pytest.mark.parametrize(("ufunc", "code"), [(np.spacing, "e"), (np.arcsin, "D")])
def test_a_ufunc_that_kernels_lack_falls_back_at_its_own_line(ufunc, code, device):
    x = device(np.ones(9, code))
    with pytest.raises(ap.FallbackError):
        ufunc(x)


@pytest.mark.parametrize(
    "view",
    [
        lambda a: a.transpose(2, 0, 1),
        lambda a: np.swapaxes(a[1:, ::-1], 0, 2),
        lambda a: np.broadcast_to(a[:, :1], (2, 3, 4, 5)),
        lambda a: np.flip(a, (0, 2)),
        lambda a: np.diagonal(a, 1),
        lambda a: np.expand_dims(a, axis=1),
    ],
)
@pytest.mark.parametrize("order", "CK")
def test_views_and_their_copies_need_no_python_of_ours(device, view, order):
    data = whole_numbers(3, 4, 5)
    a, want = device(data) + 0, view(data)
    view(a)
    with python_calls() as names:
        got = view(a)
    assert "call_function" not in names
    assert got.base is a
    assert (got.strides, got.flags.writeable) == (want.strides, want.flags.writeable)
    for copy in lambda x: x.copy(order), lambda x: x.astype(np.float32, order):
        assert moving_strides(copy(got)) == moving_strides(copy(want))
        assert_same(copy(got), copy(want))


def test_a_gradient_is_recorded_with_little_python(device):
    def energy(x, steps):
        for _ in range(steps):
            x = np.tanh(0.5 * x) + x * x.sum() / 64
        return x.sum()

    def calls_for(steps):
        gradient, x = ap.grad(energy), device(np.zeros((8, 8)))
        gradient(x, steps), gradient(x, steps)
        with python_calls() as names:
            gradient(x, steps)
        return names

    few, more = calls_for(1), calls_for(4)
    for name in "__call__", "_pull", "visit", "packed", "__array_ufunc__":
        assert more.count(name) == few.count(name)


@pytest.mark.parametrize("dtype", "fd")
@pytest.mark.parametrize("stack", [(), (3,), (2, 1, 3)])
def test_large_products_reach_cublas_from_the_core(gpu, stack, dtype):
    a, b = (whole_numbers(*stack, *shape).astype(dtype) for shape in [(130, 150), (150, 170)])
    layouts = [lambda x: x + 0, lambda x: x.mT.copy().mT, lambda x: x[..., 1:-1, 1:-1]]
    for first, second in [(0, 0), (0, 1), (1, 0), (1, 1), (2, 2)]:
        left, right = layouts[first](gpu(a)), layouts[second](gpu(b))
        with python_calls() as names:
            got = left @ right
        assert "call_ufunc" not in names
        assert_same(got, layouts[first](a) @ layouts[second](b))
        assert got.flags.c_contiguous


def test_a_product_sees_the_writes_before_it_and_none_after(gpu):
    def program(a):
        a[0] += 1
        product = a @ a.T
        a[...] = 0
        product[1] = 5
        return product

    assert_same(program(gpu(whole_numbers(200, 300))), program(whole_numbers(200, 300)))
