"""Measure one program on one peer in this process. It takes PEER PROGRAM SCALE, and prints JSON."""

import json
import statistics
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.common.peers import PEERS, WORKLOADS

WARM_UP_CALLS, TIMED_CALLS = 2, 9


def resident_bytes(field):
    """Return a figure from Linux's account of this process, or NaN on another system."""
    status = Path("/proc/self/status")
    lines = status.read_text().splitlines() if status.exists() else []
    return next((int(s.split()[1]) * 1024 for s in lines if s.startswith(field)), float("nan"))


def reset_peak_memory():
    if Path("/proc/self/clear_refs").exists():
        Path("/proc/self/clear_refs").write_text("5")
    return resident_bytes("VmRSS")


def timed(run, inputs):
    start = time.perf_counter()
    result = run(*inputs)
    seconds = time.perf_counter() - start
    del result  # freeing it is the caller's business, for every peer alike
    return seconds


def as_arrays(result):
    return [np.asarray(part) for part in (result if isinstance(result, tuple) else (result,))]


def agrees(got, want, scale=1):
    """Compare two of NumPy's arrays, or two of CuPy's."""
    if got.shape != want.shape or got.dtype.kind != want.dtype.kind:
        return False
    if want.dtype.kind != "f":
        return bool(np.array_equal(got, want))
    # NumPy's own sums down a column drift further the longer it is.
    tolerance = 1000 * scale * np.finfo(want.dtype).eps
    return bool(np.allclose(got, want, tolerance, tolerance * float(np.abs(want).max()) / 10))


def measure(peer, name, scale):
    prepared = PEERS[peer][1](name)
    if prepared is None:
        return None
    (run, convert), (program, make_inputs) = prepared, WORKLOADS[name]
    plain = make_inputs(scale)
    inputs = [convert(array) for array in plain]
    before = reset_peak_memory()
    first = timed(run, inputs)
    times = [timed(run, inputs) for _ in range(WARM_UP_CALLS + TIMED_CALLS)]
    peak = resident_bytes("VmHWM") - before
    got, want = as_arrays(run(*inputs)), as_arrays(program(*plain))
    return {
        "correct": len(got) == len(want) and all(map(partial(agrees, scale=scale), got, want)),
        "first": first,
        "warm": statistics.median(times[WARM_UP_CALLS:]),
        "peak_bytes": peak,
        "least_bytes": sum(array.nbytes for array in (*plain, *want)),
    }


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1], sys.argv[2], int(sys.argv[3]))))
