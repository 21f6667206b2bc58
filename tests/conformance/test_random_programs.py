"""Random programs of operations, views, overlapping writes, exports and mutated plain operands."""

import pytest
from conformance.programs import Program
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import COMPILED, tuned

import arrayproto as ap

seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=200,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
programs = given(seed=st.integers(0, 2**32), length=st.integers(10, 50))


@pytest.mark.parametrize("share", range(12))  # so that several processes can take part
@settings(seeded, max_examples=17)
@programs
def test_small_programs(wrap, share, seed, length):
    Program(seed + share * 2**32, wrap).run(length)


@settings(seeded, max_examples=40)
@programs
def test_large_programs(seed, length):
    Program(seed, ap.JITEnabledArray, scale=20).run(length)


@seeded
@programs
def test_programs_on_both_sides_of_every_threshold(seed, length):
    low = {"LAZY_SIZE": 60, "LAUNCH_SIZE": 200, "MAX_DEPTH": 5, "MAX_PENDING": 4}
    with tuned(COMPILED | low):
        Program(seed, ap.JITEnabledArray).run(length)
