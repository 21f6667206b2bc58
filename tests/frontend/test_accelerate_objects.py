"""`accelerate` on methods, objects and generators."""

import asyncio
import dataclasses
import pickle
import sys
import warnings
import weakref
from collections import OrderedDict, UserDict, defaultdict, deque
from concurrent.futures import ThreadPoolExecutor
from queue import Queue
from types import MappingProxyType, SimpleNamespace
from unittest import mock

import joblib
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.interpolate import CubicSpline
from scipy.sparse import csr_array
from support import N, assert_same, elsewhere, kernel_count

import arrayproto as ap
from arrayproto.common import compiled


@pytest.fixture(params=["small", "large", "elsewhere"])
def way(request):
    """Give a decorator, and a size of array for it."""
    device = elsewhere() if request.param == "elsewhere" else "cpu"
    return ap.accelerate(device=device), N if request.param == "large" else 6


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    u: np.ndarray


@dataclasses.dataclass
class State:
    u: np.ndarray


# Each makes something that holds an array, and gets that array again.
HOLDERS = {
    "dataclass": (State, lambda x: x.u),
    "frozen with slots": (Frozen, lambda x: x.u),
    "namespace": (lambda u: SimpleNamespace(u=u), lambda x: x.u),
    "ordered dict": (lambda u: OrderedDict(u=u), lambda x: x["u"]),
    "default dict": (lambda u: defaultdict(list, u=[u]), lambda x: x["u"][0]),
    "user dict": (lambda u: UserDict(u=u), lambda x: x["u"]),
    "proxy": (lambda u: MappingProxyType({"u": u}), lambda x: x["u"]),
    "deque": (lambda u: deque([u]), lambda x: x[0]),
    "nested": (lambda u: State((1, [Frozen(u)])), lambda x: x.u[1][0].u),
}


@pytest.mark.parametrize("kind", HOLDERS)
def test_arrays_inside_objects_are_borrowed_and_none_leaks(kind, way):
    (make, get), (accelerate, size) = HOLDERS[kind], way

    @accelerate
    def program(holder):
        get(holder)[1:] += 1
        return isinstance(get(holder), ap.Array), make(get(holder) * 2)

    data = np.ones(size)
    was_wrapped, made = program(holder := make(data))
    assert was_wrapped
    assert get(holder) is data
    assert (type(get(made)), data[-1], get(made)[-1]) == (np.ndarray, 2, 4)


def test_a_method_fuses_at_every_step():
    class Heat:
        def __init__(self):
            self.u, self.source, self.rng = np.ones(N), np.ones(N), np.random.default_rng()

        @ap.accelerate(device="cpu")
        def change(self):
            return 0.5 * self.u + self.source

        @ap.accelerate(device="cpu")
        def step(self):
            self.u = self.u + self.change()
            return ap.explain(self.u)

    heat = Heat()
    for _ in range(3):
        assert "multiply, add" in heat.step()
    assert (type(heat.u), heat.u[0]) == (np.ndarray, 8.125)
    assert "multiply" in ap.accelerate(Heat().step.__wrapped__.__get__(heat), device="cpu")()


LATEST = None


@pytest.mark.parametrize("length", [0, 500])
def test_nothing_leaks_through_histories_globals_or_closures(length, way):
    accelerate, size = way
    log, last = [], None

    @accelerate
    def step(model):
        global LATEST
        nonlocal last
        model.history.append((0.5, model.u * 2))
        model.frames[-1] = model.by_step[len(model.by_step)] = model.new = model.u * 3
        LATEST = last = model.u + 1
        log.append(model.u)
        raise KeyError

    filler = [None] * length
    model = SimpleNamespace(u=np.ones(size), history=[*filler], frames=[*filler, 0])
    model.by_step = dict(enumerate(filler))
    with pytest.raises(KeyError):
        step(model)
    stored = model.history[-1][1], model.frames[-1], model.by_step[length], model.new, LATEST, last
    assert [(type(x), x[0]) for x in stored] == [(np.ndarray, v) for v in (2, 3, 3, 3, 2, 2)]
    assert log[0] is model.u


def stored_in_odd_places(x, model, inbox, note):
    for particle in model.particles:
        particle.x = x * 2
    model.by_step[5] = 0.5, x * 2
    model.recent.appendleft(x)
    model.matrix.data = x[:1] * 2
    type(model).latest = stored_in_odd_places.latest = x * 2
    inbox.put(x * 2)
    note(x * 2)
    cells = np.empty(1, object)
    cells[0] = x * 2
    raise KeyError(cells, iter([x * 2]))


@pytest.mark.skipif(not compiled.IS_ON, reason="only the compiled core counts its arrays")
def test_nothing_leaks_where_the_survey_does_not_look(way):
    accelerate, size = way

    class Model:
        def __init__(self):
            self.particles = [SimpleNamespace() for _ in range(130)]
            self.by_step, self.recent = [None] * 200, deque([0] * 200, 200)
            self.matrix, self.own = csr_array([[1.0]]), xr.DataArray(ap.wrap([1.0]))

    x, model, inbox, notes = np.ones(min(size, 999)), Model(), Queue(), []
    with pytest.raises(KeyError) as raised:
        accelerate(stored_in_odd_places)(x, model, inbox, notes.append)
    cells, rest = raised.value.args
    found = model.particles[0].x, model.by_step[5][1], model.matrix.data, Model.latest
    found += stored_in_odd_places.latest, inbox.get(), notes[0], cells[0], next(rest)
    assert [(type(array), array[0]) for array in found] == [(np.ndarray, 2)] * 9
    assert model.recent[0] is x
    assert isinstance(model.own.data, ap.Array)


def test_a_method_treats_its_attributes_as_ndarrays(way):
    accelerate, size = way

    class Grid:
        shared = np.zeros(size)

        def __init__(self):
            self.u, self.v, self.frozen = self.shared, np.ones(size), Frozen(np.ones(size))

        @accelerate
        def step(self):
            self.u += 1
            is_array = isinstance(self.v, np.ndarray) and isinstance(self.v * 2, np.ndarray)
            return self.shared[0], is_array, isinstance(self.v, ap.Array), self.v[1:]

        @accelerate
        def reshape(self):
            self.v.flags.writeable = False
            return pickle.dumps(self.frozen.u)

    grid = Grid()
    with warnings.catch_warnings(action="ignore"):
        *facts, tail = grid.step()
        tail[:] = 5
        assert b"arrayproto" not in grid.reshape()
    assert (facts, grid.v[1], grid.v.flags.writeable) == ([1, True, True], 5, False)


def test_a_stored_view_stays_one(way):
    accelerate, size = way

    @accelerate
    def split(state):
        state.whole = state.u * 2
        state.part = state.whole[:2]

    split(state := State(np.ones(size)))
    state.part[:] = 0
    assert state.whole[:3].tolist() == [0, 0, 2]


@pytest.mark.filterwarnings("ignore:.*accelerated nothing")
def test_a_second_name_in_code_that_is_found_only_at_run_time(way):
    accelerate, size = way
    u, hook = np.ones(size), lambda: 0

    class Solver:
        @accelerate
        def by_name(self):
            self.u *= 2
            return getattr(self, "pe" + "ek")()

        @accelerate
        def by_hook(self):
            self.u *= 2
            return hook()

        def peek(self):
            return u[0]

    solver = Solver()
    solver.u = u
    seen = [solver.by_name(), solver.by_hook()]
    hook = lambda: u[0]  # noqa: E731
    assert [*seen, solver.by_hook()] == [2, 0, 8]


def test_a_method_may_store_a_tracked_array():
    class Solver:
        @ap.accelerate
        def step(self, rate):
            self.u = self.u * rate

    def loss(rate):
        solver = Solver()
        solver.u = np.full(3, 2.0)
        solver.step(rate)
        return solver.u.sum()

    assert ap.grad(loss)(np.ones(1)).tolist() == [6]


def test_proxies_and_mocks_are_left_alone(way):
    accelerate, size = way
    table, chain = OrderedDict(), None
    for number in range(2000):
        chain = number, chain
    odd = weakref.proxy(table), weakref.proxy(OrderedDict()), mock.Mock(spec=list), chain
    state = SimpleNamespace(u=np.ones(size), odd=odd)
    assert accelerate(lambda state: state.u * 2)(state)[0] == 2
    assert state.odd is odd


@pytest.mark.skipif(not compiled.IS_ON, reason="only the compiled core counts its arrays")
def test_a_wide_search_passes_over_the_arrays_of_earlier_calls():
    inbox = Queue()
    inbox.put(ap.accelerate(lambda x: x * 2)(ap.wrap([1.0])))
    ap.accelerate(lambda x, inbox: inbox.put(x * 2))(np.ones(1), inbox)
    assert [type(inbox.get()) for _ in range(2)] == [ap.AutoDevice, np.ndarray]


def test_it_may_stand_above_staticmethod_and_classmethod():
    class Tools:
        @ap.accelerate
        @staticmethod
        def double(x):
            return x * 2

        @ap.accelerate
        @classmethod
        def triple(cls, x):
            return cls.double(x) + x

    assert Tools().triple(Tools().double(np.ones(1))).tolist() == [6]


def test_the_subclass_of_a_container_has_no_say(way):
    accelerate, size = way

    class ReadOnly(dict):
        def __setitem__(self, key, value):
            raise TypeError

    class Labelled(tuple):
        pass

    pair = Labelled([np.ones(size)])
    pair.label = "kept"
    program = accelerate(lambda table, pair: (table["u"] + pair[0], pair.label, type(pair)))
    total, *rest = program(ReadOnly(u=np.ones(size)), pair)
    assert (total[0], rest) == (2, ["kept", Labelled])


def test_recursion_takes_two_frames_for_each_level():
    @ap.accelerate
    def down(x, depth):
        return down(x + 1, depth - 1) if depth else x

    assert down(np.zeros(1), sys.getrecursionlimit() // 3)[0] == sys.getrecursionlimit() // 3


def test_the_callers_own_wrapped_arrays_stay_wrapped():
    @ap.accelerate
    def step(state):
        state.ours, state.plain = state.ours + 1, state.plain + state.ours
        return state.ours * 2

    state = SimpleNamespace(ours=ap.wrap(np.ones(N)), plain=np.ones(N))
    kinds = map(type, [step(state), state.ours, state.plain])
    assert list(kinds) == [np.ndarray, ap.AutoDevice, np.ndarray]


@pytest.mark.parametrize("alias", ["view", "library", "history"])
def test_an_attribute_with_a_second_name_sees_every_write(alias, way):
    accelerate, size = way
    u = np.ones(size)
    others = {"view": [u[1:]], "library": pd.Series(u, copy=False), "history": [u] * 500}

    @accelerate
    def step(state):
        before = state.u * 2
        state.u += 1
        return before[1], np.max(state.other[0])

    with warnings.catch_warnings(action="ignore"):
        assert step(SimpleNamespace(u=u, other=others[alias])) == (2, 2)
    assert u[0] == 2


def test_inherited_methods_of_a_library_find_ndarrays(way):
    accelerate, _ = way

    class Curve(CubicSpline):
        @accelerate
        def doubled(self, x):
            self.last = x * 2
            return type(self.x), self(self.last)

    curve = Curve([0.0, 1, 2], [0.0, 1, 2])
    kind, values = curve.doubled(np.array([0.5]))
    assert (kind, values.tolist(), type(curve.last)) == (np.ndarray, [1], np.ndarray)


def test_a_generator_is_accelerated_step_by_step(way):
    accelerate, size = way

    def steps(state, rate):
        u = state.u
        state.total = total = u * 0
        try:
            while True:
                u *= rate
                total += u
                rate = (yield u + 1, type(u)) or rate
        finally:
            u -= 100

    def drive(function):
        state = State(np.ones(size))
        generator = function(state, 2)
        seen = [next(generator), state.u.copy()]
        state.u[0] = 50
        seen += generator.send(3), state.u.copy(), next(generator), state.total.copy()
        generator.close()
        return [*seen, state.u]

    for got, want in zip(drive(accelerate(steps)), drive(steps), strict=True):
        if type(want) is tuple:
            assert issubclass(got[1], ap.Array)
            got, want = got[0], want[0]
        assert type(got) is np.ndarray
        assert_same(got, want)


def test_lazy_results_and_coroutines_give_ndarrays(way):
    accelerate, size = way

    async def later(x):
        await asyncio.sleep(0)
        x += 1
        return x * 2

    async def stream(x):
        yield x + 3

    async def gather(x):
        return [each async for each in accelerate(stream)(x)]

    assert [(type(x), x[0]) for x in asyncio.run(gather(np.ones(size)))] == [(np.ndarray, 4)]
    x = np.ones(size)
    rows, pairs, get = accelerate(lambda x: ((x * k for k in (1, 2)), zip([x + 1]), lambda: x))(x)
    results = *rows, *next(pairs), get(), asyncio.run(accelerate(later)(x))
    assert [(type(each), each[0]) for each in results] == [(np.ndarray, v) for v in (1, 2, 2, 2, 4)]


def test_threads_may_share_an_object():
    class Model:
        weights = None

        @ap.accelerate
        def predict(self, x):
            return x * self.weights

    model = Model()
    model.weights = weights = np.full(N, 2.0)
    inputs = [np.full(N, float(i)) for i in range(8)]
    for _ in range(15):
        with ThreadPoolExecutor(4) as pool:
            results = list(pool.map(model.predict, inputs))
        assert [(type(x), x[-1]) for x in results] == [(np.ndarray, 2 * i) for i in range(8)]
        assert model.weights is weights


def fill_row(target, row):
    target[row] = row + 1


def test_a_memmap_stays_one(tmp_path, way):
    accelerate, size = way

    @accelerate
    def program(mapped, x):
        joblib.Parallel(2)(joblib.delayed(fill_row)(mapped, row) for row in range(2))
        mapped *= x * 2
        mapped.flush()
        return mapped

    mapped = np.memmap(tmp_path / "rows", float, "w+", shape=(2, size))
    assert program(mapped, np.ones(size)) is mapped
    assert np.fromfile(tmp_path / "rows")[[0, -1]].tolist() == [2, 4]


@pytest.mark.filterwarnings("ignore:.*accelerated nothing")
def test_shuffle_permutes(way):
    accelerate, size = way

    def program(rows):
        np.random.seed(0)
        np.random.shuffle(rows)
        np.random.default_rng(0).shuffle(rows[1:])

    got, want = (np.arange(size).reshape(-1, 2) for _ in range(2))
    accelerate(program)(got)
    program(want)
    assert_same(got, want)


def test_errors_that_raise_are_named_as_the_reason_for_accelerating_nothing():
    accelerated = ap.accelerate(lambda x: x * 2 + 1, device="cpu")
    with pytest.warns(RuntimeWarning, match="errors are set to raise"), np.errstate(all="raise"):
        accelerated(np.ones(N))


def test_a_function_that_accelerates_nothing_says_so_once():
    data = np.ones(N)
    idle = [
        (lambda: data * 2, (), "could borrow none of its large arrays"),
        (lambda k: data * k[0], (np.ones(1),), "could borrow none of its large arrays"),
        (lambda x: np.sort(x), (data,), "calls that do not fuse"),
    ]
    for function, args, reason in idle:
        accelerated = ap.accelerate(function, device="cpu")
        with pytest.warns(
            RuntimeWarning, match=f"<lambda> accelerated nothing: .*{reason}"
        ) as said:
            [accelerated(*args) for _ in range(3)]
        assert [each.filename for each in said] == [__file__]
    with warnings.catch_warnings(record=True, action="always") as said:
        assert ap.accelerate(lambda x: kernel_count(x * 2) + x.sum(), device="cpu")(data) == N + 1
        ap.accelerate(lambda x: x * 2)(np.ones(3))
    assert not said
