"""What fuses, seen through `explain`, and what fusion saves in memory."""

import pickle

import numpy as np
import pytest
from scipy import special
from support import N, assert_same, kernel_count, peak_bytes, steps_for, tuned

import arrayproto as ap
from arrayproto.runtime.cpu import launch
from arrayproto.runtime.cpu.pool import POOL
from benchmarks.common import workloads

pytestmark = pytest.mark.usefixtures("hidden_gpu")


@pytest.mark.parametrize(
    ("expression", "kernels"),
    [
        ("np.where(x > 0, np.exp(-x), np.clip(x, -1, 1)).astype('f') * v", 1),
        ("(x * 2)[::2, ::-1].T + 1", 1),
        ("np.roll(x, 1, 0) + np.roll(x * 2, -1, 1)", 1),
        ("np.outer(v, v).sum(axis=1)", 1),
        ("special.erf(x) * special.expit(x)", 1),
        ("(x * x).sum(axis=0)", 1),
        ("(x * 2).std(axis=1) + (x + 1).argmax(axis=1)", 1),
        ("workloads.softmax(x)", 1),
        ("workloads.layer_norm(x, v, v)", 1),
        ("workloads.option_prices(x, x + 1, x + 2)", 1),
        ("workloads.gravity(v, v + 1, v + 2, v)", 1),
        ("np.maximum(x @ x.T + 1, 0)", 1),
        ("np.linalg.norm(np.diff(x), axis=1)", 1),
        ("x - x.max(axis=0)", 2),
        ("np.exp(x * 2)[:, :, None] * v", 2),
        ("(x * 2).reshape(-1) + 1", 2),
        ("np.sort(x)", 0),
        ("v * 2", 0),
    ],
)
def test_kernel_count(expression, kernels, rng):
    names = {"np": np, "special": special, "workloads": workloads}
    names |= {"x": ap.wrap(rng.random((1000, 600))), "v": ap.wrap(rng.random(600))}
    assert kernel_count(eval(expression, names)) == kernels


@pytest.mark.parametrize("name", workloads.WORKLOADS)
def test_workloads_give_numpys_answer(name):
    program, make_inputs = workloads.WORKLOADS[name]
    inputs = make_inputs(1)
    got, want = (program(*map(convert, inputs)) for convert in (ap.wrap, np.asarray))
    for one_got, one_want in zip(
        *(r if type(r) is tuple else [r] for r in (got, want)), strict=True
    ):
        assert one_got.dtype == one_want.dtype
        eps = np.finfo(one_want.dtype).eps if one_want.dtype.kind == "f" else 0
        assert np.abs(one_got - one_want).max() <= 200 * eps * np.abs(one_want).max()


def test_a_store_fuses_with_its_value_and_with_the_next_update():
    u = ap.wrap(np.ones(N))
    u[1:-1] += 0.1 * (u[2:] - 2 * u[1:-1] + u[:-2])
    u[1:-1] *= 2
    assert kernel_count(u) == 1
    assert "assigned in place" in ap.explain(u)


def test_asking_for_one_sibling_computes_the_others(rng):
    first, *others = workloads.gravity(*(ap.wrap(rng.random(600)) for _ in range(4)))
    assert kernel_count(others) == 1
    np.asarray(first)
    assert kernel_count(others) == 0


def test_a_named_intermediate_is_stored_once_it_has_been_needed_twice():
    e = np.exp(ap.wrap(np.ones(N)))
    e.sum()
    assert kernel_count(e) == 1
    e.max()
    assert kernel_count(e) == 0


def test_work_waits_again_once_the_export_is_gone():
    x = ap.wrap(np.ones(N), copy=False)
    exported = np.asarray(x)[1:]
    assert kernel_count(x * 2) == 0
    del exported
    assert kernel_count(x * 2) == 1


def test_explain_describes_and_runs_nothing():
    x = ap.wrap(np.ones((1000, 500)), "cpu")
    y = x - x.max(axis=0)
    assert repr(ap.explain(y)).splitlines() == [
        "2 kernels, moving 12.0 MB",
        "kernel 1 on cpu: 1000 (reduced) x 500, reads 4.0 MB, writes 4.0 kB",
        "  computes maximum.reduce",
        "  writes float64[500]: a reduction that must finish before it is used",
        "kernel 2 on cpu: 1000 x 500, reads 4.0 MB, writes 4.0 MB",
        "  computes subtract",
        "  writes float64[1000, 500]: a result",
    ]
    assert "fsub <" in ap.explain(y, source=True)
    assert ap.evaluate(y) is y
    assert ap.explain(y, 3).startswith("0 kernels: nothing is pending\n")


def test_evaluate_passes_other_values_through():
    plain, pending = np.ones(2), {"y": [ap.wrap(np.ones(N)) * 2]}
    assert ap.evaluate(1.5, plain, pending) == (1.5, plain, pending)
    assert kernel_count(pending) == 0


@pytest.mark.usefixtures("compiled")
def test_sizes_and_scalars_are_arguments():
    def run(size, factor):
        ap.evaluate(np.roll(ap.wrap(np.ones(size))[factor:] * factor + 0.5, factor))

    run(N, 1)
    compiles = launch.machine_code.cache_info().misses
    for factor in range(2, 9):
        run(N + 1000 * factor, factor)
    assert launch.machine_code.cache_info().misses == compiles


def test_steps_pickle():
    y = workloads.softmax(special.erf(ap.wrap(np.ones((600, 500)))))
    (step,) = steps_for([y._storage.value], y._backend)
    assert pickle.loads(pickle.dumps(step)).kernel == step.kernel


@pytest.mark.parametrize("name", ["arithmetic", "gravity"])
def test_only_the_results_are_allocated(name):
    program, make_inputs = workloads.WORKLOADS[name]
    inputs = [ap.wrap(array) for array in make_inputs(1)]
    result = ap.evaluate(program(*inputs))
    result_bytes = sum(part.nbytes for part in (result if type(result) is tuple else [result]))
    assert peak_bytes(lambda: ap.evaluate(program(*inputs))) < result_bytes + 2**20


def test_a_copy_into_an_array_needs_no_third_one():
    x, y = ap.wrap(np.zeros(2**20), "cpu"), ap.wrap(np.arange(2.0**20), "cpu")

    def copy():
        x[1:] = y[:-1]
        ap.evaluate(x)

    with tuned({"COMPILE_SECONDS": 1e9}):
        assert peak_bytes(copy) < x.nbytes / 4
    assert_same(x[1:], np.arange(2.0**20 - 1))


@pytest.mark.usefixtures("compiled")
def test_a_stencil_needs_no_second_array():
    grid = ap.wrap(np.ones((2048, 2048)), device="cpu")
    with ap.config(threads=2):
        ap.evaluate(workloads.heat(grid))
        assert peak_bytes(lambda: ap.evaluate(workloads.heat(grid))) < 1.25 * grid.nbytes


@pytest.mark.parametrize(
    "statement", ["x = 0.5 * x + y", "x += y", "x = np.roll(x, 1) + y", "x[1:] = x[:-1] + y[1:]"]
)
@pytest.mark.usefixtures("records_sooner")
def test_a_long_loop_runs_in_flat_memory(statement, compiled):
    def loop(steps):
        names = {"np": np, "x": ap.wrap(np.ones(70_000)), "y": ap.wrap(np.ones(70_000))}
        exec(f"for _ in range({steps}): {statement}", names)
        ap.evaluate(names["x"])

    for steps in (400, 2000):  # each ends in a kernel of its own, which takes memory to compile
        loop(steps)
    assert peak_bytes(lambda: loop(2000)) < peak_bytes(lambda: loop(400)) + 2**19


def test_pending_work_does_not_hoard_dead_inputs():
    def accumulate():
        total = ap.wrap(np.zeros(N))
        for _ in range(60):
            total = total + ap.wrap(np.ones(N))
        assert_same(total, np.full(N, 60.0))

    with tuned({"MAX_RETAINED_BYTES": 2**23}):
        assert peak_bytes(accumulate) < 12 * 8 * N


def test_many_small_pending_results_do_not_hoard_their_inputs():
    def collect():
        means = [ap.wrap(np.ones((600, 500))).mean(axis=0) for _ in range(100)]
        assert_same(means, [np.ones(500)] * 100)

    with tuned({"MAX_RETAINED_BYTES": 2**23}):
        assert peak_bytes(collect) < 16 * 8 * N


def test_repeated_neighbour_sums_do_not_grow_exponentially():
    x = ap.wrap(np.ones(N))
    for _ in range(40):
        x = x[1:] + x[:-1]
    assert_same(x, np.full(N - 40, 2.0**40))


def test_results_are_aligned_and_their_memory_is_reused_under_a_cap():
    x = ap.wrap(np.ones(N))
    POOL.trim(0)
    address = (x + 1).ctypes.data
    assert address % 64 == 0
    assert (x + 2).ctypes.data == address
    with ap.config(pool_bytes=3 * x.nbytes):
        ap.evaluate([x + i for i in range(8)])
        assert 0 < POOL.idle_bytes <= 3 * x.nbytes


def test_exported_memory_is_not_reused():
    x = ap.wrap(np.ones(N))
    kept = np.asarray(x + 1)[::2]
    ap.evaluate([x + i for i in range(2, 6)])
    assert (kept == 2).all()


@pytest.mark.parametrize("dtype", ["f", "d"])
@pytest.mark.parametrize("wraps_vector", [False, True])
@pytest.mark.parametrize("product", [np.matmul, np.dot])
def test_a_pending_matrix_fuses_with_its_product_by_a_vector(product, wraps_vector, dtype):
    matrix = np.random.default_rng(0).random((500, 700)).astype(dtype)
    wrapped, row, column = ap.wrap(matrix, "cpu"), matrix[0], matrix[:, 0]
    wrap = (lambda x: ap.wrap(x, "cpu")) if wraps_vector else np.asarray
    for function in (
        lambda a, wrap: product(2 * a + 1, wrap(row)),
        lambda a, wrap: product(wrap(column), 2 * a + 1),
        lambda a, wrap: product((2 * a + 1).T, wrap(column)),
    ):
        assert peak_bytes(lambda f=function: np.asarray(f(wrapped, wrap))) < matrix.nbytes
        exact = function(matrix.astype(np.longdouble), np.asarray)
        got = np.asarray(function(wrapped, wrap))
        assert got.dtype == dtype
        np.testing.assert_allclose(got, exact, rtol=20 * np.finfo(dtype).eps)
    with pytest.raises(ValueError, match=r"mismatch|not aligned"):
        product(2 * wrapped, wrap(row[:1]))
