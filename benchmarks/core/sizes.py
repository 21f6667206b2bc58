"""Loops that update plainly wrapped arrays, from 16 elements to a million, beside NumPy."""

import argparse
import math
import time

import numpy as np

import arrayproto as ap


def line_stencil(u, v, steps):
    for _ in range(steps):
        u[1:-1] = 0.25 * u[:-2] + 0.5 * u[1:-1] + 0.25 * u[2:]


def grid_stencil(u, v, steps):
    for _ in range(steps):
        u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])


def reaction(u, v, steps):
    for _ in range(steps):
        growth = u * v * v
        u += 0.01 * (0.04 * (1 - u) - growth)
        v += 0.01 * (growth - 0.0001 * v)


PROGRAMS = {line_stencil: 1, grid_stencil: 2, reaction: 2}  # with the axes of their arrays


def seconds_each(program, size, rounds):
    """Return NumPy's best time for a step and ours, taken in turn so that noise strikes both."""
    shape = (size,) if PROGRAMS[program] == 1 else (math.isqrt(size),) * 2
    data = np.random.default_rng(0).random((2, *shape))
    steps, best, results = max(2**22 // (size + 2**12), 20), [math.inf, math.inf], [None, None]
    for _ in range(rounds):
        for side, convert in enumerate((np.array, ap.wrap)):
            u, v = results[side] = convert(data[0]), convert(data[1])
            start = time.perf_counter()
            program(u, v, steps)
            ap.evaluate(u, v)
            best[side] = min(best[side], (time.perf_counter() - start) / steps)
    if not all(map(np.array_equal, *results)):
        raise SystemExit(f"{program.__name__} gave a wrong result")
    return best


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--powers", type=int, nargs="+", default=range(4, 21, 2), help="of two")
    parser.add_argument("--rounds", type=int, default=12)
    options = parser.parse_args()
    names = " | ".join(program.__name__ for program in PROGRAMS)
    print(
        f"Speed over NumPy, and NumPy's µs for a step\n\n| elements | {names} |\n|--:|--:|--:|--:|"
    )
    for size in (2**power for power in options.powers):
        times = (seconds_each(program, size, options.rounds) for program in PROGRAMS)
        cells = " | ".join(f"{plain / ours:.2f} ({plain * 1e6:.1f})" for plain, ours in times)
        print(f"| {size:,} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
