"""Jacobians of several shapes, on plain ndarrays, beside SciPy's finite differences."""

import timeit
from functools import partial

import numpy as np
from scipy.optimize import approx_fprime

import arrayproto as ap

TIMES = np.linspace(0, 10, 1_000_000)


def oscillation(p):
    return p[0] * np.exp(-p[1] * TIMES) * np.sin(p[2] * TIMES + p[3]) + p[4]


def moments(x):
    return np.stack([x.sum(), (x * x).sum(), (x**3).sum(), np.sin(x).sum(), np.exp(-x).sum()])


def stencil(u):
    padded = np.pad(u, 1)
    return padded[2:] - 2 * u + padded[:-2] + np.exp(u)


CASES = [
    (oscillation, np.array([1, 0.3, 2, 0.1, 0.5])),
    (moments, TIMES),
    *((stencil, np.linspace(0, 1, size)) for size in (100, 1000, 3000)),
]
MOST_DIFFERENCES = 10_000  # A million of them would take hours.


def milliseconds(function, *args):
    return f"{1e3 * min(timeit.repeat(partial(function, *args), number=1, repeat=9)):.0f}"


def main():
    print("| Function | Results | Arguments | `jacobian`, ms | Finite differences, ms |")
    print("|---|--:|--:|--:|--:|")
    for function, x in CASES:
        ours = milliseconds(ap.jacobian(function), x)
        theirs = milliseconds(approx_fprime, x, function) if x.size < MOST_DIFFERENCES else ""
        print(f"| {function.__name__} | {function(x).size:,} | {x.size:,} | {ours} | {theirs} |")


if __name__ == "__main__":
    main()
