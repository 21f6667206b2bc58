"""What wrapping costs where it cannot help: tiny arrays, long loops, and growing sizes."""

import statistics
import time
import timeit
import tracemalloc

import numpy as np

import arrayproto as ap
from benchmarks.common.workloads import arithmetic

TINY_OPERATIONS = [
    *("a + b", "a * 2.0", "2.0 - a", "a > b", "-a", "a += b", "a @ b"),
    *("np.exp(a)", "np.maximum(a, b)", "np.where(m, a, b)", "np.concatenate([a, b])"),
    *("a.sum()", "np.mean(a)", "a.reshape(2, 5)", "a.copy()", "a[2:7]", "a[3]", "b[3] = 0.5"),
]


def timer_for(statement, convert):
    a, b = convert(np.linspace(0, 1, 10)), convert(np.linspace(1, 0, 10) / 1e9)
    names = {"np": np, "operands": (a, b, a > 0.5)}
    return timeit.Timer(statement, "a, b, m = operands", globals=names)


def seconds_each(statement):
    """Return NumPy's best time and ours, taken in turn so that noise strikes both alike."""
    timers = [timer_for(statement, convert) for convert in (np.array, ap.wrap)]
    return np.min([[timer.timeit(1000) / 1000 for timer in timers] for _ in range(50)], axis=0)


def tiny_arrays():
    print("| 10 elements | NumPy, ns | arrayproto, ns | ratio |\n|---|---|---|---|")
    times = {statement: seconds_each(statement) for statement in TINY_OPERATIONS}
    ratios = [ours / numpys for numpys, ours in times.values()]
    times["all of them"] = np.sum(list(times.values()), axis=0)
    for statement, (numpys, ours) in times.items():
        print(f"| `{statement}` | {numpys * 1e9:.0f} | {ours * 1e9:.0f} | {ours / numpys:.1f} |")
    print(f"\nGeometric mean of the ratios: {statistics.geometric_mean(ratios):.1f}\n")


RECORDED = ["a * b", "a * 2.0", "np.exp(a)", "a * b + c * a - 2.0", "part * part", "a * single"]


def recording():
    print(
        "| recorded on 300,000 elements | ns for each operation | NumPy's on ten |\n|---|---|---|"
    )
    a, b, c = (ap.wrap(np.linspace(0, 1, 300_000)) for _ in range(3))
    names = {"np": np, "a": a, "b": b, "c": c, "part": a[1:], "single": ap.evaluate(a.astype("f"))}
    for statement in RECORDED:
        timers = timeit.Timer(statement, globals=names), timer_for("a * b", np.array)
        ours, numpys = np.min([[t.timeit(1000) / 1000 for t in timers] for _ in range(50)], axis=0)
        ours /= max(sum(map(statement.count, "*+-")), 1)
        print(f"| `{statement}` | {ours * 1e9:.0f} | {ours / numpys:.1f} |")
    print()


def relax(x, y, steps):
    for _ in range(steps):
        x = 0.5 * x + y
    return ap.evaluate(x)


def long_loop():
    print("| steps over 300,000 elements | seconds | NumPy | peak traced MB |\n|---|---|---|---|")
    plain = np.linspace(0, 1, 300_000)
    relax(ap.wrap(plain), ap.wrap(plain), 1000)
    for steps in (10_000, 100_000):
        seconds = []
        for convert in (ap.wrap, np.array):
            start = time.perf_counter()
            relax(convert(plain), convert(plain), steps)
            seconds.append(time.perf_counter() - start)
        tracemalloc.start()
        relax(ap.wrap(plain), ap.wrap(plain), steps)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(f"| {steps:,} | {seconds[0]:.2f} | {seconds[1]:.2f} | {peak / 1e6:.2f} |")
    print()


def growing_sizes():
    print("| elements in `arithmetic` | ms | NumPy |\n|---|---|---|")
    for size in (300_000, 3_000_000, 30_000_000):
        times = []
        for convert in (ap.wrap, np.array):
            inputs = [convert(np.linspace(0, 1, size)) for _ in range(3)]
            timer = timeit.Timer(lambda inputs=inputs: ap.evaluate(arithmetic(*inputs)))
            times.append(statistics.median(timer.repeat(7 + 10**7 // size, 1)))
        print(f"| {size:,} | {times[0] * 1e3:.2f} | {times[1] * 1e3:.2f} |")


if __name__ == "__main__":
    tiny_arrays()
    recording()
    long_loop()
    growing_sizes()
