"""What runs on the chunks themselves gives NumPy's result, however they are cut."""

import operator
import time

import numpy as np
import pytest
from conformance.programs import Program
from support import COMPILED, MANY_CHUNKS, assert_same, check, tuned

import arrayproto as ap
from arrayproto.runtime.dask.engines import Engine

EXACT = """
x @ x.T, x.T @ x, x @ x[0], x[:, 0] @ x, v @ v, x.dot(np.ones((7, 2))), x.reshape(4, 10, 7) @ x.T
x.T.copy(), x.reshape(7, 40) + 1, x.T.reshape(-1), np.roll(x, (3, -2), (0, 1)), x[::-3, 1::2] * 2
np.concatenate([x, x.T.T[3:], np.ones((1, 7))]), np.concatenate([x.T, x.T], 1), np.stack([v, v], 1)
np.vstack([v, v]), np.hstack([x, x]), np.concatenate([x, v], None), np.concatenate([x[:0], x])
np.column_stack([x, v[:40]]), np.dstack([x, x]), np.argwhere(x), x[[]], np.nancumsum(x, np.int64(1))
np.bincount(i, minlength=np.int64(50)), np.sort(x, np.int64(0))
x.cumsum(), x.cumsum(0), np.cumsum(x.T, 1), x[:9].cumprod(0), np.maximum.accumulate(v)
np.histogram(x, 5), np.histogram(v, [0, 1, 2.5], weights=v * 0.5), np.histogram2d(v, v[::-1], 3)
x[x > 1], x[x > 9], x[x[:, 0] > 1], x[:, x[0] > 0], np.nonzero(x), np.flatnonzero(x.T), np.where(v)
x[i], x[:, i % 7], x[i, i % 7], x[i[:, None], [0, -1]], v[-i], x.take(i), x[[3], 1:]
np.sort(x, 0), np.sort(x), x.argsort(0, "stable"), np.bincount(i), np.searchsorted(np.sort(v), x)
"""
ROUNDED = """
np.fft.fft(x), np.fft.ifft(x, 50, 0), np.fft.rfft(x.real, axis=0), np.fft.irfft(x), np.fft.fft2(x)
*np.linalg.qr(x), np.linalg.qr(x, "r"), *np.linalg.svd(x, False), np.linalg.svdvals(x)
*np.linalg.lstsq(x, v[:40]), *np.linalg.lstsq(x, x[::-1, :2])
"""
WRITES = """
x[i] = 9; x[i % 3] = x[:9]; x[:, i % 7] = np.arange(9); x[i, i % 7] += v[:9]
x[x > 1] = v[0]; x[x == 1] = x[x == 1] * 5; np.add.at(v, i % 5, v[:9])
x.reshape(-1)[3::11] = 7; x[1:-1] += x[2:]; x.reshape(70, 4)[:, 1] *= 2; np.fill_diagonal(x, 8)
x -= x.max(axis=1, keepdims=True); x.T[2] = x.sum(axis=1); x.sort(0); x[2] = [1] * 7
"""


def inputs(code):
    rng = np.random.default_rng(0)
    x, v = (rng.integers(0, 4, shape).astype(code) for shape in [(40, 7), 100])
    return (x + 1j * x[::-1] if code == "D" else x), v, rng.integers(0, 40, 9)


def expression(text):
    return lambda x, v, i: eval(f"({text},)", {"np": np, "x": x, "v": v, "i": i})


@pytest.mark.parametrize("code", "id")
@pytest.mark.parametrize("line", EXACT.strip().splitlines())
def test_exact(line, code, chunked):
    check(expression(line), chunked, *inputs(code))


@pytest.mark.parametrize("code", "fdD")
@pytest.mark.parametrize("line", ROUNDED.strip().splitlines())
def test_rounded(line, code, chunked):
    program, plain = expression(line), inputs(code)
    for got, want in zip(program(*map(chunked, plain)), program(*plain), strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        scale = 200 * float(np.finfo(code).eps) * np.abs(want).max()
        np.testing.assert_allclose(np.asarray(got), want, 0, scale)


@pytest.mark.parametrize("line", WRITES.strip().splitlines())
def test_writes(line, chunked):
    if np.__version__ == "2.0.0":  # Its own assignment through an index array misses an overlap.
        line = line.replace("= x[:9]", "= x[:9].copy()")

    def program(x, v, i):
        before = x + 1
        exec(line, {"np": np, "x": x, "v": v, "i": i})
        return x, v, before

    check(program, chunked, *inputs("d"))


ORDERED = """
x[x[:, 0, 0] > 0], x[:, x[0, :, 0] > 0], x[x[..., 0] > 5], x[1, x[0, :, 0] > 0], x[..., [0, 2]]
np.cumsum(np.broadcast_to(x[0, 0], (2, 5)), 0), np.broadcast_to(x[:, :1], x.shape).T.cumprod(1)
np.stack([x, x], 1), np.concatenate([x, x > 1], 2), np.concatenate([x.T, x.T], dtype="f")
x.flat == 2, x.flat != x.T.flat, x.flat < 2, x.flat <= [2], 2 < x.flat, x.flat >= x.ravel()
"""


@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 1, 0), (1, 2, 0)], ids=str)
@pytest.mark.parametrize("line", ORDERED.strip().splitlines())
def test_memory_order(line, axes, chunked):
    data = np.arange(60).reshape(3, 4, 5).transpose(axes).copy().transpose(np.argsort(axes))
    with ap.config(fallback="allow" if "flat" in line else "raise"):
        got, want = (expression(line)(x, None, None) for x in (chunked(data), data))
    assert_same(got, want)
    assert [each.strides for each in got] == [each.strides for each in want]


def test_joining_copies_each_part_once():
    parts = [ap.DistributedNdarray(np.full(1000, n)) for n in range(50)]
    with ap.profile() as profile:
        joined = np.stack(parts)
        assert_same(joined, np.arange(50).repeat(1000).reshape(50, 1000))
    assert not [event for event in profile.events if event.kind == "kernel"]


def test_an_index_out_of_bounds(chunked):
    with pytest.raises(IndexError, match="index 5 is out of bounds for axis 0 with size 5"):
        chunked(np.ones(5))[[0, 5]]


@pytest.mark.parametrize("seed", range(24))
def test_random_programs_on_operands_that_are_cut_differently(seed):
    def wrap(data, **options):
        config = ap.DistributedConfig(choices.choice(["rows", "columns", "blocks"]))
        return ap.DistributedNdarray(data, config, **options)

    choices = np.random.default_rng(seed)
    with tuned(MANY_CHUNKS | COMPILED), ap.config(threads=3, fallback="allow"):
        Program(seed, wrap).run(40)


@pytest.mark.parametrize(
    ("options", "layout"),
    [
        ({"strategy": "rows"}, ((2, 3, 2, 3), (6,))),
        ({"strategy": "columns"}, ((10,), (1, 2, 1, 2))),
        ({"strategy": "blocks"}, ((5, 5), (3, 3))),
        ({"chunks": 4}, ((4, 4, 2), (4, 2))),
        ({"chunks": ((1, 9), -1)}, ((1, 9), (6,))),
    ],
    ids=str,
)
def test_layout(options, layout):
    data = np.arange(60.0).reshape(10, 6)
    with tuned(MANY_CHUNKS), ap.config(threads=4):
        x = ap.DistributedNdarray(data, ap.DistributedConfig(**options))
        rechunked = ap.DistributedNdarray(data).rechunk(*options.values())
        assert x.layout == (x * 2).layout == rechunked.layout == layout
        assert x.T.layout == layout[::-1]
        assert_same(rechunked, data)


def test_automatic_chunks_follow_memory():
    with ap.config(threads=2):
        assert ap.wrap(np.ones((600, 800), order="F"), "distributed").layout == ((600,), (400, 400))
        assert ap.wrap(np.ones((6, 8)), "distributed").layout == ((6,), (8,))


@pytest.mark.parametrize(
    "options",
    [
        {"strategy": "diagonal"},
        {"chunks": 0},
        {"chunks": [2, 2]},
        {"chunks": (2, 2, 2)},
        {"chunks": ((1, 2), 4)},
        {"chunks": 2, "strategy": "rows"},
        {"chunk_device": "tpu"},
        {"gather_limit": -1},
    ],
    ids=str,
)
def test_bad_options_are_refused(options):
    with pytest.raises(ValueError, match=r"chunk|strategy|gather_limit"):
        ap.DistributedNdarray(np.ones((4, 4)), ap.DistributedConfig(**options))


def test_map_blocks(chunked):
    data = np.arange(60).reshape(10, 6)
    x = chunked(data)
    assert_same(x.map_blocks(np.hypot, data[0], dtype=float), np.hypot(data, data[0]))
    with pytest.raises(TypeError, match="pass dtype='float64'"):
        x.map_blocks(np.sqrt)
    with pytest.raises(ValueError, match="keeps the shape"):
        x.map_blocks(np.ravel)
    with pytest.raises(ValueError, match="read-only"):
        x.map_blocks(lambda block: block.fill(0))
    assert_same(x + 1, data + 1)


@pytest.mark.parametrize("mmap_mode", [None, "r"])
def test_a_function_on_blocks_may_use_the_library_itself(mmap_mode, tmp_path):
    np.save(tmp_path / "ones.npy", np.ones(2 * 10**6))
    data = np.load(tmp_path / "ones.npy", mmap_mode)
    x = ap.DistributedNdarray(data, ap.DistributedConfig(chunks=10**6))
    doubled = x.map_blocks(ap.accelerate(lambda block: block * 2))
    assert (doubled - doubled.mean() + 1).sum() == x.size
    assert x.map_reduce(lambda block: (ap.wrap(block) * 2).sum(), operator.add) == 2 * x.size


def test_map_reduce_combines_in_order():
    x = ap.DistributedNdarray(np.arange(100), ap.DistributedConfig(chunks=3))
    assert x.map_reduce(lambda a, b: (a + b).tolist(), operator.add, 1) == list(range(1, 101))


def test_a_fused_region_is_one_task_for_each_chunk(monkeypatch):
    def counting(engine, jobs):
        started.extend(job.name for job in jobs)
        return compute(engine, jobs)

    started, compute = [], Engine._compute
    x = ap.DistributedNdarray(np.ones((50, 8)), ap.DistributedConfig(chunks=(10, -1)))
    monkeypatch.setattr(Engine, "_compute", counting)
    e = np.exp(x - x.max(axis=1, keepdims=True))
    ap.evaluate(e / e.sum(axis=1, keepdims=True))
    assert started == ["fused"] * 5


def test_a_large_fallback_is_refused_before_anything_moves(monkeypatch):
    x = ap.DistributedNdarray(np.ones(1000), ap.DistributedConfig(gather_limit=10_000))
    assert np.median(x) == 1
    assert np.median(ap.DistributedNdarray(np.ones((500, 500)), x._backend.config)[:, 0]) == 1
    y = x + 1
    monkeypatch.setattr(Engine, "gather", None)
    with pytest.raises(ap.FallbackError, match=r"numpy.cov .* 16,000 bytes, over the gather_limit"):
        np.cov(x, y)


def test_no_task_outlives_a_failure():
    running = []

    def fail_first(block):
        if block[0] == 0:
            time.sleep(0.05)
            raise OSError("broken")
        running.append(None)
        time.sleep(0.2)
        running.pop()
        return block

    x = ap.DistributedNdarray(np.arange(4.0), ap.DistributedConfig(chunks=2))
    with ap.config(threads=2), pytest.raises(OSError, match="broken"):
        np.asarray(x.map_blocks(fail_first, dtype=float))
    assert not running
