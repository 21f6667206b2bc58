"""Count the tasks and the bytes of some steps, as separate hosts are added to a cluster.

The hosts are the tests' namespaces, each with a limited link. So this needs Linux and iproute2.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import arrayproto as ap

SIDE, STENCIL_STEPS = 2048, 256


def stencil(u):
    for _ in range(STENCIL_STEPS):
        u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
    return u


PROGRAMS = {
    "`np.exp(-x * x)`": (lambda x: np.exp(-x * x), 1),
    "`x.sum(axis=0)`": (lambda x: x.sum(axis=0), 1),
    "a step of a five-point stencil": (stencil, STENCIL_STEPS),
    "`x + x.T`": (lambda x: x + x.T, 1),
    "`persist()`": (lambda x: (x + 1).persist(), 1),
}


def totals(client):
    """Return the tasks that the workers have run, and the bytes that they have sent each other."""
    counts = client.run(
        lambda dask_worker: (
            dask_worker.state.executed_count,
            dask_worker.transfer_outgoing_bytes_total,
        )
    )
    return np.sum(list(counts.values()), axis=0)


def measure(site, rate):
    for name in site.workers:
        site.limit(name, rate)
    config = ap.DistributedConfig(chunks=(-(-SIDE // len(site.workers)), -1), client=site.client)
    x, cells = ap.DistributedNdarray(np.ones((SIDE, SIDE)), config), []
    for program, steps in PROGRAMS.values():
        ap.evaluate(program(x))  # which compiles the kernels
        before, start = totals(site.client), time.perf_counter()
        ap.evaluate(program(x))
        seconds = time.perf_counter() - start
        tasks, nbytes = (totals(site.client) - before) / steps
        cells.append(f"{tasks:.3g}, {nbytes / 1e3:,.0f} kB, {seconds / steps * 1e3:.0f} ms")
    return cells


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", nargs="+", type=int, default=[2, 4, 8])
    parser.add_argument("--rate", default="1gbit", help="of each link, as tc takes it")
    options = parser.parse_args()
    sys.path.append(str(Path(__file__).parents[2] / "tests"))
    from runtime.dask.hosts import separate_hosts

    columns = []
    for count in options.workers:
        with tempfile.TemporaryDirectory() as folder, separate_hosts(Path(folder), count) as run:
            columns.append(run(measure, options.rate))
    print("| Tasks, bytes and time |", *(f"{count} hosts |" for count in options.workers))
    print("|---|" + "--:|" * len(columns))
    for name, *cells in zip(PROGRAMS, *columns, strict=True):
        print(f"| {name} |", *(f"{cell} |" for cell in cells))


if __name__ == "__main__":
    main()
