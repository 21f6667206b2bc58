"""Run a program with its loops compiled and in the interpreter, and compare all that it leaves.

As a script, this does so for the random programs in a range of seeds:
``PYTHONPATH=tests python -m frontend.loops.differences 0 10000``.
"""

import ast
import gc
import itertools
import math
import random
import sys
import traceback
import warnings
from functools import partial
from unittest import mock

import numpy as np
from frontend.loops.random_programs import PARAMETERS, arguments_of, source_of

import arrayproto as ap
import arrayproto.numpy as drop_in
from arrayproto.common import limits
from arrayproto.frontend.boundary.openers import OPENERS
from arrayproto.frontend.loops.versions import Version
from arrayproto.frontend.source.compiling import linked, unlinked

FILE = "<program>"
AT_ONCE = {"HOT_LOOP_SECONDS": 0, "LOOP_COMPILE_SECONDS": 0, "MOST_LOOP_DEBT": 2**60}
OPTIMISED = {"FUEL_PER_OPTIMISED_LINE": 0}


def with_sites(source):
    """Compile a module as the command line would, but leave its imports alone."""
    compile_tree = partial(compile, filename=FILE, mode="exec")
    return linked(unlinked(ast.parse(source), compile_tree, drop_in=False))


def is_array(value):
    return hasattr(value, "strides") and not isinstance(value, np.generic)


class Bits:
    """An array's elements. They are equal to those with the same bits, but for a NaN's."""

    def __init__(self, plain):
        self.parts = np.array(plain, order="C").ravel().view(plain.real.dtype)
        if self.parts.dtype.kind == "f":
            self.parts[np.isnan(self.parts)] = np.nan

    def __eq__(self, other):
        return self.parts.tobytes() == other.parts.tobytes()

    def __repr__(self):
        return repr(self.parts.tolist())


def picture(value):
    """Return something that is equal for values with the same types and bits."""
    if is_array(value):
        plain = np.asarray(value)
        if plain.dtype == object:
            return picture(plain.tolist())
        strides = [
            s for n, s in zip(plain.shape, plain.strides, strict=True) if n > 1 and plain.size
        ]
        return type(value).__name__, plain.dtype.str, plain.shape, strides, Bits(plain)
    if isinstance(value, tuple | list):
        return type(value), [picture(item) for item in value]
    if isinstance(value, np.generic):
        return value.dtype.str, repr(value.item())
    if isinstance(value, np.random.Generator):
        return value.bit_generator.state
    if callable(value):
        return value.__name__
    return hex(value) if type(value) is int else repr(value)


def sharing(variables):
    """Return which arrays are one object, and which have memory in common."""
    names = {}
    for name, value in sorted(variables.items()):
        if is_array(value):
            names.setdefault(id(value), (np.asarray(value), []))[1].append(name)
    pairs = itertools.combinations(names.values(), 2)
    shared = [(first, second) for (x, first), (y, second) in pairs if np.shares_memory(x, y)]
    return [group for _, group in names.values()], shared


def place_of(error):
    """Return the functions and the lines that an error has come through."""
    return [
        (f.name, f.lineno) for f in traceback.extract_tb(error.__traceback__) if f.filename == FILE
    ]


def opaque(p, q=1):
    return q if isinstance(p, int) else p


def _namespace(seed, variant, wrap):
    data = arguments_of(seed, variant)
    wrappers = {id(value): wrap(value) for value in data.values() if is_array(value)}
    names = {name: wrappers.get(id(value), value) for name, value in data.items()}
    box = type("Box", (), {"__repr__": lambda self: "box"})()
    box.v, box.t = names.pop("v0"), names.pop("t0")
    extras = {"UU": names["u"], "WW": names["w"], "AA": names["a"], "box": box}
    return names | extras | {"math": math, "opaque": opaque, "log": [], "left": {}}


def _run(code, names):
    exec(code, names)
    return names["main"](*map(names.get, PARAMETERS.split(", "))) if "main" in names else None


def outcome(code, names, errors):
    """Run a module and its `main`, and return a picture of all that they have done."""
    result = None
    with warnings.catch_warnings(record=True, action="always") as caught, np.errstate(**errors):
        try:
            result = _run(code, names)
        except Exception as error:
            result = type(error).__name__, str(error), str(place_of(error))
    variables = {f"local {name}": value for name, value in names.pop("left").items()}
    variables |= {f"box.{name}": value for name, value in vars(names["box"]).items()}
    variables |= {
        name: value
        for name, value in names.items()
        if name not in ("__builtins__", "__warningregistry__")
    }
    variables |= {f"log[{at}]": item for at, item in enumerate(names["log"][-3:])}
    found = {name: picture(value) for name, value in variables.items()}
    heard = [(w.category, str(w.message), w.filename, w.lineno) for w in caught]
    return found | {"result": picture(result), "warnings": heard, "sharing": sharing(variables)}


def _mostly_valid(seed, errors, choose):
    """Return a seed's program. Most random ones raise at once, so few of those are taken."""
    attempts = itertools.count()
    while True:
        source, names = (
            source_of(f"{seed} {next(attempts)}"),
            _namespace(seed, 0, np.asarray) | {"np": np},
        )
        try:
            with np.errstate(**errors):
                _run(compile(source, FILE, "exec"), names)
        except (ArithmeticError, IndexError):
            if choose([True, False, False]):
                return source
        except Exception:
            if choose(range(25)) == 0:
                return source
        else:
            return source


def differences(seed):
    """Return a description of each way in which a program's two runs differ."""
    choose = random.Random(f"settings {seed}").choice
    tuning = AT_ONCE | choose([{}, {}, {"LOOP_FUEL": 20}]) | choose([{}, {}, {"SHARE_WORK": 16}])
    tuning |= choose([{}] * 7 + [{"MOST_LOOP_DEBT": 600}]) | choose([{}] * 5 + [OPTIMISED])
    ignored, raised = {"all": "ignore"}, {"all": "raise", "under": "ignore"}
    errors = choose([{}, {}, {}, ignored, ignored, raised])
    # The warnings of deferred arithmetic come late, and so have no line of their own to compare.
    tuning |= {} if errors else {"DEFERRED_SIZE": 2**60}
    wrap = choose([np.asarray, np.asarray, ap.AutoDevice, ap.JITEnabledArray])
    module = np if wrap is np.asarray else choose([np, drop_in])
    found = []
    with mock.patch.multiple(limits, **tuning), warnings.catch_warnings(action="ignore"):
        source = _mostly_valid(seed, errors, choose)
        plain, watched = compile(source, FILE, "exec"), with_sites(source)
        for variant in range(2):  # The second run finds the code of the first.
            expected = outcome(plain, _namespace(seed, variant, wrap) | {"np": module}, errors)
            OPENERS.append(None)
            try:
                got = outcome(watched, _namespace(seed, variant, wrap) | {"np": module}, errors)
            finally:
                OPENERS.pop()
            if "np.power(" in source and "negative integer powers" in str(expected["result"]):
                # NumPy may have left uninitialised memory in that call's `out`.
                expected, got = ({"result": each["result"]} for each in (expected, got))
            names = (name for name in expected | got if expected.get(name) != got.get(name))
            found += (f"{name}: {expected.get(name)}\n  not {got.get(name)}" for name in names)
    return found and [f"seed {seed}, {wrap.__name__}, {errors}, {[*tuning][3:]}\n{source}", *found]


def main(start, stop):
    """Print the programs that differ, and tell whether there are any."""
    ap.config(use_cache=False)
    gc.set_threshold(100_000)  # The collector would take a good part of the time.
    failures, entered, run = 0, set(), Version.run

    def noting(*args):
        entered.add(seed)
        return run(*args)

    with mock.patch.object(Version, "run", noting):
        for seed in range(start, stop):
            if found := differences(seed):
                failures += 1
                print(*(line[:1500] for line in found[:3]), sep="\n", flush=True)
    print(f"{stop - start} programs, {len(entered)} of them compiled, {failures} with a difference")
    return failures > 0


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
