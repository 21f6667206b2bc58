"""Unusual data gives NumPy's result."""

import re

import numpy as np
import pandas as pd
import pytest
from support import N, assert_same, check, is_on_host

import arrayproto as ap


def read_only():
    array = np.arange(N, dtype="d")
    array.flags.writeable = False
    return array


def unaligned():
    array = np.zeros(8 * N + 1, "B")[1:].view("d")
    array[:] = np.arange(N)
    return array


NUMBERS = {
    "list": lambda: list(range(N)),
    "nested list": lambda: [[1.5, 2], [3, 4]],
    "range": lambda: range(N),
    "scalar": lambda: 2.5,
    "NumPy scalar": lambda: np.float32(2.5),
    "series": lambda: pd.Series(np.arange(N)),
    "frame": lambda: pd.DataFrame(np.arange(N).reshape(-1, 3)),
    "read-only": read_only,
    "unaligned": unaligned,
    "big-endian": lambda: np.arange(N, dtype=">i4"),
    "Fortran": lambda: np.arange(N).reshape(500, -1).T,
    "reversed": lambda: np.arange(N).reshape(500, -1)[::-1, ::-2],
    "broadcast": lambda: np.broadcast_to(np.arange(500.0), (600, 500)),
    "field": lambda: np.ones(N, "i1,c16")["f1"],
    "empty": lambda: np.zeros((0, 5)),
    "long double": lambda: np.arange(N, dtype="g"),
    "objects": lambda: np.arange(50_000).astype(object) * 10**20,
}
KEPT_ON_HOST = "big-endian", "empty", "long double", "objects"


@pytest.mark.parametrize("copy", [True, False])
@pytest.mark.parametrize("name", NUMBERS)
def test_numbers(name, copy, wrap):
    def program(x):
        return x * 2 + x, (x + 1).sum(), np.where(x == 3, x, 0), x.T, x[..., None] - 1

    data = NUMBERS[name]()
    if copy or is_on_host(wrap) or name in KEPT_ON_HOST:
        assert_same(program(wrap(data, copy=copy)), program(np.asarray(data)))
    else:
        with pytest.raises(ValueError, match="drop copy=False"):
            wrap(data, copy=False)


@pytest.mark.parametrize("name", NUMBERS)
def test_as_the_other_operand(name, wrap):
    data = NUMBERS[name]()
    ones = np.ones(np.shape(data), "i")
    for program in (lambda x: x + data, lambda x: data - x, lambda x: np.multiply(x, data)):
        got, want = program(wrap(ones)), program(ones)
        assert_same(got, want)
        assert isinstance(got, pd.Series | pd.DataFrame) == (name in ("series", "frame"))


def test_memory_maps(wrap, tmp_path):
    mapped = np.memmap(tmp_path / "data", "d", "w+", shape=N)
    x = wrap(mapped, copy=False) if is_on_host(wrap) else mapped
    x += wrap(np.ones(N)) * 2 + mapped
    assert_same(np.fromfile(tmp_path / "data"), np.full(N, 2.0))
    read_only_map = np.memmap(tmp_path / "data", "d", "r")
    x = wrap(read_only_map, copy=False) if is_on_host(wrap) else read_only_map
    with pytest.raises(ValueError, match="read-only"):
        x += wrap(1.0)


@pytest.mark.parametrize("dtype", ["U3", "S3", np.dtypes.StringDType()], ids=str)
def test_strings(dtype, wrap):
    def program(x):
        return x + x, (x == x[1]) * 2, x == 1, np.strings.upper(x), np.sort(x), x[::2]

    check(program, wrap, np.resize(np.array(["b", "abc", ""], dtype), 40_000))


def test_datetimes(wrap):
    def program(t, steps):
        return t + steps * 2, (t - t[0]) / np.timedelta64(2, "D") + steps, t > t[5], t.max()

    check(program, wrap, np.arange(40_000).astype("M8[D]"), np.arange(40_000))


def test_structured_arrays(wrap):
    def program(r):
        before = r["mass"] * 2
        r["mass"] += r["id"] + 1
        r[3]["id"] = 7
        return r, before, r == r[0], r[["id"]]

    check(program, wrap, np.ones(N, [("id", "i2"), ("mass", "f8")]))


def test_an_array_inside_an_object_array_comes_out_as_it_went_in(wrap):
    inner, outer = np.arange(3), np.empty(2, object)
    outer[0] = inner
    x = wrap(outer)
    assert x[0] is inner
    assert isinstance(x[:1], ap.Array)
    assert x[1] is None


@pytest.mark.parametrize("nest", [lambda masked: masked, lambda masked: [[masked, masked]]])
def test_a_masked_array_cannot_be_wrapped(nest, wrap):
    with pytest.raises(TypeError, match="mask would be lost"):
        wrap(nest(np.ma.masked_greater(np.arange(5.0), 2)))


WITH_A_MASK = """
    x + m; m + x; x * 2 > m; m / (x + 1); np.add(m, x); np.maximum(x, m); x.__iadd__(m)
    m.__imul__(x)
    x[:1] + [m[:1]] * 20; np.full_like(x, np.ma.masked); x + np.ma.masked; x.__setitem__(..., m)
    x.__setitem__(x > 1, m[2:]); np.where(x > 0, x, m); np.concatenate([x, m]); x.dot(m)
    np.clip(x, 0, m); np.multiply.outer(x[:3], m); np.add(x, 1, out=m); np.ma.where(m > 1, x, m)
    np.isclose(x, m); np.stack([x, m]); np.append(x, m); np.average(x, weights=m); x[m > 1]
    ap.accelerate(lambda a, b: a * 2 + b)(np.asarray(x), m); ap.jit.compile("a + b")(x, m)
"""


@pytest.mark.parametrize("text", re.split(r"; |\n +", WITH_A_MASK.strip()))
def test_a_masked_operand_gives_numpys_result(text, wrap):
    for size in (5, N) if wrap is ap.JITEnabledArray else (5,):
        outcomes = []
        for make in (np.array, wrap):
            names = {
                "x": make(np.arange(size) * 1.0),
                "m": np.ma.masked_equal(np.arange(size) % 4.0, 3),
            }
            outcomes.append([eval(text, {"np": np, "ap": ap, **names}), *names.values()])
        for want, got in zip(*outcomes, strict=True):
            assert np.ma.isMaskedArray(got) == np.ma.isMaskedArray(want)
            assert_same(np.ma.getmask(got), np.ma.getmask(want))
            assert_same(np.ma.filled(got, 0), np.ma.filled(want, 0))
