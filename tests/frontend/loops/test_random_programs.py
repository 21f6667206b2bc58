"""Random programs give the interpreter's variables, errors and warnings."""

import pytest
from frontend.loops.differences import differences
from frontend.loops.random_programs import source_of

_BATCH = 25


@pytest.mark.parametrize("first", range(0, 300, _BATCH))
def test_no_difference(first):
    assert [line for seed in range(first, first + _BATCH) for line in differences(seed)] == []


def test_a_seed_gives_one_program():
    assert source_of(7) == source_of(7) != source_of(8)
