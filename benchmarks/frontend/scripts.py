"""Time scripts as whole processes, under `python` and under `arrayproto run`."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
SCRIPTS = "shallow_water.py", "option_pricing.py", "kmeans.py", "molecules.py"

# macOS counts a process's peak memory in bytes, and Linux in kibibytes.
PEAK_UNIT = 1 if sys.platform == "darwin" else 1024


class Run(NamedTuple):
    """What one process has taken and given."""

    seconds: float
    peak_bytes: int
    output: tuple


def run(command, cache=""):
    """Run a command in an empty folder. Its output is all that it prints and writes."""
    environment = os.environ | {"ARRAYPROTO_CACHE_DIR": cache}
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as printed:
        start = time.perf_counter()
        with subprocess.Popen(command, cwd=folder, stdout=printed, env=environment) as process:
            _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        if status:
            sys.exit(f"{command[-1]} failed")
        printed.seek(0)
        output = printed.read(), [path.read_bytes() for path in sorted(Path(folder).iterdir())]
        return Run(seconds, usage.ru_maxrss * PEAK_UNIT, output)


def one_round(script, device):
    """Return the runs under Python, under ours with an empty cache, and with that run's cache."""
    ours = [sys.executable, "-m", "arrayproto", "run", "--device", device, script]
    with tempfile.TemporaryDirectory() as cache:
        return run([sys.executable, script]), run(ours, cache), run(ours, cache)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scripts", nargs="*", type=Path, help="the default is our four examples")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--save", type=Path, metavar="FILE", help="write the seconds as JSON")
    options = parser.parse_args()
    print("| | python, s | speed | with an empty cache | python, MB | ours, MB | same output |")
    print("|---|--:|--:|--:|--:|--:|---|")
    speeds, saved = [], {}
    for script in options.scripts or [EXAMPLES / name for name in SCRIPTS]:
        rounds = [one_round(script.resolve(), options.device) for _ in range(options.runs)]
        theirs, cold, warm = zip(*rounds, strict=True)
        before, *after = (statistics.median(r.seconds for r in rs) for rs in (theirs, warm, cold))
        speeds.append([before / seconds for seconds in after])
        saved[script.name] = dict(zip(("python", "warm", "empty"), (before, *after), strict=True))
        cells = [f"{figure:.2f}" for figure in (before, *speeds[-1])]
        cells += (f"{max(r.peak_bytes for r in rs) / 1e6:.0f}" for rs in (theirs, cold + warm))
        cells.append("yes" if all(r.output == theirs[0].output for r in cold + warm) else "no")
        print(f"| {script.name} | {' | '.join(cells)} |", flush=True)
    means = (f"{statistics.geometric_mean(column):.2f}" for column in zip(*speeds, strict=True))
    print(f"| geometric mean | | {' | '.join(means)} | | | |")
    if options.save:
        options.save.write_text(json.dumps(saved) + "\n")


if __name__ == "__main__":
    main()
