"""Histograms and `bincount`, with a table for each chunk."""

import numpy as np
import pytest
from support import assert_same, check

import arrayproto as ap
from arrayproto.common import compiled
from arrayproto.runtime.dask.engines import Engine

HISTOGRAMS = """
np.histogram(x, 7, (-1, 2.5)), np.histogram(x.reshape(-1, 2).T, 30, (0.1, 0.7))
np.histogram(x, [-np.inf, 0, 0, 0.1, 3, np.inf]), np.histogram(x, [0, 1, 3])
np.histogram(x, 7, (-1, 2.5), weights=w), np.histogram(x, [0, 0.1, 2], weights=w)
np.histogram2d(x, x[::-1], (7, 30), [(-1, 2.5), (0.1, 0.7)], weights=w), np.histogram(x, 3, (2, 2))
np.histogram2d(x, w, [[0, 1, 1, np.inf], [0, 2, 4]]), np.histogramdd(w.reshape(-1, 2), (2, 3))
"""


def wrap(data):
    return ap.DistributedNdarray(data, ap.DistributedConfig(chunks=70))


@pytest.mark.parametrize("has_core", {False, compiled.IS_ON})
@pytest.mark.parametrize("code", "dfi")
@pytest.mark.parametrize("line", HISTOGRAMS.strip().splitlines())
def test_values_on_and_beside_the_edges(line, code, has_core, monkeypatch):
    edges = np.r_[np.linspace(-1, 2.5, 8), np.linspace(0.1, 0.7, 31)].astype(code)
    x = np.r_[edges, edges, np.nextafter(edges, -9), np.nextafter(edges, 9)].astype(code)
    if code != "i":
        x[:4] = np.nan, np.inf, -np.inf, np.finfo(code).max
    w = np.arange(len(x)) % 5.0
    want = eval(f"({line},)", {"np": np, "x": x, "w": w})
    monkeypatch.setattr("arrayproto.ops.dask.counting.compiled.IS_ON", has_core)
    with ap.config(fallback="raise"):
        got = eval(f"({line},)", {"np": np, "x": wrap(x), "w": wrap(w)})
    assert_same(got, want)


@pytest.mark.parametrize("last", [0, 1000, -1])
def test_bincount_of_chunks_with_different_ranges(last):
    def program(x):
        return np.bincount(x), np.bincount(x, x * 0.5, 300), np.bincount(x > 9)

    check(program, wrap, np.r_[np.arange(200), last])


def test_blocks_of_several_batches():
    def program(x):
        return np.bincount(x), np.histogram(x, weights=x * 0.5), np.histogram2d(x, x % 7)

    with ap.config(threads=1):
        check(program, ap.DistributedNdarray, np.arange(300_000) // 100)


def test_a_histogram_is_one_pass(monkeypatch):
    def counting(engine, jobs):
        stack = list(jobs)
        while stack:
            job = stack.pop()
            names.append(job.name)
            stack += [chunk.job for chunk in job.inputs if chunk.job.value is None]
        return compute(engine, jobs)

    x, names, compute = wrap(np.arange(210.0)), [], Engine._compute
    monkeypatch.setattr(Engine, "_compute", counting)
    assert np.histogram(x, 2, (0, 210))[0].tolist() == [105, 105]
    assert names.count("histogram") == 3
    assert "extremes" not in names
