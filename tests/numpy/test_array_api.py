"""The Array API namespace is whole on every version of NumPy."""

import numpy as np
import pytest
from support import assert_same

import arrayproto.array_api as xp


def test_the_standards_functions_that_numpy_2_0_lacks():
    x = xp.asarray([[1, 2], [3, 4]], dtype=xp.int8)
    assert_same(
        xp.cumulative_sum(x, axis=-1, include_initial=True), np.array([[0, 1, 3], [0, 3, 7]])
    )
    assert_same(
        xp.cumulative_prod(x, axis=0, include_initial=True), np.array([[1, 1], [1, 2], [3, 8]])
    )
    assert_same(xp.cumulative_sum(x[1], dtype=xp.float32), np.array([3, 7], "f"))
    assert_same(xp.unstack(x, axis=1), [np.array([1, 3], "b"), np.array([2, 4], "b")])
    assert [type(part) for part in xp.unstack(x[0])] == [type(xp.asarray(1))] * 2
    with pytest.raises(ValueError, match="axis"):
        xp.cumulative_sum(x)
