"""Half-width storage beside full width: bytes, time, and the error against float64."""

import argparse
import statistics

import numpy as np

import arrayproto as ap
from benchmarks.backends.gpu import kernel_times
from benchmarks.common.measure import timed

# By the type that is computed in, those that hold half its bytes.
HALVES = {"float32": ["float16", "bfloat16"], "float64": ["float32"]}
DISTINCT_ROWS, COLUMNS = 2**10, 2**13
REDUCTIONS = {
    "sum": lambda x: x.sum(),
    "squares of rows": lambda x: (x * x).sum(axis=1),
    "column means": lambda x: x.mean(axis=0),
}


def median_seconds(function, arrays, calls):
    """Time a function on each array in turn, so that noise strikes all alike."""
    times = [[timed(lambda x: ap.evaluate(function(x)), [x]) for x in arrays] for _ in range(calls)]
    return [statistics.median(each[calls // 3 :]) for each in zip(*times, strict=True)]


def variants(full):
    halves = HALVES[full.dtype.name]
    narrow = [ap.MixedPrecisionArray(full, ap.MixedPrecisionConfig(each)) for each in halves]
    return dict(zip([full.dtype.name, *halves], [ap.evaluate(full), *narrow], strict=True))


def kernel_milliseconds(function, x):
    """Return the time of a reduction's kernels by a GPU's own clock, and otherwise nothing."""
    if not x.device.startswith("cuda") or function not in REDUCTIONS.values():
        return ""
    kernels = kernel_times(lambda x: ap.evaluate(function(x)), [x])
    return f"{sum(seconds for _, seconds in kernels) * 1e3:.2f}"


def compare(name, function, arrays, want, calls):
    times = median_seconds(function, arrays.values(), calls)
    for (storage, x), seconds in zip(arrays.items(), times, strict=True):
        error = float(np.linalg.norm(np.ravel(function(x) - want)) / np.linalg.norm(np.ravel(want)))
        cells = f"{x.nbytes / 2**20:.0f} | {seconds * 1e3:.2f} | {times[0] / seconds:.2f}"
        print(f"| {name} | {x.dtype} | {storage} | {cells} | {error:.1e} |", end="")
        print(f" {kernel_milliseconds(function, x)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--mebibytes", type=int, default=1024, help="of a full-width array")
    parser.add_argument("--side", type=int, default=4096, help="of the matrices in a product")
    options = parser.parse_args()
    rng = np.random.default_rng(0)
    print("| | computed in | held in | MiB | ms | speed-up | relative error | ms in kernels |")
    print("|---|---|---|--:|--:|--:|--:|--:|")
    rows = ap.wrap(rng.random((DISTINCT_ROWS, COLUMNS)), options.device)
    for compute in HALVES:
        repeats = max(options.mebibytes * 2**20 // rows.astype(compute).nbytes, 1)
        exact = np.tile(rows, (repeats, 1))
        arrays = variants(exact.astype(compute))
        for name, function in REDUCTIONS.items():
            compare(name, function, arrays, function(exact), calls=30)
        del exact, arrays
    exact = ap.wrap(rng.standard_normal((options.side,) * 2), options.device)
    compare("x @ x", lambda x: x @ x, variants(exact.astype("f")), exact @ exact, calls=9)


if __name__ == "__main__":
    main()
