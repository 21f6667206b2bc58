"""Time small programs with loops under `accelerate`, and the cost to a script with no arrays."""

import math
import random
import signal
import time
import warnings

import numpy as np

import arrayproto as ap
from benchmarks.frontend.startup import median_seconds

NO_ARRAYS = """
class Node:
    def __init__(self, key):
        self.key, self.children = key, {}

    def child(self, key):
        if key not in self.children:
            self.children[key] = Node(key)
        return self.children[key]

def size(node):
    return 1 + sum(map(size, node.children.values()))

for turn in range(30):
    root = Node("")
    for number in range(60_000):
        node = root
        for letter in str(number * 7919 % 10_007):
            node = node.child(letter)
    count = size(root)
"""


def alignment(first, second):
    table = np.zeros((len(first) + 1, len(second) + 1), int)
    for i in range(1, len(first) + 1):
        for j in range(1, len(second) + 1):
            match = table[i - 1, j - 1] + (2 if first[i - 1] == second[j - 1] else -1)
            table[i, j] = max(0, match, table[i - 1, j] - 1, table[i, j - 1] - 1)
    return table


def lorenz(state):
    x, y, z = state
    return np.array([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z])


def runge_kutta(state, h):
    path = []
    for _ in range(10_000):
        k1 = lorenz(state)
        k2 = lorenz(state + h / 2 * k1)
        k3 = lorenz(state + h / 2 * k2)
        state = state + h / 6 * (k1 + 2 * k2 + 2 * k3 + lorenz(state + h * k3))
        path.append(state)
    return np.array(path)


def diffusion(u):
    for _ in range(2000):
        u[1:-1, 1:-1] += 0.2 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] - 3 * u[1:-1, 1:-1])
    return u


def random_walk(steps):
    random.seed(0)
    x = farthest = 0.0
    for _ in range(steps):
        x += math.cos(2 * math.pi * random.random())
        farthest = max(farthest, abs(x))
    return farthest


def with_reports(values):
    total, reports = 0.0, {}
    for i in range(1_000_000):
        total += values[i % 64] * i
        if i % 100 == 0:
            reports[i] = total
    return total


RNG = np.random.default_rng(0)
PROGRAMS = {
    "a table of alignment scores": (
        alignment,
        RNG.integers(4, size=400),
        RNG.integers(4, size=400),
    ),
    "Runge-Kutta steps on three elements": (runge_kutta, np.ones(3), 0.001),
    "a stencil in place on 100 x 100": (diffusion, RNG.random((100, 100))),
    "a random walk": (random_walk, 500_000),
    "a sum, with a stop every 100 steps": (with_reports, RNG.random(64)),
}


def timed(function, arguments):
    fresh = [np.copy(x) if isinstance(x, np.ndarray) else x for x in arguments]
    start = time.perf_counter()
    result = function(*fresh)
    return time.perf_counter() - start, result


def spin(a):
    while True:
        a[0] = math.sin(a[0]) + 1


def seconds_to_interrupt():
    """Return the longest that a compiled loop keeps a signal's exception waiting."""

    def interrupt(*_):
        raise KeyboardInterrupt

    signal.signal(signal.SIGALRM, interrupt)
    delays = []
    for delay in np.linspace(0.2, 0.3, 10):
        start = time.perf_counter()
        signal.setitimer(signal.ITIMER_REAL, delay)
        try:
            ap.accelerate(spin)(np.zeros(1))
        except KeyboardInterrupt:
            delays.append(time.perf_counter() - start - delay)
    return max(delays)


def main():
    ap.config(use_cache=False)
    print("| | Python, ms | first call | warm | warm, warnings off |\n|---|--:|--:|--:|--:|")
    for name, (function, *arguments) in PROGRAMS.items():
        runs = [timed(function, arguments) for _ in range(5)]
        plain, ours = min(seconds for seconds, _ in runs), ap.accelerate(function)
        first, result = timed(ours, arguments)
        np.testing.assert_array_equal(result, runs[0][1])
        time.sleep(1)  # The optimised code is then ready.
        warm = min(timed(ours, arguments)[0] for _ in range(9))
        with warnings.catch_warnings(action="ignore"):
            quiet = min(timed(ours, arguments)[0] for _ in range(9))
        ratios = " | ".join(f"{plain / seconds:.1f}" for seconds in (first, warm, quiet))
        print(f"| {name} | {plain * 1e3:.0f} | {ratios} |", flush=True)
    print(f"\nCtrl-C waits for at most {seconds_to_interrupt() * 1e3:.0f} ms.")
    plain, ours = median_seconds(NO_ARRAYS, runs=9)
    print(f"A script with no arrays: {plain:.2f} s under python, and {ours / plain - 1:+.1%}.")


if __name__ == "__main__":
    main()
