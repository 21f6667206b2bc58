"""Where the graph overtakes the tape and NumPy's loops, which is where `LAZY_SIZE` belongs."""

import argparse
import math
import statistics
import time
from unittest import mock

import numpy as np

import arrayproto as ap
from arrayproto.common import limits
from benchmarks.core.sizes import grid_stencil, reaction


def repeated(expression):
    def program(u, v, steps):
        for _ in range(steps):
            ap.evaluate(expression(u, v))

    return program


def softmax(u, v):
    exponentials = np.exp(u - u.max(axis=1, keepdims=True))
    return exponentials / exponentials.sum(axis=1, keepdims=True)


PROGRAMS = {
    "stencil": grid_stencil,
    "reaction": reaction,
    "one sum": repeated(lambda u, v: u + v),
    "where": repeated(lambda u, v: np.where(u > v, u * v, 1 - u)),
    "exp": repeated(lambda u, v: np.exp(-u * u) * v),
    "norm": repeated(lambda u, v: np.sqrt(((u - v) ** 2).sum())),
    "softmax": repeated(softmax),
    "roll": repeated(lambda u, v: np.roll(u, 1, 0) + np.roll(u, -1, 1) - 2 * u),
    "mask": repeated(lambda u, v: u[v > 0.5] * 2),
    "cumsum": repeated(lambda u, v: np.cumsum(u * v, axis=1)),
}


def seconds(program, size, lazy_size):
    data = np.random.default_rng(0).random((2, 128, size // 128))
    with mock.patch.multiple(limits, LAZY_SIZE=lazy_size, LAUNCH_SIZE=lazy_size):
        u, v = map(ap.wrap, data)
        best = math.inf
        for _ in range(12):
            start = time.perf_counter()
            program(u, v, 30)
            ap.evaluate(u, v)
            best = min(best, time.perf_counter() - start)
    return best


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--powers", type=int, nargs="+", default=range(15, 20), help="of two")
    print("Speed in the graph over that below it\n")
    print(f"| elements | {' | '.join(PROGRAMS)} | mean |\n{'|--:' * (len(PROGRAMS) + 2)}|")
    for size in (2**power for power in parser.parse_args().powers):
        ratios = [
            seconds(p, size, 2 * size) / seconds(p, size, size // 2) for p in PROGRAMS.values()
        ]
        cells = (f"{ratio:.2f}" for ratio in (*ratios, statistics.geometric_mean(ratios)))
        print(f"| {size:,} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
