"""AutoDevice beside each fixed device, from ndarrays to an ndarray, on 10**2 to 10**8 elements."""

import argparse
import math
import statistics
import sys
import time
from pathlib import Path

import numpy as np

import arrayproto as ap
from benchmarks.common.measure import agrees

STENCIL_STEPS = 50
SECONDS_EACH = 0.25


def elementwise(x):
    return np.exp(-x * x) * np.sqrt(x) + 0.5 * x


def reduction(x):
    return (x * x).sum(axis=1)


def matmul(x):
    return x @ x


def stencil(u):
    for _ in range(STENCIL_STEPS):
        u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
    return u


PROGRAMS = {program.__name__: program for program in (elementwise, reduction, matmul, stencil)}


def from_host_to_host(program, data, device):
    """Return the seconds, the result, and the device that this was on."""
    start = time.perf_counter()
    result = ap.evaluate(program(ap.wrap(data, device)))
    place, plain = result.device, np.asarray(result)
    return time.perf_counter() - start, plain, place


def calls(program, data, device, seconds):
    """Return the times of as many calls as fill some seconds, and at least of one."""
    times = []
    while not times or sum(times) < seconds:
        times.append(from_host_to_host(program, data, device)[0])
    return times


def measure(program, data, devices):
    """Return each device's median time, and the one that AutoDevice ends on."""
    samples, times = {}, {device: [] for device in devices}
    for device in devices:
        seconds, result, place = from_host_to_host(program, data, device)
        samples[device] = result[:: 1 + len(result) // 100].copy()
        del result
        if seconds < 1 or device == "auto":
            calls(program, data, device, SECONDS_EACH / 3)
    if not all(agrees(sample, samples["cpu"]) for sample in samples.values()):
        sys.exit(f"the devices disagree on {program.__name__}")
    for turn in range(3):  # so that noise strikes all alike
        for device in devices:
            if not turn or times[device][0] < 1:
                times[device] += calls(program, data, device, SECONDS_EACH / 3)
    place = from_host_to_host(program, data, "auto")[2]
    return {device: statistics.median(each) for device, each in times.items()}, place


def plot(results, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(12, 3.2), layout="constrained")
    panels = figure.subplots(1, len(results), sharey=True, squeeze=False)[0]
    for panel, (name, by_size) in zip(panels, results.items(), strict=True):
        for device in next(iter(by_size.values())):
            style = "ko" if device == "auto" else "-"
            milliseconds = [times[device] * 1e3 for times in by_size.values()]
            panel.loglog(list(by_size), milliseconds, style, label=device)
        panel.set(title=name, xlabel="elements")
    panels[0].set_ylabel("ms, from host to host")
    panels[0].legend()
    figure.savefig(path, dpi=80)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", nargs="+", choices=PROGRAMS, default=list(PROGRAMS))
    parser.add_argument("--powers", nargs="+", type=int, default=range(2, 9), help="of ten")
    parser.add_argument("--plot", type=Path, help="a picture to write")
    options = parser.parse_args()
    fixed = [device for device in ("cpu", "cuda:0") if device in ap.devices()]
    devices, results, ratios = [*fixed, "auto"], {name: {} for name in options.programs}, []
    print(f"| | elements | {' | '.join(f'{d}, ms' for d in devices)} | ends on | over the best |")
    print(f"|---|{'--:|' * (1 + len(devices))}---|--:|")
    for power in options.powers:
        data = np.random.default_rng(0).random((math.isqrt(10**power),) * 2)
        for name in options.programs:
            times, place = measure(PROGRAMS[name], data, devices)
            results[name][10**power] = times
            ratios.append(times["auto"] / min(times[device] for device in fixed))
            cells = " | ".join(f"{seconds * 1e3:.4g}" for seconds in times.values())
            print(f"| {name} | 1e{power} | {cells} | {place} | {ratios[-1]:.2f} |", flush=True)
    mean = statistics.geometric_mean(ratios)
    print(f"\nOver the best fixed device: {mean:.2f} by geometric mean, {max(ratios):.2f} at worst")
    if options.plot:
        plot(results, options.plot)


if __name__ == "__main__":
    main()
