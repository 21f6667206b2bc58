"""Many steps in one task for each band: NumPy's answer, with few tasks."""

import gc
import random
import signal
import warnings

import numpy as np
import pytest
from support import COMPILED, assert_same, peak_bytes, tuned

import arrayproto as ap
from arrayproto.runtime.dask import turns
from arrayproto.runtime.dask.engines import Engine, TaskGraph

pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")

STATEMENTS = """
{a}[1:-1, 1:-1] = 0.25 * ({b}[2:, 1:-1] + {b}[:-2, 1:-1] + {c}[1:-1, 2:] + {c}[1:-1, :-2])
{a}[{k}:] = {b}[:-{k}] - {c}[{k}:]
{a}[:-{k}] += 0.5 * {b}[{k}:]
{a}[0] = {b}[1]
{a}[-1] = {b}[-{k}] * 2
{a}[0] = {b}[-1]
{a}[{row}, 1:] = {b}[{row}, :-1]
{a}[:, 0] = {b}[:, -1]
{a}[{row}, 2] = {k}
{a}[{row}:] = 0.5 * {b}[:-{row}]
{a}[::2] = {b}[1::2]
{a}[...] = {b}[::-1]
{a} = {b}.copy()
{a} = {b} * 0.5 + np.roll({c}, {k}, 1)
{a} = {b} - np.roll({c}, {k}, 0)
{a} = np.maximum({b}, {c}[{row}])
{a} -= {b}.max(axis=1, keepdims=True) / 8
{a} -= {b}.min(axis=0) / 8
{a}[:, 1] = {b}.max(axis=1)
{a}[2:-2] = np.lib.stride_tricks.sliding_window_view({b}, 5, 0).max(axis=-1)
{a}[{b} > 0.7] = -1
{a} += np.arange(240, like={a})[:, None] / 256
{a}.view("i4")[1:, ::2] = {b}.view("i4")[:-1, ::2]
{a}.reshape(-1)[{row}:] *= 0.5
{a}, {b} = {b}, {a}
kept.append({a}[1:] - {a}[:-1])
kept.append({a}[{row}, 3])
"""


def run_at_random(seed, client):
    chooser, lines = random.Random(seed), STATEMENTS.strip().splitlines()
    plain = dict(zip("uvw", np.random.default_rng(seed).random((3, 240, 40)), strict=True))
    chunks = (80, -1), (80, -1), chooser.choice([(80, -1), ((83, 75, 82), -1), (60, -1), (80, 20)])
    wrapped = {
        name: ap.DistributedNdarray(array, ap.DistributedConfig(chunks=each, client=client))
        for (name, array), each in zip(plain.items(), chunks, strict=True)
    }
    for names in (plain, wrapped):
        names |= {"np": np, "kept": []}
    usual = [*lines[:5], *chooser.sample(lines, 5)]
    for _ in range(40):
        arrays = dict(zip("abc", chooser.choices("uvw", k=3), strict=True))
        numbers = {"k": chooser.randint(1, 4), "row": chooser.choice([1, 79, 80, 81, 160, 238])}
        statement = chooser.choice(usual).format(**arrays, **numbers)
        for names in (plain, wrapped) * chooser.choice([1, 1, 1, 4, 5]):
            exec(statement, names)
    for name in "uvw":
        assert_same(wrapped[name], plain[name])
    for pair in zip(wrapped["kept"], plain["kept"], strict=True):
        assert_same(*pair)


@pytest.mark.parametrize("seed", range(30))
def test_random_statements(seed):
    with tuned(COMPILED | {"CHAIN_BYTES": 1} if seed % 5 == 0 else {}):
        run_at_random(seed, None)


@pytest.mark.parametrize("seed", range(100, 104))
def test_random_statements_on_a_cluster(seed, client):
    run_at_random(seed, client)


@pytest.fixture
def task_counts(monkeypatch):
    counts, build, run = [], TaskGraph.__init__, turns.run

    def counted(graph, jobs):
        build(graph, jobs)
        counts.append(len(graph.tasks))

    def counted_in_turn(order, *rest):
        counts.append(len(order))
        return run(order, *rest)

    monkeypatch.setattr(TaskGraph, "__init__", counted)
    monkeypatch.setattr(turns, "run", counted_in_turn)
    return counts


@pytest.fixture(params=["threads", "cluster"])
def in_bands(request):
    client = request.getfixturevalue("client") if request.param == "cluster" else None
    config = ap.DistributedConfig(chunks=(256, -1), client=client)
    return lambda array: ap.DistributedNdarray(array, config)


def in_place(u, v):
    u[1:-1] = 0.5 * (u[2:] + u[:-2])
    return u, v


def with_edges_and_a_copy(u, v):
    old = u.copy()
    u[1:-1, 1:] = old[1:-1, :-1] + 0.1 * (v[2:, 1:] - v[:-2, 1:])
    v[1:-1] -= 0.1 * (old[2:] - old[:-2])
    u[0], u[-1], v[:, 0] = u[1], 0, 1
    return u, v


@pytest.mark.parametrize("step", [in_place, with_edges_and_a_copy])
def test_a_loop_has_fewer_tasks_than_steps(step, in_bands, task_counts, rng):
    want = tuple(rng.random((2, 1024, 64)))
    got = tuple(map(in_bands, want))
    for _ in range(100):
        got, want = step(*got), step(*want)
    ap.evaluate(got)
    assert 0 < sum(task_counts) < 100
    assert_same(got, want)


def test_layers_of_products_take_one_task_for_each_chunk(in_bands, task_counts):
    x, w = np.ones((1024, 64)), np.ones((64, 64))
    wrapped = ap.evaluate(in_bands(x))  # Nothing else then waits to start.
    task_counts.clear()
    got = ap.evaluate(np.maximum(wrapped @ w - 1, 0) @ w + 1)
    assert sum(task_counts) == 4
    assert_same(got, np.maximum(x @ w - 1, 0) @ w + 1)


def test_inputs_that_have_died_are_not_kept_for_long(in_bands):
    total = in_bands(np.zeros((1024, 4)))
    for _ in range(40):
        total += in_bands(np.ones((1024, 4)))
        total[1:] += 0 * total[:-1]
        assert len(total._backend._log.sources) < 8
    assert total[5, 0] == 40


@pytest.mark.parametrize("steps", [1, 3])
def test_floating_point_errors_come_back_with_the_result(steps, in_bands):
    x = in_bands(np.zeros((1024, 64)))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with np.errstate(divide="ignore"):
            assert np.log(x)[-1, 0] == -np.inf
        assert not caught
        for _ in range(steps - 1):
            x[1:] += x[:-1]
        x[700:] = 1 / x[700:]
        ap.evaluate(x)
    assert [str(each.message) for each in caught] == ["divide by zero encountered in divide"]


def test_the_rim_of_a_halo_causes_no_warning():
    def program(u):
        for _ in range(4):
            u[1:] = u[1:] - 2 + 0 * np.sqrt(np.where(u[:-1] == 0, 1, u[1:] - u[:-1]))
        return np.asarray(u)

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        got = program(ap.DistributedNdarray(np.arange(400.0), ap.DistributedConfig(chunks=100)))
    assert not caught
    assert_same(got, program(np.arange(400.0)))


@pytest.mark.parametrize(("before", "after"), [(2, 4), (4, 2)])
def test_the_threads_may_change_while_a_step_waits(before, after):
    plain = np.arange(1000.0)
    with ap.config(threads=before):
        ap.DistributedNdarray(np.zeros(10**6))
        x = ap.DistributedNdarray(plain)
        products = x[:, None] * x
        np.shares_memory(products, x)  # which notes the step
    with ap.config(threads=after):
        ap.DistributedNdarray(np.zeros(10**6))
        assert_same(products, np.outer(plain, plain))


@pytest.mark.parametrize("chunks", [2**15, -1])
def test_a_loop_over_new_data_does_not_pile_it_up(chunks):
    def program():
        x = ap.DistributedNdarray(np.zeros(2**17), ap.DistributedConfig(chunks=chunks))
        for _ in range(200):
            x += np.ones(2**17)
        assert x[5] == 200

    assert peak_bytes(program) < 80 * 2**20


def test_a_log_lets_go_once_its_arrays_have_died(in_bands):
    kept, x = in_bands(np.ones((1024, 4))), in_bands(np.ones((1024, 4)))
    for _ in range(5):
        x[1:] += x[:-1]
    np.shares_memory(x, kept)
    assert kept._backend._log.sources
    del x
    gc.collect()
    kept.sum()
    assert not kept._backend._log.sources


def test_work_that_was_interrupted_is_still_done_only_once(task_counts, monkeypatch):
    x = ap.DistributedNdarray(np.ones((1024, 4)), ap.DistributedConfig(chunks=(256, -1)))
    x[1:] += x[:-1]
    with monkeypatch.context() as patch:
        patch.setattr(
            Engine, "_compute", lambda *_: signal.default_int_handler(signal.SIGINT, None)
        )
        with pytest.raises(KeyboardInterrupt):
            np.asarray(x)
    assert np.asarray(x)[5, 0] == 2
    task_counts.clear()
    assert np.asarray(x)[5, 0] == 2
    assert not task_counts


def test_a_failure_stays_with_its_own_array(client):
    config = ap.DistributedConfig(chunks=200, client=client)
    good = ap.DistributedNdarray(np.ones(400), config)
    bad = good.map_blocks(lambda block: 1 // 0)
    with tuned({"MAX_LINEAGE": 6}):
        for _ in range(20):
            good, bad = good.map_blocks(np.negative), bad.map_blocks(np.negative)
        assert good.sum() == 400
    with pytest.raises(ZeroDivisionError):
        bad.sum()
