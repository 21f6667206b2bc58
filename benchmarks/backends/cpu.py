"""Run the twelve programs on every installed peer, and print the results as Markdown tables.

Each measurement gets a new process and empty caches, so that first calls are really first and no
peer's idle threads spin beside another's.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import timeit
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from importlib.util import find_spec

import numpy as np

import arrayproto as ap
from benchmarks.common import irregular_workloads, workloads
from benchmarks.common.peers import PEERS, WORKLOADS

COMPARISONS = [
    ("NumPy, warm", ["numpy"], "warm"),
    ("the faster of jax.jit and torch.compile, warm", ["jax.jit", "torch.compile"], "warm"),
    ("NumPy, first call", ["numpy"], "first"),
]
CACHE_VARIABLES = ("ARRAYPROTO_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "NUMBA_CACHE_DIR")


def copy_bandwidth():
    """Return the bytes a second, read plus written, of a large copy on all cores."""
    threads = ap.config().threads
    source = np.ones((threads, 2**26 // threads))
    target = np.ones_like(source)
    with ThreadPoolExecutor(threads) as pool:
        seconds = timeit.repeat(lambda: list(pool.map(np.copyto, target, source)), number=1)
    return 2 * source.nbytes / min(seconds)


def measure(peer, name, scale):
    """Return what measure.py reports, or None if the peer does not apply or fails."""
    command = [sys.executable, "-m", "benchmarks.common.measure", peer, name, str(scale)]
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | dict.fromkeys(CACHE_VARIABLES, cache)
        done = subprocess.run(command, capture_output=True, text=True, env=environment)
    if done.returncode:
        print(f"{peer} failed on {name}:\n{done.stderr[-1000:]}", file=sys.stderr)
        return None
    return json.loads(done.stdout.splitlines()[-1])


def print_table(title, results, peers, cell):
    print(f"\n### {title}\n\n| | {' | '.join(peers)} |\n|---|{'--:|' * len(peers)}")
    for name, by_peer in results.items():
        cells = (
            "" if result is None else cell(result) if result["correct"] else "wrong"
            for result in (by_peer[peer] for peer in peers)
        )
        print(f"| {name} | {' | '.join(cells)} |")


def speedups(results, rivals, figure):
    """Return, for each program that they ran correctly, the best rival's time over ours."""
    ratios = []
    for by_peer in results.values():
        times = [r[figure] for peer in rivals if (r := by_peer.get(peer)) and r["correct"]]
        if times:
            ratios.append(min(times) / by_peer["arrayproto"][figure])
    return ratios


def print_summary(results, comparisons):
    print("\n### arrayproto's speed over the others'\n")
    print("| | programs | geometric mean | lowest |\n|---|--:|--:|--:|")
    for label, rivals, figure in comparisons:
        if ratios := speedups(results, rivals, figure):
            mean = statistics.geometric_mean(ratios)
            print(f"| {label} | {len(ratios)} | {mean:.2f} | {min(ratios):.2f} |")


def main():
    installed = [peer for peer, (module, _) in PEERS.items() if find_spec(module)]
    parser = argparse.ArgumentParser(description=__doc__)
    programs = parser.add_mutually_exclusive_group()
    programs.add_argument("--programs", nargs="+", choices=WORKLOADS, default=workloads.WORKLOADS)
    programs.add_argument(
        "--irregular",
        action="store_const",
        const=irregular_workloads.WORKLOADS,
        dest="programs",
        help="run fourteen programs of lookups, scatters, selections, scans and sorts instead",
    )
    parser.add_argument("--peers", nargs="+", choices=installed, default=installed)
    parser.add_argument("--scale", type=int, default=1, help="multiplies the size of the inputs")
    options = parser.parse_args()
    peers = list(dict.fromkeys(["numpy", "arrayproto", *options.peers]))

    bandwidth = copy_bandwidth()
    print(
        ", ".join(f"{PEERS[peer][0]} {import_module(PEERS[peer][0]).__version__}" for peer in peers)
    )
    print(f"{ap.config().threads} threads, copying at {bandwidth / 1e9:.1f} GB/s")
    results = {}
    for name in options.programs:
        print(f"measuring {name}", file=sys.stderr)
        results[name] = {peer: measure(peer, name, options.scale) for peer in peers}
    for title, cell in {
        "Warm call, ms": lambda r: f"{r['warm'] * 1e3:.1f}",
        "First call, ms": lambda r: f"{r['first'] * 1e3:.0f}",
        "Peak memory above the inputs, MB": lambda r: f"{r['peak_bytes'] / 1e6:.0f}",
        "Share of copy bandwidth": lambda r: f"{r['least_bytes'] / r['warm'] / bandwidth:.0%}",
    }.items():
        print_table(title, results, peers, cell)
    if not all(r["arrayproto"] and r["arrayproto"]["correct"] for r in results.values()):
        sys.exit("arrayproto failed or gave a wrong result")
    print_summary(results, COMPARISONS)


if __name__ == "__main__":
    main()
