"""Time the start of a process, under `python` and under `arrayproto run`."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SCRIPTS = {
    "imports NumPy": "import numpy as np\n",
    "makes a first small array": "import numpy as np\n\nnp.zeros(10)\n",
}
LAUNCHERS = [sys.executable], [sys.executable, "-m", "arrayproto", "run"]


def seconds_of(command, environment):
    start = time.perf_counter()
    subprocess.run(command, env=environment, check=True)
    return time.perf_counter() - start


def median_seconds(source, runs):
    """Return each launcher's median time. They alternate, so that noise affects both alike."""
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "script.py")
        script.write_text(source)
        # A private bytecode cache works even where the installed packages are read-only.
        environment = os.environ | {"PYTHONPYCACHEPREFIX": str(Path(folder, "bytecode"))}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        commands = [[*launcher, script] for launcher in LAUNCHERS]
        for command in commands:
            seconds_of(command, environment)  # to fill the bytecode cache
        rounds = [[seconds_of(command, environment) for command in commands] for _ in range(runs)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=41)
    options = parser.parse_args()
    if options.runs < 1:
        parser.error("--runs must be positive")
    print("| A script that only | python, ms | arrayproto run, ms | added, ms |\n|---|--:|--:|--:|")
    for name, source in SCRIPTS.items():
        plain, ours = (seconds * 1e3 for seconds in median_seconds(source, options.runs))
        print(f"| {name} | {plain:.0f} | {ours:.0f} | {ours - plain:.0f} |", flush=True)


if __name__ == "__main__":
    main()
