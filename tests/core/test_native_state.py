"""The compiled core's part in an array's life: storages, references, threads and subclasses."""

import copy
import gc
import pickle
import sys
import threading
import tracemalloc
import warnings
import weakref
from contextlib import suppress

import numpy as np
import pytest
from support import N, our_python_in, tuned

import arrayproto as ap
import arrayproto.numpy as dropin
from arrayproto.common import compiled, limits
from arrayproto.common.locking import LOCK
from arrayproto.core import fallback
from arrayproto.core.handle import backend_of, buffer_of, storage_of, view_of
from arrayproto.protocol import OVERRIDES

pytestmark = pytest.mark.skipif(not compiled.IS_ON, reason="needs the compiled core")

HITS = """
    a + b; 2.0 - a; a * n; n * a; -a; a**2; a**b; a > b; a @ b; m @ m; a + i; a + plain
    a += b; a += i; m[1:, 1:] + m[:-1, :1]; a[3]; a[2:7]; a[None, ...]; m.T; a[i]; a[a > 2]; list(a)
    a[3] = 0.5; a[1:3] = n; a[:2] = b[:2]; a[:2] = [1, 2]; a[i] = b; a[1:] += b[1:]; a[1:] = a[:-1]
    big[5]; big[5] = n; big[:10] += b; big[:10] = b; big[:10] @ a; big[i]; big[i] = 1; big[:9].sum()
    np.exp(a); np.add(a, b, out=a); np.add(a, i, out=big[:10]); np.modf(a); np.add.reduce(m, axis=0)
    np.add.at(a, i, 1); np.sum(m, axis=0); np.mean(a); np.dot(a, b); np.where(a > b, a, 0); a.copy()
    np.concatenate([a, b]); np.flip(big[:10]); np.split(a, 2); np.cumsum(a); a.reshape(2, 5)
    a.astype(int); a.tolist(); float(a[1, ...]); a.shape; a.dtype; len(a); a + other; a[1, ...] + 1
    dropin.empty(3, float); dropin.array([1.0, n]); dropin.empty_like(a)
    dropin.arange(4); dropin.eye(2); divmod(a, b); np.dot(a[::-1], b[::-1])
    dropin.asarray(big); dropin.array([a, b]); dropin.array(big[:9]); dropin.random.rand(); a.base
    big.reshape(2, -1); big.ravel(); np.flip(big); big[:9].fill(1); np.cumsum(a, out=big[:10])
"""
OTHERS = """
    a + m; a[10]; a[1, 2]; a[::0]; a[1.0] = 1; a[:2] = b; a[0] = "x"; i += a; i ** -i; a + "x"
    a / 0; a /= 0; frozen[0] = 1; frozen += 1; np.add(a, b, out=m); np.sum(a, axis=3); a.reshape(3)
    np.concatenate([a, m]); np.concatenate([a] * 40); np.sum([a, {}]); bool(a); int(a); del a[0]
    a @ m; len(a[0, ...]); iter(a[0, ...]); dropin.empty(-1, float); dropin.array(["x"])
    a + [1] * 10
    np.linalg.eigh(m); np.broadcast_to(big[:1], (N,)); big[i + N] = 1; big[:10] += m; a.shape = 10
"""

clear_caches = getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache


def statements(text):
    return [statement.strip() for statement in text.strip().replace("\n", ";").split(";")]


def program_for(statement):
    a, b = ap.wrap(np.arange(1.0, 11)), ap.wrap(np.ones(10))
    operands = {"a": a, "b": b, "m": ap.wrap(np.eye(3)), "i": ap.wrap(np.arange(10))}
    operands |= {"n": np.float64(1.5), "plain": np.ones(10), "big": ap.wrap(np.ones(N), "cpu")}
    operands |= {"other": ap.wrap(np.ones(10), "cpu"), "frozen": np.broadcast_to(b, (10,))}
    names = {"np": np, "dropin": dropin, "N": N}
    exec(f"def program({', '.join(operands)}): {statement}", names)
    return names["program"], list(operands.values())


@pytest.mark.parametrize("statement", statements(HITS))
def test_a_hit_runs_none_of_our_python(statement):
    program, operands = program_for(statement)
    program(*operands)
    assert our_python_in(lambda: program(*operands)) == []


@pytest.mark.parametrize("statement", statements(HITS) + statements(OTHERS))
def test_nothing_leaks(statement):
    program, operands = program_for(statement)
    ours = [x for x in operands if isinstance(x, ap.Array)]
    watched = [*operands, *map(view_of, ours), *map(backend_of, ours), *map(type, ours), np.add]
    watched += [storage_of(operands[6]), view_of(operands[6]).base, np.dtype(float), np.dtype(int)]

    def after(repeats):
        for _ in range(repeats):
            with suppress(ArithmeticError, LookupError, TypeError, ValueError):
                program(*operands)
        gc.collect(1)
        clear_caches()  # Python keeps each name that NumPy makes to look up a method
        return np.array([*map(sys.getrefcount, watched)]), tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        with np.errstate(divide="raise", over="ignore", invalid="ignore"):
            (counts, memory), (later_counts, later_memory) = after(300), after(1000)
    finally:
        tracemalloc.stop()
    changes = np.abs(later_counts - counts)
    assert not changes[:-2].any()
    assert changes.max() < 200  # the spare views hold their dtypes
    assert later_memory - memory < 12_000


@pytest.fixture(params=["cpu", "auto"])
def large(request):
    """A large array that the core has already been allowed to write."""
    array = ap.wrap(np.zeros(N), request.param)
    array[0] = array[1] = 0.0
    return array


WRITES = statements(
    """x[0] = 1; x[:2] = 1; x[:1] += 1; x[[0]] = 1; np.add(x[:1], 1, out=x[:1]); x[:1].fill(1)
    np.copyto(x[:1], 1); np.cumsum([1.0], out=x[:1]); np.add.at(x[:1], 0, 1)"""
)


@pytest.mark.parametrize("write", WRITES)
def test_a_small_write_is_not_seen_by_an_earlier_pending_result(large, write):
    before = large + 5
    exec(write, {"x": large, "np": np})
    assert (before[0], large[0]) == (5, 1)


@pytest.mark.parametrize("write", WRITES)
def test_a_small_write_follows_a_waiting_one(large, write):
    row = large[:4]
    large *= 0.0
    large -= 0.0
    exec(write, {"x": large, "np": np})
    assert (row[0], large[0], large[3]) == (1, 1, 0)


@pytest.mark.parametrize("write", WRITES)
def test_a_small_write_tells_the_watchers_first(large, write):
    seen = []
    watcher = type("Watcher", (), {"detach": lambda self: seen.append(large[0])})()
    storage_of(large).watch(watcher)
    exec(write, {"x": large, "np": np})
    assert seen == [0]


def test_small_reads_see_a_waiting_write_and_a_pending_result(large):
    row = large[:3]
    large += 2
    assert (row + 1).tolist() == [3, 3, 3]
    pending = large * 2
    assert (pending[:3].sum(), pending[1], float(pending[2, ...])) == (12, 4, 4)


def test_a_small_write_waits_for_an_upload_and_outdates_its_copy():
    array = ap.wrap(np.zeros(N))
    array[0] = array[1] = 0.0
    buffer, writer = buffer_of(array), threading.Thread(target=array.__setitem__, args=(0, 1.0))

    class Site:  # it stands for its backend and its buffer too
        residents = property(lambda self: set())
        backend = property(lambda self: self)

        def allocate_for(self, geometry):
            return self

        def write(self, start, data):
            writer.start()
            writer.join(0.1)
            assert not data.any()

    with LOCK:
        buffer.on(Site())
    writer.join()
    assert (array[0], buffer.copy) == (1, None)


def test_more_storages_than_the_core_remembers():
    with tuned({"LAZY_SIZE": 8}):
        for _ in range(3):  # new storages take the addresses of dead ones
            arrays = [ap.wrap(np.zeros(8)) + number for number in range(40)]
            for array in arrays * 3:
                array[1] += 1
            assert [array[1] for array in arrays] == list(range(3, 43))


def test_the_thresholds_are_read_at_each_call(monkeypatch):
    x = ap.wrap(np.ones(10), "cpu")
    assert storage_of(x + x) is None
    with tuned({"LAZY_SIZE": 10}):
        assert all(map(storage_of, [x + x, np.exp(x), x.copy(), dropin.ones(10), x[[0] * 10]]))
    assert storage_of(x + x) is None
    monkeypatch.setattr(backend_of(x), "sizes", type("Sizes", (limits.OffHost,), {}))
    assert storage_of(x + x) is not None


def test_small_operands_with_a_large_result_are_recorded():
    row, column = ap.wrap(np.ones(600)), ap.wrap(np.ones((600, 1)))
    results = row + column, np.hypot(row, column), np.outer(row, row), np.add.outer(row, row)
    assert all(storage_of(x).is_pending for x in (*results, np.where(row > 0, column, 0)))
    assert storage_of(column @ column.T) is not None


def test_views_have_the_right_base_and_storage(large):
    small = ap.wrap(np.zeros(12))
    for owner in (small, large):
        part = owner[:12]
        views = part.reshape(3, 4), part.T, np.flip(part), part.ravel(), *np.split(part, 2)
        for view in (*views, np.lib.stride_tricks.sliding_window_view(part, 2)):
            assert storage_of(view) is storage_of(owner)
        assert all(view.base is owner for view in views)
        assert np.squeeze(part).base is owner
        assert [x.base for x in (part.copy(), part + 1, part[[0, 1]])] == [None] * 3


def test_views_of_a_large_array_share_its_storage_and_copies_stay_pending(large):
    grid = large.reshape(600, -1)
    for view in (grid, grid.ravel(), np.transpose(grid), *np.split(grid, 2), dropin.asarray(grid)):
        assert (view.base is large, storage_of(view)) == (True, storage_of(large))
    for copied in (grid.T.ravel(), grid.ravel("F"), grid.T.reshape(-1), dropin.array(grid)):
        assert storage_of(copied).is_pending


def test_a_result_that_somebody_holds_is_never_reused():
    x = ap.wrap(np.arange(3.0))
    exported, view, memory = np.asarray(x + 1), (x + 2)[1:], (x + 3).data
    others = [x * 0 for _ in range(20)]
    assert [exported.tolist(), view.tolist(), memory.tolist()] == [[1, 2, 3], [3, 4], [3, 4, 5]]
    assert all(other.flags.owndata and other.flags.writeable for other in others)


def test_a_view_that_somebody_holds_is_never_reused():
    x = ap.wrap(np.arange(10.0))
    held, weak, exported = view_of(x[2:4]), weakref.ref(view_of(x[4:6])), np.asarray(x[6:8])
    others = [x[start:] for start in range(10)] * 4
    assert (held.tolist(), weak(), exported.tolist(), len(others)) == ([2, 3], None, [6, 7], 40)


def test_an_explicit_device_wins_and_fallbacks_are_counted():
    auto, cpu = ap.wrap([1.0, 2.0]), ap.wrap([1.0, 2.0], "cpu")
    results = auto + cpu, cpu + auto, np.hypot(auto, cpu), np.concatenate([auto, cpu])
    assert {type(result) for result in results} == {ap.JITEnabledArray}
    before = fallback.COUNTS.copy()
    np.sort(cpu), np.sort(cpu), np.sum(cpu), np.add.reduceat(cpu, [0]), np.add.reduce(cpu)
    kind = ap.JITEnabledArray
    assert fallback.COUNTS - before == {(np.sort, kind): 2, (np.add.reduceat, kind): 1}


def test_a_mask_is_kept():
    x, masked = ap.wrap([1.0, 2.0]), np.ma.array([1.0, 2.0], mask=[0, 1])
    assert (x + masked).tolist() == np.add(masked, x).tolist() == [2, None]


class Custom(ap.JITEnabledArray):
    def __add__(self, other):
        return "add", super().__add__(other)

    def __rsub__(self, other):
        return "rsub", super().__rsub__(other)

    def __getitem__(self, key):
        return "item", super().__getitem__(key)

    def sum(self):
        return "sum", super().sum()


def test_a_subclass_overrides_some_operators_and_inherits_the_rest():
    x, plain = Custom([1.0, 2.0]), ap.JITEnabledArray([5.0, 5.0])
    for (name, result), expected in [(x + 1, "add"), (3 - x, "rsub"), (plain - x, "rsub")]:
        assert (name, type(result)) == (expected, Custom)
    assert [type(y) for y in (1 + x, x - 1, x * x, -x, x.T, x.copy())] == [Custom] * 6
    assert (list(x), x.sum(), (plain - x)[1].tolist()) == (
        [("item", 1), ("item", 2)],
        ("sum", 3),
        [4, 3],
    )


def test_overrides_reach_small_arrays(monkeypatch):
    x = Custom([1.0, 2.0])
    for function in (np.multiply, np.square, np.mean):
        monkeypatch.setitem(OVERRIDES, function, {Custom: lambda *args, **options: "ours"})
    assert [x * x, 2 * x, np.multiply(x, 2), x**2, x.mean(), np.mean(x)] == ["ours"] * 6


def test_arrays_are_collected_weakly_referenced_and_pickled():
    x = Custom([1.0, 2.0])
    x.cycle, reference = [x.T, iter(x)], weakref.ref(x)
    assert pickle.loads(pickle.dumps(x)).tolist() == [1, 2]
    del x
    gc.collect()
    assert reference() is None
    rest = iter(ap.wrap([1, 2, 3]))
    next(rest)
    assert list(copy.copy(rest)) == list(rest) == [2, 3]
    assert pickle.loads(pickle.dumps(ap.Array.sum)) is ap.Array.sum


def test_an_array_that_was_never_initialised_only_raises():
    x = ap.JITEnabledArray.__new__(ap.JITEnabledArray)
    for statement in statements(
        "x + 1; 1 + x; x[0]; x[0] = 1; x.T; len(x); list(x); x.sum(); bool(x)"
    ):
        with pytest.raises(AttributeError):
            exec(statement, {"x": x})


def test_a_warning_raised_as_an_error_releases_the_lock(large):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with pytest.raises(RuntimeWarning):
            large[:2] /= np.zeros(2, "f")
    assert not LOCK._is_owned()


@pytest.mark.parametrize(
    "call",
    statements(
        """zeros(N); ones((600, 600)); full([N], 2); arange(N); arange(0, 1, 1 / N)
        eye(600); eye(2, N); eye(2, M=N); zeros(shape=N); arange(1, step=1 / N)
        arange(N, 0, -1); linspace(0, 1, N); random.default_rng().random(N)"""
    ),
)
def test_the_drop_in_gives_large_results_a_storage(call):
    dropin.zeros(1)
    assert storage_of(eval(f"dropin.{call}")) is not None


def test_the_drop_in_obeys_the_configured_device():
    for device, kind in [("cpu", ap.JITEnabledArray), ("auto", ap.AutoDevice)] * 2:
        with ap.config(device=device):
            assert type(dropin.zeros(3)) is kind
        assert type(dropin.zeros(3, device=device)) is kind
    assert type(dropin.array(["text"])) is np.ndarray
