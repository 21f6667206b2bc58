"""Time the unchanged programs of NPBench and pyhpc-benchmarks, on NumPy and on arrayproto.

Each program has a process of its own, in which its `np` is `arrayproto.numpy` and its arrays are
wrapped, or with --accelerate, in which it is decorated and given ndarrays. A call is timed until
its results and changed arguments are computed, and is then checked against NumPy's. After the first
call the two sides alternate, and the best times are compared. On CUDA the other side is the
suite's own port to CuPy, and a program that has none is left out.
"""

import argparse
import importlib
import json
import math
import runpy
import subprocess
import sys
import time
from fnmatch import fnmatch
from pathlib import Path
from statistics import geometric_mean
from unittest import mock

import numpy as np

import arrayproto as ap
import arrayproto.numpy as dropin

SUITES = "spcl/npbench", "dionhaefner/pyhpc-benchmarks"
CELLS = {"S": 2**16, "M": 2**20, "L": 2**22}  # pyhpc has no presets of its own
TOLERANCES = {16: 1e-2, 32: 1e-4, 64: 1e-8}  # of the relative error's norm, by bits
# At preset M, one ulp in these programs' inputs moves NumPy's own results by 1.7e-8 and 6e-2.
ILL_CONDITIONED = {"durbin": 1e-5, "nbody": 0.5}
ROUNDS, SECONDS_OF_ROUNDS = 4, 1.0  # whichever is reached first


def programs_in(folder):
    npbench = sorted(folder.glob("npbench/bench_info/*.json"))
    pyhpc = sorted(folder.glob("pyhpc-benchmarks/benchmarks/*/*_numpy.py"))
    programs = {path.stem: path for path in npbench} | {path.parent.name: path for path in pyhpc}
    return programs if npbench and pyhpc else {}


def has_cupy_port(path):
    if path.suffix == ".py":
        return path.with_name(path.name.replace("_numpy", "_cupy")).exists()
    info = json.loads(path.read_text())["benchmark"]
    folder = path.parents[1] / "npbench/benchmarks" / info["relative_path"]
    return (folder / f"{info['module_name']}_cupy.py").exists()


def load(path, preset):
    """Return a program's function, its arguments, and the positions of its declared outputs."""
    np.random.seed(0)
    sys.dont_write_bytecode = True  # to leave the checkouts as they are
    if path.suffix == ".py":  # pyhpc's package is called `benchmarks`, as ours is
        inputs = runpy.run_path(str(path.with_name("__init__.py")))["generate_inputs"]
        sys.path.insert(0, str(path.parent))
        return importlib.import_module(path.stem).run, list(inputs(CELLS[preset])), []
    info = json.loads(path.read_text())["benchmark"]
    sys.path.insert(0, str(path.parents[1] / "npbench/benchmarks" / info["relative_path"]))
    values = info["parameters"][preset]
    if init := info.get("init"):
        initialize = getattr(importlib.import_module(info["module_name"]), init["func_name"])
        made, names = initialize(*map(values.get, init["input_args"])), init["output_args"]
        values.update(zip(names, made if len(names) > 1 else [made], strict=True))
    function = getattr(importlib.import_module(f"{info['module_name']}_numpy"), info["func_name"])
    outputs = [
        i for i, name in enumerate(info["input_args"]) if name in info.get("output_args", ())
    ]
    return function, [values[name] for name in info["input_args"]], outputs


def leaves(value):
    if isinstance(value, tuple | list):
        return [leaf for item in value for leaf in leaves(item)]
    return [] if value is None else [value]


def check(expected, actual, tolerances):
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        raise AssertionError(f"{actual.dtype}{actual.shape}, not {expected.dtype}{expected.shape}")
    if np.array_equal(expected, actual):
        return
    if expected.dtype.kind not in "fc":
        raise AssertionError(f"{np.count_nonzero(expected != actual)} elements differ")
    finite = np.isfinite(expected)
    if not np.array_equal(expected[~finite], actual[~finite], equal_nan=True):
        raise AssertionError("NaN or infinity in different places")
    want, got = (a[finite].astype(np.result_type(a, np.float64)) for a in (expected, actual))
    scale = np.abs(want).max(initial=0) or 1  # keeps the norms from overflowing
    error = np.linalg.norm((got - want) / scale) / (np.linalg.norm(want / scale) or 1)
    if not error <= tolerances[min(np.finfo(expected.dtype).bits, 64)]:
        raise AssertionError(f"relative error {error:.1e}")


def measure(function, arguments, outputs, device, tolerances, accelerates):
    """Return the seconds of the other side's best call, of our first, and of our best later one."""
    arrays = {i: a for i, a in enumerate(arguments) if isinstance(a, np.ndarray)}

    def fresh(wrap=np.asarray):
        return [wrap(a.copy(order="K")) if i in arrays else a for i, a in enumerate(arguments)]

    def outcome(results, held):
        return [np.asarray(value) for value in (*results, *(held[i] for i in arrays))]

    def theirs():
        held = fresh()
        start = time.perf_counter()
        results = [np.asarray(value) for value in leaves(function(*held))]
        return time.perf_counter() - start, results, held

    def ported():
        held = fresh(cupy.asarray)
        cupy.cuda.Device().synchronize()
        start = time.perf_counter()
        port(*held)
        cupy.cuda.Device().synchronize()
        return (time.perf_counter() - start,)

    def decorated():
        held = fresh()
        start = time.perf_counter()
        results = leaves(accelerated(*held))
        return time.perf_counter() - start, results, held

    def wrapped():
        held = fresh(lambda array: ap.wrap(array, device=device))
        ap.evaluate(*(held[i] for i in arrays))
        with mock.patch.dict(function.__globals__, np=dropin), ap.config(device=device):
            start = time.perf_counter()
            results = leaves(function(*held))
            ap.evaluate(*results, *(held[i] for i in changed))
            return time.perf_counter() - start, results, held

    def ours():
        seconds, results, held = decorated() if accelerates else wrapped()
        for want, got in zip(expected, outcome(results, held), strict=True):
            check(want, got, tolerances)
        return seconds

    _, returned, after = theirs()
    expected = outcome(returned, after)
    # Some programs change arguments that they do not declare, and some rewrite the same values.
    same = [i for i in arrays if np.array_equal(arrays[i], after[i], equal_nan=True)]
    changed = [i for i in arrays if i in outputs or i not in same]
    accelerated = accelerates and ap.accelerate(function, device=device)
    if is_cuda := device.startswith("cuda"):
        cupy, name = importlib.import_module("cupy"), function.__module__.replace("_numpy", "_cupy")
        port = getattr(importlib.import_module(name), function.__name__)
        ported()
    first, plain, warm = ours(), math.inf, math.inf
    deadline = time.perf_counter() + SECONDS_OF_ROUNDS
    for _ in range(ROUNDS):
        plain, warm = min(plain, (ported if is_cuda else theirs)()[0]), min(warm, ours())
        if time.perf_counter() > deadline:
            break
    return plain, first, warm


def in_a_process(name, timeout):
    """Return a program's three times, or a line that says why there are none."""
    command = [sys.executable, "-Wignore", "-m", __spec__.name, "--child", name, *sys.argv[1:]]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=timeout)
    except subprocess.TimeoutExpired:
        return f"not finished in {timeout:g} s (see --timeout)"
    if done.returncode:
        return (done.stderr.strip().splitlines() or [f"exit status {done.returncode}"])[-1]
    return json.loads(done.stdout.splitlines()[-1])


def report(names, timeout, other):
    """Print the table and its summary. Return whether every program was right."""
    print(f"| | {other}, ms | speed-up, first call | speed-up, warm call |\n|---|--:|--:|--:|")
    first, warm = {}, {}
    for name in names:
        times = in_a_process(name, timeout)
        if isinstance(times, str):
            cells = f"FAILED: {times.replace('|', '/')} | |"
        else:
            first[name], warm[name] = times[0] / times[1], times[0] / times[2]
            cells = f"{times[0] * 1e3:.1f} | {first[name]:.2f} | {warm[name]:.2f}"
        print(f"| {name} | {cells} |", flush=True)
    print(f"\n{len(warm)} of {len(names)} are right.")
    for title, ratios in {"First": first, "Warm": warm}.items() if warm else ():
        worst = min(ratios, key=ratios.get)
        below = [sum(ratio < limit for ratio in ratios.values()) for limit in (0.8, 1)]
        print(
            f"{title} calls: {geometric_mean(ratios.values()):.2f}x by geometric mean; {below[0]} "
            f"below 0.8 and {below[1]} below 1; the worst is {worst}, {ratios[worst]:.2f}x."
        )
    return len(warm) == len(names)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", help="holds npbench and pyhpc-benchmarks")
    parser.add_argument("--preset", choices=CELLS, default="S")
    parser.add_argument("--only", default="*", metavar="PATTERN", help="such as 'jacobi*,gemm'")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--accelerate", action="store_true", help="use the decorator instead")
    parser.add_argument("--timeout", type=float, default=120, help="seconds for each program")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    options = parser.parse_args()
    programs = programs_in(options.folder.resolve()) if options.folder else {}
    if not programs:
        clones = "".join(f"\n  git clone https://github.com/{suite}" for suite in SUITES)
        where = options.folder or "The folder that you name"
        parser.error(f"{where} must hold checkouts of both suites. In it, run:{clones}")
    if name := options.child:
        is_loose = options.preset != "S" and name in ILL_CONDITIONED
        tolerances = TOLERANCES | ({64: ILL_CONDITIONED[name]} if is_loose else {})
        program = load(programs[name], options.preset)
        print(json.dumps(measure(*program, options.device, tolerances, options.accelerate)))
        return
    names = [name for name in programs if any(fnmatch(name, p) for p in options.only.split(","))]
    if not names:
        parser.error(f"--only matches none of: {', '.join(programs)}")
    other = "CuPy" if options.device.startswith("cuda") else "NumPy"
    names = [name for name in names if other == "NumPy" or has_cupy_port(programs[name])]
    sys.exit(0 if report(names, options.timeout, other) else 1)


if __name__ == "__main__":
    main()
