"""ndarray's attributes and methods, and a spread of NumPy's functions."""

import copy
import json
import pickle
from collections import deque

import numpy as np
import pytest
from support import N, assert_same, check, is_on_host, own_math_ulps

import arrayproto as ap

EXPRESSIONS = """
x.shape, x.ndim, x.size, x.itemsize, x.nbytes, x.strides, len(x), x.flags.c_contiguous
x.T, x.mT, x.real, x.imag, (x * 1j).imag, (x * 1j).conj(), x.conjugate()
x.reshape(-1, 8), x.T.reshape(-1), x.reshape((8, -1), order="F"), np.reshape(x[::2], -1)
x.ravel(), x.T.ravel(), x.T.ravel("K"), x.flatten("F"), x.transpose(1, 0), x.swapaxes(0, 1)
x[None].squeeze(), x.diagonal(3), x.trace(), x.view("i8"), x.view(), x.byteswap().view("i8")
x.astype("f"), x.astype("U4"), x.astype("i", order="F"), np.astype(x, "b"), x.copy("F")
x.cumsum(0), (x % 2).cumprod(1), x.clip(2, 5), x.clip(max=3), np.clip(x, x[0], None)
(x / 7).round(2), np.round(x / 2), x.round(-1), x.nonzero(), x.repeat(2, 0), x.take([1, 5], 1)
x.argsort(kind="stable"), np.sort(x[0]).searchsorted(3), x.compress([0, 1], 0), x.dot(x.T)
(x > 4).choose([x, -x]), x.getfield("i4"), x.item(7), x[0].tolist(), x.tobytes(), list(x.flat[:5])
divmod(x, 3), divmod(30, x + 1), 2**x, 7 // (x + 1), 7 % (x + 1), 3 in x, 99 in x, list(x[:2])
x[2, 3], x[-1], x[[1, 2]], x[x > 4], x[:, x[0] > 4], x[..., None, 2], x[x.argmax(0)[:3], 1], x[True]
float(x[0, 0, ...]), int(x[0, 0, ...]), f"{x[0, 0, ...]:.2f}", str(x), bool(x[:1, :1])
np.concatenate([x, x * 2]), np.stack((x, x), -1), np.block([[x], [x]]), np.vstack(deque([x, x]))
np.split(x, 4), np.flip(x, 0), np.rot90(x), np.expand_dims(x, 1), np.atleast_3d(x, x[0])
np.broadcast_arrays(x, x[0]), np.lib.stride_tricks.sliding_window_view(x, 3, 1).sum(-1)
np.roll(x, 5), np.roll(x, (1, -2), (0, 1)), np.roll(np.roll(x, 1, 1)[:, ::2], 1, 1)
np.diff(x, 2, 0), np.diff(x > 4), np.gradient(x), np.pad(x, 1), np.tril(x), np.tile(x, 2)
np.gradient(x.T, 2, 0.5), np.gradient(x.astype("f"), 3, axis=1), np.gradient(x.ravel())
np.concatenate([x > 3, x.astype("f")], -1), np.count_nonzero(x > 3), np.nansum(x / 2, 0)
np.tile(x, 4).ravel() @ np.tile(x, 4).ravel(), x.T.copy(), x.reshape(70, 4, 240).T.copy()
np.unstack(x[0]), np.unstack(x[:2])
np.frombuffer(bytes(x[:2]))[0], x.view("f8,f8")[0]["f0"]
np.add.reduceat(x, indices=[0, 5]), np.add.reduce(array=x), np.add.accumulate(array=x)
np.mean(x, 0, keepdims=np._NoValue), np.sum(x, keepdims=np._NoValue), np.frompyfunc(abs, 1, 1)(x)
np.add(x, 1.0, casting="equiv"), np.add(x, 1, where=x >= 0, out=None)
np.linalg.norm(x), np.linalg.norm(x, axis=1), np.linalg.norm(x, 1), np.einsum("ij,ij->i", x, x)
np.unique(x, return_counts=True), np.histogram(x), np.median(x, 0), np.count_nonzero(x, axis=0)
x @ x.T, np.linalg.slogdet(x[:5, :5]).sign, np.interp(x, [0, 9], [1, 2]), np.nansum(x)
np.zeros_like(x.T), np.ones_like(x, "b"), np.full_like(x, 2.5, int), np.zeros_like(x, shape=3)
np.full_like(x, x[0]), np.empty_like(x.T).strides, np.shape(x), np.result_type(x, 1j).char
np.allclose(x, x), np.array_equal(x, x), np.shares_memory(x, x[1:]), np.where(x > 7)
np.apply_along_axis(np.sort, 1, x), np.select([x > 4], [x], 0), np.array2string(x), np.isin(x, [1])
""".strip().splitlines()


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_expression(expression, wrap, rng):
    if "np.unstack" in expression and not hasattr(np, "unstack"):
        pytest.skip("NumPy 2.0 lacks unstack")
    data = rng.integers(0, 9, (280, 240)).astype("d")
    want = eval(expression, {"np": np, "deque": deque, "x": data + 0})
    for x in (wrap(data), wrap(data) + 0):
        got = eval(expression, {"np": np, "deque": deque, "x": x})
        assert_same(got, want)
        for one_got, one_want in zip(got, want, strict=True):
            assert isinstance(one_got, ap.Array) == isinstance(one_want, np.ndarray)


def test_every_public_attribute_of_ndarray_exists():
    gone = {"itemset", "newbyteorder", "ptp", "tostring"}  # NumPy 2 keeps them only to complain
    assert {name for name in dir(np.ndarray) if name[0] != "_"} - gone <= set(dir(ap.Array))


@pytest.mark.parametrize(
    "statement",
    [
        "x.shape = (-1, 4)",
        "x.T.shape = (-1,)",
        "x.real = 3",
        "x.imag = x.real * 2",
        "x.real[1:] += x.imag[:-1]",
        "x.flat = [1, 2]",
        "x.put([0, 5], 9)",
        "x.setfield(2, 'f8')",
        "x[0].partition(3); x[0].sort()",
        "x.resize((7, 9), refcheck=False)",
        "x.setflags(write=False); x[0] = 1",
        "x @= np.eye(240)",
        "del x[0]",
        "np.add(x, 1, out=0)",
        "np.clip(x.real, 3, 5, colour=None)",
    ],
)
@pytest.mark.filterwarnings("ignore:Setting the shape:DeprecationWarning")
def test_mutation(statement, wrap, rng):
    def program(x):
        before = x + 1
        exec(statement, {"np": np, "x": x})
        return x, before

    check(program, wrap, rng.integers(0, 9, (280, 240)) * (1 + 2j))


def test_a_view_as_an_ndarray_aliases_or_is_refused(wrap):
    x = wrap(np.zeros(N))
    before = x + 1
    if is_on_host(wrap):
        plain = x.view(np.ndarray)
        plain[0] = 5
        assert (type(plain), x[0], before[0]) == (np.ndarray, 5, 1)
        del plain
        record, later = x.view("f8,f8")[0], x + 1
        record[0] = 77
        assert (x[0], later[0]) == (77, 6)
    else:
        with pytest.raises(TypeError, match="no ndarray can view"):
            x.view(np.ndarray)


def test_fft(wrap, rng):
    data = rng.integers(0, 9, (280, 240)).astype("d")
    want = np.fft.rfft(data)
    error = np.abs(np.asarray(np.fft.rfft(wrap(data)) - want)).max()
    assert error <= own_math_ulps(wrap) * np.spacing(np.abs(want).max())


@pytest.mark.parametrize("size", [6, N])
def test_base(size, wrap):
    x = wrap(np.ones(size)) + 1
    assert x.base is None
    assert x[1:][::2].base is x
    assert x.reshape(2, -1).T.base is x


def test_scalars_are_numpys(wrap):
    x = wrap(np.arange(N)) * 1.0
    assert (type(x.sum()), type(x[3]), type(x @ x)) == (np.float64,) * 3
    assert json.dumps({"largest": x.max()}) == '{"largest": 299999.0}'


def test_repr(wrap):
    name = wrap.__name__
    assert repr(wrap(np.eye(2, dtype="f")) * 2).split("\n") == [
        f"{name}([[2., 0.],",
        " " * len(name) + "  [0., 2.]], dtype=float32)",
    ]


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
@pytest.mark.parametrize("size", [6, N])
def test_copies_are_independent(clone, size, wrap):
    x = wrap(np.arange(size).reshape(2, -1).T) * 2
    twin = clone(x)
    x[...] = 0
    assert type(twin) is type(x)
    assert twin.flags.f_contiguous
    assert_same(twin, np.arange(size).reshape(2, -1).T * 2)


def test_arrays_are_not_hashable(wrap):
    with pytest.raises(TypeError, match="unhashable"):
        hash(wrap([1]))
