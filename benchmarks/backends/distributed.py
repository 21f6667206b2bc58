"""Run the twelve programs beside dask.array, a long stencil loop, and a file larger than memory.

Both libraries get the same chunks, already in memory, and a time ends when the results are too.
"""

import argparse
import gc
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import dask
import dask.array as da
import numpy as np
from distributed import Client, LocalCluster, wait

import arrayproto as ap
from benchmarks.backends.cpu import print_summary, print_table
from benchmarks.common.measure import agrees, as_arrays, timed
from benchmarks.common.workloads import WORKLOADS

WARM_UP_CALLS, TIMED_CALLS = 3, 7
STANDARDIZE = """
import sys, time
import arrayproto as ap
start = time.perf_counter()
x = ap.DistributedNdarray.from_npy(sys.argv[1])
((x - x.mean(axis=0)) / x.std(axis=0)).to_npy(sys.argv[2])
status = dict(line.split(":") for line in open("/proc/self/status"))
print(f"{time.perf_counter() - start:.1f} s, and a peak of {status['VmHWM'].strip()}")
"""


def chunks_for(array, inputs, count):
    """Cut the inputs with the longest first axis into rows, and leave the others whole."""
    rows = -(-len(array) // count) if len(array) == max(map(len, inputs)) else -1
    return rows, *[-1] * (array.ndim - 1)


def ours(client):
    def convert(array, chunks):
        return ap.DistributedNdarray(array, ap.DistributedConfig(chunks=chunks, client=client))

    return ap.evaluate, convert


def theirs(client):
    def finish(result):
        parts = dask.persist(*(result if isinstance(result, tuple) else (result,)))
        if client is not None:
            wait(parts)
        return parts

    def convert(array, chunks):
        # Through a task, so that the data lives on the workers and not in every graph.
        return finish(da.from_array(array, chunks).map_blocks(np.copy))[0]

    return finish, convert


def measure(peer, name, plain, want, count):
    (finish, convert), program = peer, WORKLOADS[name][0]
    inputs = [convert(array, chunks_for(array, plain, count)) for array in plain]

    def run(*arrays):
        return finish(program(*arrays))

    times = []
    for _ in range(WARM_UP_CALLS + TIMED_CALLS):
        times.append(timed(run, inputs))
        gc.collect()
        time.sleep(0.1)  # or dask.array would find the last result still on the workers
    is_correct = all(map(agrees, as_arrays(run(*inputs)), want))
    return {"warm": statistics.median(times[WARM_UP_CALLS:]), "correct": is_correct}


def compare(title, client, options):
    peers, results = {"arrayproto": ours(client), "dask.array": theirs(client)}, {}
    for name in options.programs:
        print(f"measuring {name}", file=sys.stderr)
        program, make_inputs = WORKLOADS[name]
        plain = make_inputs(1)
        want = as_arrays(program(*plain))
        results[name] = {k: measure(p, name, plain, want, options.chunks) for k, p in peers.items()}
    print_table(f"{title}, ms", results, list(peers), lambda r: f"{r['warm'] * 1e3:.0f}")
    if not all(by_peer["arrayproto"]["correct"] for by_peer in results.values()):
        sys.exit("arrayproto gave a wrong result")
    print_summary(results, [("dask.array", ["dask.array"], "warm")])


def print_long_loop(client, options):
    config = ap.DistributedConfig(chunks=(-(-1024 // options.chunks), -1), client=client)
    u, times = ap.DistributedNdarray(np.ones((1024, 1024)), config), []
    for _ in range(options.steps // 200):
        start = time.perf_counter()
        for _ in range(200):
            u[1:-1] = 0.5 * (u[2:] + u[:-2])
        ap.evaluate(u)
        times.append(f"{(time.perf_counter() - start) * 1e3 / 200:.1f}")
    print(f"\nms for a stencil step, by each 200 steps: {', '.join(times)}")


def print_large_file(gigabytes):
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "in.npy"), Path(folder, "out.npy")
        rows, rng = int(gigabytes * 1e9) // (8 * 128), np.random.default_rng(0)
        data = np.lib.format.open_memmap(source, "w+", float, (rows, 128))
        for start in range(0, rows, 2**16):
            rng.random(out=data[start : start + 2**16])
        data.flush()
        command = [sys.executable, "-c", STANDARDIZE, source, target]
        report = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
        column = np.array(data[:, 5])
        want = (column - column.mean()) / column.std()
        np.testing.assert_allclose(np.load(target, "r")[:, 5], want, 0, 1e-12)
    print(f"\nStandardising the columns of a {gigabytes} GB file: {report}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--chunks", type=int, default=4, help="how many an input is cut into")
    parser.add_argument("--steps", type=int, default=1000, help="of the stencil loop")
    parser.add_argument("--gigabytes", type=float, default=4, help="of the file; 0 leaves it out")
    options = parser.parse_args()
    print(f"dask {dask.__version__}, {ap.config().threads} threads, {options.chunks} chunks")
    compare("On threads", None, options)
    print_long_loop(None, options)
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    )
    with cluster, Client(cluster) as client:
        compare("On two worker processes", client, options)
        print_long_loop(client, options)
    if options.gigabytes:
        print_large_file(options.gigabytes)


if __name__ == "__main__":
    main()
