"""Time one side of one program in this process, and print the seconds as JSON.

A side is `accelerate`, `drop-in`, `torch.compile`, or the suffix of a port. Every call gets fresh
copies of the inputs, is timed until its results and changed arguments exist, and is then checked.
"""

import importlib
import json
import signal
import sys
import time
from pathlib import Path
from unittest import mock

import numpy as np

from benchmarks.frontend.published import checks, suites

ROUNDS, SECONDS_OF_ROUNDS = 4, 1.0  # whichever is reached first


def leaves(value):
    if isinstance(value, tuple | list):
        return [leaf for item in value for leaf in leaves(item)]
    return [] if value is None else [value]


def timed(function, arguments):
    start = time.perf_counter()
    results = function(*arguments)
    return time.perf_counter() - start, leaves(results)


def best_of_rounds(*calls):
    """Make the calls in turn, and return the least that each gives."""
    deadline, rounds = time.perf_counter() + SECONDS_OF_ROUNDS, []
    while len(rounds) < ROUNDS and (not rounds or time.perf_counter() < deadline):
        rounds.append([call() for call in calls])
    return [min(times) for times in zip(*rounds, strict=True)]


class Program:
    """A published program, its inputs, and what NumPy makes of them."""

    def __init__(self, name, path, preset):
        self.function, self.arguments, outputs = suites.load(path, preset)
        self.tolerance = 0 if preset == "S" else checks.ILL_CONDITIONED.get(name, 0)
        self.arrays = [i for i, a in enumerate(self.arguments) if isinstance(a, np.ndarray)]
        self.after = self.fresh()
        self.seconds, results = timed(self.function, self.after)
        self.results = [np.asarray(result) for result in results]
        # Some programs change arguments that they do not declare, and some rewrite the same values.
        self.changed = [
            i
            for i in self.arrays
            if i in outputs or not np.array_equal(self.arguments[i], self.after[i], equal_nan=True)
        ]

    def fresh(self, convert=np.asarray):
        """Return the arguments, with a converted copy of each array."""
        return [
            convert(a.copy(order="K")) if i in self.arrays else a
            for i, a in enumerate(self.arguments)
        ]

    def outcome(self, results, held):
        """Return the results and the array arguments of a call, as ndarrays."""
        return [np.asarray(value) for value in (*results, *(held[i] for i in self.arrays))]


def decorated(program, device):
    import arrayproto as ap

    function = ap.accelerate(program.function, device=device)

    def call():
        held = program.fresh()
        return *timed(function, held), held

    return call


def wrapped(program, device):
    import arrayproto as ap
    import arrayproto.numpy as dropin

    def evaluated(*held):
        results = leaves(program.function(*held))
        ap.evaluate(*results, *(held[i] for i in program.changed))
        return results

    def call():
        held = program.fresh(lambda array: ap.wrap(array, device=device))
        ap.evaluate(*(held[i] for i in program.arrays))
        with mock.patch.dict(program.function.__globals__, np=dropin), ap.config(device=device):
            return *timed(evaluated, held), held

    return call


OUR_SIDES = {"accelerate": decorated, "drop-in": wrapped}


def baseline_of(program, device):
    """Return a function that times NumPy, or on CUDA the port to CuPy."""
    if not device.startswith("cuda"):
        return lambda: timed(program.function, program.fresh())[0]
    cupy, port = importlib.import_module("cupy"), suites.load_port(program.function, "cupy")

    def finished(*held):
        port(*held)
        cupy.cuda.Device().synchronize()

    def call():
        held = program.fresh(cupy.asarray)
        cupy.cuda.Device().synchronize()
        return timed(finished, held)[0]

    call()
    return call


def measure_ours(program, side, device):
    call, baseline = OUR_SIDES[side](program, device), baseline_of(program, device)
    expected = program.outcome(program.results, program.after)

    def checked():
        seconds, results, held = call()
        checks.check_ours(expected, program.outcome(results, held), program.tolerance)
        return seconds

    first = checked()
    plain, warm = best_of_rounds(baseline, checked)
    return {"baseline": plain, "first": first, "warm": warm}


def prepare_peer(program, side):
    """Return a peer's function, its conversion of an input, and the arrays that it must give."""
    changed = [program.after[i] for i in program.changed]
    if side == "torch.compile":
        import torch

        return torch.compile(program.function), np.asarray, program.results + changed
    if not side.startswith("jax"):
        return suites.load_port(program.function, side), np.asarray, program.results + changed

    import jax

    jax.config.update("jax_enable_x64", True)
    port = suites.load_port(program.function, side)
    # JAX cannot write to an argument, and a port that has results may leave the new values out.
    return (
        lambda *held: jax.block_until_ready(port(*held)),
        lambda array: jax.numpy.array(array).block_until_ready(),
        program.results or changed,
    )


def measure_peer(program, side, limit):
    """Time a peer with no calls of NumPy between its own. SIGALRM ends a call that is too long."""
    function, convert, expected = prepare_peer(program, side)

    def checked():
        held = program.fresh(convert)
        signal.setitimer(signal.ITIMER_REAL, limit)
        seconds, results = timed(function, held)
        signal.setitimer(signal.ITIMER_REAL, 0)
        actual = [np.asarray(a) for a in (*results, *(held[i] for i in program.changed))]
        checks.check_peer(expected, actual, program.tolerance)
        return seconds

    return {"baseline": program.seconds, "first": checked(), "warm": best_of_rounds(checked)[0]}


def measure(name, path, preset, side, device, limit):
    program = Program(name, Path(path), preset)
    if side in OUR_SIDES:
        return measure_ours(program, side, device)
    return measure_peer(program, side, float(limit))


if __name__ == "__main__":
    try:
        record = measure(*sys.argv[1:])
    except Exception as error:
        reason = f"{type(error).__name__}: {error}".splitlines()[0]
        record = {"fault": "wrong" if isinstance(error, checks.WrongResultError) else "fails"}
        record["reason"] = reason[:200]
    print(json.dumps(record))
