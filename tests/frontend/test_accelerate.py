from collections import namedtuple

import numpy as np
import pytest
from support import N, assert_same, kernel_count

import arrayproto as ap

Pair = namedtuple("Pair", "low high")


def test_arguments_are_borrowed_and_work_on_them_fuses():
    data = np.ones(N)

    @ap.accelerate(device="cpu")
    def program(x):
        result = x * 2 + 1
        return kernel_count(result), result, x[1:], x

    kernels, result, view, same = program(data)
    assert (kernels, type(result), result[0]) == (1, np.ndarray, 3)
    assert np.shares_memory(view, data)
    assert same is data


@pytest.mark.parametrize("size", [4, N])
def test_containers(size):
    @ap.accelerate
    def program(pair, *, named, log):
        log.append("called")
        return {"pair": Pair(pair.low - 1, [pair.high + named["x"]]), "total": pair.low.sum()}

    ones, log = np.ones(size), []
    result = program(Pair(ones, ones * 2), named={"x": ones * 3}, log=log)
    assert type(result["pair"].high[0]) is np.ndarray
    assert_same(result["pair"], (ones - 1, [ones * 5]))
    assert (result["total"], log) == (size, ["called"])


def test_writes_arrive_even_if_the_function_fails():
    @ap.accelerate
    def program(x):
        x[1:] += x[:-1] * 2
        raise KeyError

    data = np.ones(N)
    with pytest.raises(KeyError):
        program(data)
    assert (data[0], data[-1]) == (1, 3)


def test_what_escapes_does_not_see_later_writes():
    escaped, data = [], np.ones(N)
    ap.accelerate(lambda x: escaped.extend([x * 2, x]))(data)
    later = escaped[1] * 3
    data[:] = 0
    assert (escaped[0][0], later[0]) == (2, 3)


@pytest.mark.parametrize("second", [lambda a: a, lambda a: a[::-1]])
def test_arguments_that_alias(second):
    def program(a, b):
        before = b * 2
        a += 1
        return before + b

    plain, borrowed = np.arange(N), np.arange(N)
    assert_same(ap.accelerate(program)(borrowed, second(borrowed)), program(plain, second(plain)))


def test_an_argument_that_the_function_also_names():
    data = np.ones(N)

    @ap.accelerate
    def program(x):
        doubled = x * 2
        data[:] = 5
        return doubled

    assert program(data)[0] == 2


@pytest.mark.filterwarnings("ignore:.*accelerated nothing")
def test_nested_calls_go_on_fusing():
    inner = ap.accelerate(lambda x: x * 2)
    assert ap.accelerate(lambda x: kernel_count(inner(x)))(np.ones(N)) == 1


def test_bad_use():
    with pytest.raises(ValueError, match="unknown device"):
        ap.accelerate(device="abacus")
    with pytest.raises(TypeError, match="device="):
        ap.accelerate("cpu")


def test_changes_to_lists_and_dicts_reach_the_caller():
    @ap.accelerate
    def step(state, pair):
        state["u"] = state["u"] + 1
        del state["old"]
        pair.reverse()
        pair.append(state["u"] * 2)
        return state

    first, second = np.ones(N), np.zeros(3)
    state, pair = {"u": np.ones(N), "old": 1}, [first, second]
    state["itself"] = state
    assert step(state, pair) is state
    assert (list(state), type(state["u"]), state["u"][0]) == (["u", "itself"], np.ndarray, 2)
    assert (pair[0] is second, pair[1] is first, type(pair[2]), pair[2][0]) == (1, 1, np.ndarray, 4)


GLOBAL = np.ones(N)


def overwrite_global():
    GLOBAL[:] += 1


def test_second_names_through_helpers_attributes_and_wrapped_arguments():
    @ap.accelerate
    def before_and_after(x, write):
        before = x * 1
        write() if callable(write) else write.fill(9)
        return np.asarray(x - before)[0]

    class Model:
        u = None

        def __call__(self):
            self.u += 1

    model = Model()
    model.u, data = np.ones(N), np.ones(N)
    assert before_and_after(model.u, model) == 1
    assert before_and_after(data, ap.wrap(data, copy=False)) == 8
    assert ap.accelerate(lambda x: (x * 1, overwrite_global())[0] - x)(GLOBAL)[0] == -1
