"""Work on chunks goes through the CPU's kernels: gathers, searches, scans and masks."""

from unittest import mock

import numpy as np
import pytest
from support import COMPILED, MANY_CHUNKS, assert_same, peak_bytes, tuned

import arrayproto as ap
from arrayproto.runtime.dask import turns
from arrayproto.runtime.dask.engines import Engine
from arrayproto.runtime.dask.jobs import computed, in_turn, literal
from arrayproto.runtime.dask.memories import Memory, memory

pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")

GATHERS = [
    "t.ravel()[i] * 2 + x",
    "t[3][i % 11 - 5]",
    "t[:, 4][i % 9]",
    "t[::-2, ::-3][i % 4, i % 3]",
    "t.T[i[0] % 11]",
    "t[2:7, i[:, 0] % 11]",
    "np.take(t, i - 200, mode='wrap').max(axis=0)",
    "t.view('i4')[5][i % 22]",
    "np.searchsorted(np.linspace(0, 1, 50), x, 'right')",
    "np.digitize(x, [0.9, 0.5, 0.1])",
    "np.interp(x, [0, 0.3, 0.8], [5, 1, 2])",
    "np.take_along_axis(x, i % 47, 1)",
]


@pytest.fixture
def operands(rng):
    return {"t": rng.random((9, 11)), "i": rng.integers(0, 99, (61, 47)), "x": rng.random((61, 47))}


def check_gather(expression, operands, wrap):
    wrapped = {name: wrap(array) for name, array in operands.items()}
    got = eval(expression, {"np": np}, wrapped)
    assert "gather" in ap.explain(got)
    assert_same(got, eval(expression, {"np": np}, operands))


@pytest.mark.parametrize("limits", [{}, COMPILED], ids=["blocks", "compiled"])
@pytest.mark.parametrize("expression", GATHERS)
def test_gathers_from_small_tables_fuse(expression, limits, operands, chunked):
    with tuned(limits):
        check_gather(expression, operands, chunked)


def test_gathers_fuse_on_a_cluster(operands, client):
    config = ap.DistributedConfig("blocks", client=client)
    with tuned(MANY_CHUNKS):
        for expression in GATHERS:
            check_gather(expression, operands, lambda x: ap.DistributedNdarray(x, config))


def test_a_table_may_be_overwritten_by_its_own_gather(chunked, rng):
    want, order = rng.random(3000), rng.permutation(3000)
    got, index = chunked(want), chunked(order)
    for _ in range(3):
        got[:], want[:] = got[index] + 1, want[order] + 1
    assert_same(got, want)


def test_a_bad_index_is_refused_on_its_own_line(operands, chunked):
    with ap.config(fallback="allow"), pytest.raises(IndexError, match="out of bounds"):
        chunked(operands["t"])[0][chunked(operands["i"])]


def test_a_few_elements_do_not_need_their_whole_table(chunked):
    assert "gather" not in ap.explain(chunked(np.arange(3000.0))[np.array([5, 7])] + 1)


@pytest.mark.parametrize("ufunc", [np.add, np.multiply, np.maximum, np.fmin])
@pytest.mark.parametrize("dtype", "?bqef")
def test_compiled_scans_give_numpys_values(ufunc, dtype, chunked, rng):
    data = rng.integers(-1, 2, (13, 17, 19)).astype(dtype)
    with tuned(COMPILED):
        for axis in range(3):
            assert_same(ufunc.accumulate(chunked(data), axis), ufunc.accumulate(data, axis))


@pytest.mark.parametrize("dtype", "?hdD")
def test_masks_select_from_any_layout(dtype, chunked, rng):
    data = rng.integers(0, 3, (61, 47)).astype(dtype)
    for view in (lambda x: x, lambda x: x.T, lambda x: x[::-2, 1::3]):
        x = view(chunked(data))
        assert_same(x[x != 1], view(data)[view(data) != 1])


def test_jobs_in_turn_have_all_threads_and_leave_later_tasks_one():
    def threads(*_):
        return memory("cpu").backend.kernel_threads

    with ap.config(threads=3):
        engine = Engine()
        assert engine.gather([in_turn(computed("a", threads)) for _ in range(2)]) == [3, 3]
        assert engine.gather([in_turn(computed("a", threads)), computed("b", threads)]) == [1, 1]


def test_a_value_is_dropped_after_its_last_turn():
    chunk = literal(np.ones(2**17))
    for _ in range(50):
        chunk = in_turn(computed("double", np.add, chunk, chunk))
    order, results = turns.in_order([chunk.job]), []
    peak = peak_bytes(lambda: results.extend(turns.run(order, [chunk.job], 1)))
    assert results[0][0][0] == 2**50
    assert peak < 3 * 2**20


def test_a_waiting_function_of_the_users_does_not_hold_up_other_chunks():
    theirs, ours = computed("theirs", list), computed("ours", list)
    theirs.job.runs_user_code = True
    Engine().start([theirs, ours])
    assert (theirs.job.value, ours.job.value) == (None, ([],))


def test_a_chunked_table_is_put_together_once(rng):
    table, index = rng.random(2**15), rng.permutation(2**15)
    wrapped = [
        ap.DistributedNdarray(x, ap.DistributedConfig(chunks=(2**10,))) for x in (table, index)
    ]
    with mock.patch.object(Memory, "copy", autospec=True, side_effect=Memory.copy) as copy:
        assert_same(wrapped[0][wrapped[1]], table[index])
    assert copy.call_count == 32
