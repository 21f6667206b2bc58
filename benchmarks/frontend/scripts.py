"""Time the four plain scripts as whole processes, under `python` and under `arrayproto run`."""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
SCRIPTS = "shallow_water.py", "option_pricing.py", "kmeans.py", "molecules.py"


def seconds_and_output(command):
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        done = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, check=True)
        seconds = time.perf_counter() - start
        return seconds, (done.stdout, [path.read_bytes() for path in Path(folder).iterdir()])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    print("| | python, s | arrayproto run, s | speed-up | same output |\n|---|--:|--:|--:|---|")
    for script in SCRIPTS:
        plain = [sys.executable, EXAMPLES / script]
        ours = [plain[0], "-m", "arrayproto", "run", "--device", options.device, plain[1]]
        seconds_and_output(ours)  # to fill the kernel cache
        runs = [[seconds_and_output(each) for each in (plain, ours)] for _ in range(options.runs)]
        before, after = (statistics.median(run[side][0] for run in runs) for side in (0, 1))
        is_same = all(theirs[1] == own[1] for theirs, own in runs)
        cells = f"{before:.2f} | {after:.2f} | {before / after:.1f} | {'yes' if is_same else 'NO'}"
        print(f"| {script} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
