"""The twelve programs on several devices, beside NumPy or CuPy, whose results they must match.

A time runs from the call to the end of synchronisation, with the inputs already on the device.
Nothing may fall back to the host.
"""

import argparse
import statistics
from functools import partial

import numpy as np

import arrayproto as ap
from benchmarks.common.measure import agrees, timed
from benchmarks.common.peers import GPU_PEERS, PEERS, prepare_arrayproto
from benchmarks.common.workloads import WORKLOADS

# By baseline: what prepares a program for it, the scale of the inputs, and the timed calls.
BASELINES = {"numpy": (PEERS["numpy"][1], 1, 9), "cupy": (GPU_PEERS["cupy"][1], 8, 21)}


def sample(result):
    """Return some elements of each part of any library's result, as ndarrays."""
    parts = (x.reshape(-1) for x in (result if isinstance(result, tuple) else (result,)))
    some = (x[:: max(x.size // 4099, 1)] for x in parts)
    return [x.get() if hasattr(x, "get") else np.array(x) for x in some]


def measure(prepared, plain, calls):
    run, convert = prepared
    inputs = list(map(convert, plain))
    times = [timed(run, inputs) for _ in range(calls // 2 + calls)]
    return statistics.median(times[-calls:]), sample(run(*inputs))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("devices", nargs="+", help="such as cpu wasm, or cuda opencl webgpu")
    parser.add_argument("--baseline", choices=BASELINES, default="numpy")
    parser.add_argument("--programs", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    options = parser.parse_args()
    prepare, scale, calls = BASELINES[options.baseline]
    ways = [prepare, *(partial(prepare_arrayproto, device=device) for device in options.devices)]
    ap.config(fallback="raise")
    print(f"| ms | {options.baseline} | {' | '.join(options.devices)} |\n|---|{'--:|' * len(ways)}")
    speeds = []
    for name in options.programs:
        plain = WORKLOADS[name][1](scale)
        runs = [measure(way(name), plain, calls) for way in ways]
        (base, want), matches = runs[0], partial(agrees, scale=scale)
        cells = (f"{s * 1e3:.2f}" if all(map(matches, got, want)) else "wrong" for s, got in runs)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
        speeds.append([base / seconds for seconds, _ in runs])
    means = (f"{statistics.geometric_mean(each):.2f}" for each in zip(*speeds, strict=True))
    print(f"| speed, geometric mean | {' | '.join(means)} |")


if __name__ == "__main__":
    main()
