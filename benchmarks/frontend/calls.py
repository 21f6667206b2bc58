"""Time what the boundary adds to a call, under `arrayproto run` and beside plain Python."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

TARGET_NANOSECONDS = 30

LIBRARY = """
def function(x, option=None):
    return x

class Model:
    def method(self, x):
        return x
"""

STATEMENTS = {
    "a function of yours, in the same file": "function(i)",
    "the same, from another file": "imported(i)",
    "a method of yours": "mine.method(i)",
    "a function in an attribute": "mine.stored(i)",
    "a class of yours": "Mine()",
    "a builtin": "abs(i)",
    "a method of a builtin type": "table.get(i)",
    "a function in Python's library": "math.sqrt(i)",
    "a library's function": "library.function(i)",
    "the same, with a keyword and a tuple": "library.function(i, option=pair)",
    "the same, with a computed argument": "library.function(pair[0])",
    "a library's method": "theirs.method(i)",
    "a library's compiled method": "generator.random()",
    "an assignment to an item": "table[0] = i",
}
WITH_AN_ARRAY = {"a library's function, with a small array": "library.function(array)"}

PROGRAM = """
import json, math, sys, time
import numpy as np
import library
from neighbour import function as imported

def function(x):
    return x

class Mine:
    def method(self, x):
        return x

def best(loop, count):
    mine, theirs = Mine(), library.Model()
    mine.stored = function
    objects = mine, theirs, {}, (1, 2), sys.modules["numpy"].random.default_rng(0), np.ones(8)
    times = []
    for _ in range(15):
        start = time.perf_counter()
        loop(count, *objects)
        times.append(time.perf_counter() - start)
    return min(times) / count * 1e9
"""

LOOP = """
def loop(count, mine, theirs, table, pair, generator, array):
    for i in range(count):
        {}
print(json.dumps(best(loop, {})))
"""


def nanoseconds(launcher, folder):
    environment = os.environ | {"PYTHONPATH": str(folder / "site-packages")}
    command = [sys.executable, *launcher, folder / "program.py"]
    done = subprocess.run(command, env=environment, check=True, capture_output=True)
    return [json.loads(line) for line in done.stdout.splitlines()]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=15)
    runs = max(parser.parse_args().runs, 1)
    loops = [LOOP.format(statement, 20_000) for statement in STATEMENTS.values()]
    loops += [LOOP.format(statement, 500) for statement in WITH_AN_ARRAY.values()]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "site-packages").mkdir()
        (folder / "site-packages/library.py").write_text(LIBRARY)
        (folder / "neighbour.py").write_text(LIBRARY)
        (folder / "program.py").write_text("".join([PROGRAM, *loops]))
        launchers = [], ["-m", "arrayproto", "run"]
        rounds = [[nanoseconds(launcher, folder) for launcher in launchers] for _ in range(runs)]
    plain, ours = (map(min, zip(*each, strict=True)) for each in zip(*rounds, strict=True))
    print("| A call of | python, ns | arrayproto run, ns | added, ns |\n|---|--:|--:|--:|")
    for name, before, after in zip([*STATEMENTS, *WITH_AN_ARRAY], plain, ours, strict=True):
        miss = " (over the target)" * (name in STATEMENTS and after - before >= TARGET_NANOSECONDS)
        print(f"| {name} | {before:.0f} | {after:.0f} | {after - before:.0f}{miss} |")


if __name__ == "__main__":
    main()
