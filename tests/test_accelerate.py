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


def test_nested_calls_go_on_fusing():
    inner = ap.accelerate(lambda x: x * 2)
    assert ap.accelerate(lambda x: kernel_count(inner(x)))(np.ones(N)) == 1


def test_bad_use():
    with pytest.raises(ValueError, match="unknown device"):
        ap.accelerate(device="abacus")
    with pytest.raises(TypeError, match="device="):
        ap.accelerate("cpu")
