"""One plan serves arrays of many sizes, and gives the right steps for each."""

import itertools

import numpy as np
import pytest
from support import COMPILED, EVERYTHING_LAZY, assert_same, tuned

import arrayproto as ap
from arrayproto.core import planning
from arrayproto.runtime.cpu import launch


@pytest.fixture
def schedules(monkeypatch):
    """The programs that the scheduler has been given."""
    programs, schedule = [], planning.schedule
    monkeypatch.setattr(
        planning, "schedule", lambda *args: programs.append(args) or schedule(*args)
    )
    return programs


def eliminate(a, steps):
    for k in steps:
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k] / a[k, k], a[k, k + 1 :])
    return ap.evaluate(a)


def test_a_shrinking_slice_is_planned_and_compiled_once(schedules, rng):
    plain = rng.random((700, 700)) + 700 * np.eye(700)
    with tuned(COMPILED):
        a = eliminate(ap.wrap(plain, "cpu"), range(1))
        counts = len(schedules), launch.machine_code.cache_info().misses
        eliminate(a, range(1, 21))
        assert (len(schedules), launch.machine_code.cache_info().misses) == counts
    assert counts[0] > 0
    assert_same(a, eliminate(plain, range(21)))


EXPRESSIONS = [
    "a * b + a[0]",
    "a[:, :1] * b[:1] + 1",
    "(a + b)[1:, ::2] * 2",
    "(a + b).T[::-1] + 1",
    "(a + b).reshape(-1)[3:] * 2",
    "(a + b).reshape(a.shape[::-1]) + b.T",
    "(a * b).diagonal() + 1",
    "np.roll(a + b, 2, 0) - np.roll(a, -1, 1)",
    "a - (a * b).max(axis=1, keepdims=True)",
    "(a - b.sum(axis=0)).sum(axis=1)",
    "(a + 1).sum(axis=0)[:16] + (b + 1).sum(axis=1)[:16]",
    "np.argmax(a * b, axis=1) + np.arange(len(a), like=a)",
    "(a[:, :, None] * b[0, :16]).sum(axis=1)",
    "a.__setitem__(np.s_[1:], a[:-1] + b[1:]) or a",
]
EXTENTS = 16, 17, 24, 31, 33, 40, 63


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_a_plan_is_right_for_every_size_that_it_is_used_for(expression, schedules, rng):
    shapes = list(itertools.product(EXTENTS, repeat=2))
    with tuned(EVERYTHING_LAZY | {"COMPILE_SECONDS": np.inf}):
        for shape in shapes:
            a, b = rng.integers(0, 9, (2, *shape))
            got = eval(expression, {"np": np, "a": ap.wrap(a, "cpu"), "b": ap.wrap(b, "cpu")})
            assert_same(got, eval(expression))
    assert schedules


@pytest.mark.parametrize("expression", [EXPRESSIONS[k] for k in (0, 1, 8, 9, -1)])
def test_sizes_of_one_magnitude_share_a_plan(expression, schedules):
    with tuned(EVERYTHING_LAZY):
        for rows in range(40, 60):
            a, b = (ap.wrap(np.ones((rows, rows + 30)), "cpu") for _ in range(2))
            ap.evaluate(eval(expression, {"np": np, "a": a, "b": b}))
    assert len(schedules) == 1
