"""Views alias, writes are seen, and a pending result never sees a later write."""

import numpy as np
import pytest
from support import N, assert_same, check, is_on_host

import arrayproto as ap

STATEMENTS = [
    "u[1:-1, 1:-1] = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]",
    "u[3:-3] += u[6:] - u[:-6]",
    "u[:, 1:] = u[:, :-1] * 2",
    "u[::-1][1:] = u[::-1][:-1] + 1",
    "u.T[1:-1, 1:-1] = u.T[2:, :-2] - u.T[:-2, 2:]",
    "u[::2] = u[1::2] + u[::2]",
    "u[:, ::2] -= u[:, 1::2]",
    "u[...] = np.roll(u, 1, 0) + np.roll(u, -1, 1) - u",
    "u[...] = u[::-1, ::-1]",
    "u[200:] = u[:-200] + 1",
    "u -= u.max(axis=1, keepdims=True)",
    "u -= u.max(axis=0)",
    "u[1:] = u[:-1] - u[:-1].min(axis=1, keepdims=True)",
    "u[1:, 0] = u[:-1].max(axis=1)",
    "v = u.reshape(-1); v[1:-1] = v[2:] - v[:-2]",
    "v = u.reshape(-1); v[5000:] += v[:-5000]",
    "u[u > 4] = -1; u[u < 0] += 3",
    "t = u[1:] - u[:-1]; u[1:] += t; u[:-1] -= t",
    "t = u * 2; u += 1; u *= 3; u -= t",
    "t = u + 1; t[0] = 5; t += u; u[...] = t",
    "np.copyto(u[1:], u[:-1] * 2)",
    "np.fill_diagonal(u, 9); np.putmask(u, u > 7, 0); u.flat[::3] = 1",
    "np.cumsum(u % 2, axis=0, out=u)",
    "u.view('i8')[...] ^= 2**63 - 2**62",
]


@pytest.mark.parametrize("statement", STATEMENTS)
def test_statement(statement, wrap, rng):
    def program(u):
        before, row = u - 1, u[7] * 2
        for _ in range(2):
            exec(statement, {"np": np, "u": u})
        return u, before, row

    check(program, wrap, rng.integers(0, 9, (1200, 701)).astype("d"))


def test_a_write_through_an_export_is_not_seen_by_earlier_results(wrap):
    x = wrap(np.ones(N))
    before = x * 2
    exported = np.asarray(x)[::2]
    during = x * 3
    exported[:] = 7
    first = np.array([7.0 if is_on_host(wrap) else 1.0, 1])
    assert_same((before, during, x[:2]), (np.full(N, 2.0), np.full(N, 3.0), first))


def test_an_export_sees_writes_at_once_unless_it_is_a_copy(wrap):
    x = wrap(np.ones(N))
    exported = np.asarray(x)
    x += x * 2
    assert exported[-1] == (3 if is_on_host(wrap) else 1)


@pytest.mark.parametrize("share", [lambda a: ap.wrap(a, copy=False), ap.from_dlpack])
def test_shared_memory_is_read_and_written_at_once(share):
    plain = np.ones(N)
    x, twin = share(plain[:]), share(plain[::-1])
    doubled = x * 2
    plain[:] = 5
    x[1:] += twin[1:] * 2
    assert (plain[0], plain[1], doubled[1], twin[0]) == (5, 15, 2, 15)


def test_dlpack_export_shares_memory_unless_that_is_in_chunks(wrap):
    x = wrap(np.ones(N)) * 2
    if x.device.startswith(("opencl", "webgpu")):
        with pytest.raises(BufferError, match="cannot be shared"):
            ap.from_dlpack(x)
        return
    pending, tensor = x + 1, (np if is_on_host(wrap) else ap).from_dlpack(x[::2])
    x[0] = 7
    assert (tensor[0], pending[0]) == (2 if x.device == "distributed" else 7, 3)


def test_a_small_plain_operand_is_read_when_the_operation_is_written(wrap):
    row = np.ones(500)
    result = wrap(np.zeros((600, 500))) + row
    row[:] = 9
    assert result.max() == 1


def test_constructors_copy(wrap):
    plain = np.ones(N)
    x = wrap(plain)
    y = wrap(x)
    plain[0], x[1] = 2, 3
    assert (x[0], y[1]) == (1, 1)


@pytest.mark.parametrize(
    "statement",
    [
        "x + x[:-1]",
        "x[1:] = x",
        "x += x[:, None][:2]",
        "x[len(x)]",
        "(x + 1)[0, 0]",
        "(x + 1).reshape(7, -1)",
        "x[x[:-1] > 0]",
        "np.broadcast_to(x, (2, len(x)))[0] = x + 1",
        "x.flags.writeable = False; x += 1",
        "x[...] = 'text'",
        "x & x",
        "bool(x > 0)",
        "x @ x[1:]",
    ],
)
def test_errors_come_from_the_line_that_causes_them(statement, wrap):
    with pytest.raises((ValueError, TypeError, IndexError)) as numpys:
        exec(statement, {"np": np, "x": np.ones(N)})
    with pytest.raises(numpys.type):
        exec(statement, {"np": np, "x": wrap(np.ones(N))})


@pytest.mark.parametrize("ufunc", [np.add, np.multiply, np.maximum])
@pytest.mark.parametrize(("dtype", "number"), [("u8", 1), ("i1", 300), ("f4", 0.1), ("f4", 3)])
def test_ufunc_at_takes_a_python_number_at_full_width(ufunc, dtype, number, wrap, rng):
    def program(x):
        ufunc.at(x, np.arange(200), number)
        return x

    data = rng.random(200) if dtype == "f4" else rng.integers(0, 2**62, 200)
    check(program, wrap, data.astype(dtype))


@pytest.mark.parametrize("dtype", "?Bhefd")
@pytest.mark.parametrize("channels", [2, 3, 4, 5])
def test_channels_are_read_and_written_without_touching_the_others(channels, dtype, on_cpu):
    def program(x, y):
        x[:, -1] = np.maximum(y[:, 0], y[:, -1])
        x[1:, 0] = y[:-1, 1]
        return x, np.minimum(y, y[0]), y.max(axis=1), y.T.copy(), y.T.copy().T.copy()

    check(
        program, on_cpu, *np.random.default_rng(0).integers(0, 3, (2, 211, channels)).astype(dtype)
    )
