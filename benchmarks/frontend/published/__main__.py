"""Time the unchanged programs of NPBench and pyhpc-benchmarks, on NumPy, arrayproto and its peers.

Each program has a process of its own and an empty kernel cache. Its `np` is `arrayproto.numpy` and
its arrays are wrapped, or with --accelerate, it is decorated and given ndarrays. After the first
call, our calls alternate with NumPy's, and the best times are compared. On CUDA the baseline is the
suite's own port to CuPy, and a program that has none is left out.

The peers numba and jax run the authors' ports, of which the fastest right one counts, and
torch.compile runs the unchanged program.
"""

import argparse
import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
from fnmatch import fnmatch
from importlib.util import find_spec
from pathlib import Path

from benchmarks.frontend.published import suites, summary

# Seconds for any one call, with its compiling. torch.compile unrolls loops, and often reaches it.
LIMITS = {"numba": 60, "jax": 60, "torch.compile": 20}


def in_a_process(arguments, environment, timeout):
    """Return the record of one side of one program."""
    command = [sys.executable, "-Wignore", "-m", f"{__package__}.timing", *map(str, arguments)]
    with tempfile.TemporaryFile("w+") as printed:
        process = subprocess.Popen(
            command, stdout=printed, stderr=subprocess.DEVNULL, env=environment, process_group=0
        )
        try:
            status = process.wait(timeout)
        except subprocess.TimeoutExpired:
            return {
                "fault": "timed out",
                "reason": f"not finished in {timeout:g} s (see --timeout)",
            }
        finally:  # A compiler that it leaves running would slow the next measurement.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        if status == -signal.SIGALRM:
            return {"fault": "timed out", "reason": "a call was too long (see --limit)"}
        if status:
            return {"fault": "fails", "reason": f"exit status {status}"}
        printed.seek(0)
        return json.loads(printed.readlines()[-1])


def measure(name, path, options, peers_cache):
    """Return a program's records, by library and side."""
    sides = {summary.OURS: ["accelerate" if options.accelerate else "drop-in"]}
    for peer in options.peers:
        sides[peer] = [peer] if peer == "torch.compile" else suites.ports_of(path, peer)

    def record(library, side):
        limit = options.limit or LIMITS.get(library, 0)
        with tempfile.TemporaryDirectory() as cache:
            environment = os.environ | {
                "ARRAYPROTO_CACHE_DIR": cache,
                "NUMBA_CACHE_DIR": cache,
                # Shared, so that only the first program pays for probing the C++ compiler.
                "TORCHINDUCTOR_CACHE_DIR": peers_cache,
            }
            arguments = name, path, options.preset, side, options.device, limit
            return in_a_process(arguments, environment, options.timeout + 2 * limit)

    return {library: {s: record(library, s) for s in each} for library, each in sides.items()}


def chosen_programs(parser, options, baseline):
    programs = suites.programs_in(options.folder.resolve()) if options.folder else {}
    if not programs:
        clones = "".join(f"\n  git clone https://github.com/{suite}" for suite in suites.SUITES)
        where = options.folder or "The folder that you name"
        parser.error(f"{where} must hold checkouts of both suites. In it, run:{clones}")
    names = [name for name in programs if any(fnmatch(name, p) for p in options.only.split(","))]
    if not names:
        parser.error(f"--only matches none of: {', '.join(programs)}")
    if baseline == "CuPy":
        names = [name for name in names if suites.ports_of(programs[name], "cupy")]
    return {name: programs[name] for name in names}


def new_run(parser, options):
    baseline = "CuPy" if options.device.startswith("cuda") else "NumPy"
    programs = chosen_programs(parser, options, baseline)
    if options.peers and baseline == "CuPy":
        parser.error("--peers are for the CPU")
    if missing := [peer for peer in options.peers if not find_spec(peer.partition(".")[0])]:
        parser.error(f"not installed: {', '.join(missing)}")
    run = {"preset": options.preset, "baseline": baseline, "peers": options.peers, "programs": {}}
    summary.print_header(baseline, options.peers)
    with tempfile.TemporaryDirectory() as peers_cache:
        for name, path in programs.items():
            run["programs"][name] = measure(name, path, options, peers_cache)
            summary.print_row(name, run["programs"][name])
            if options.save:
                options.save.write_text(json.dumps(run) + "\n")
    return run


def saved_run(path):
    run = json.loads(path.read_text())
    summary.print_header(run["baseline"], run["peers"])
    for name, records in run["programs"].items():
        summary.print_row(name, records)
    return run


def script_speeds(path):
    return [s["python"] / s["warm"] for s in json.loads(path.read_text()).values()]


def main():
    parser = argparse.ArgumentParser("python -m " + __package__, description=__doc__)
    add = parser.add_argument
    add("folder", type=Path, nargs="?", help="holds npbench and pyhpc-benchmarks")
    add("--preset", choices=suites.CELLS, default="S")
    add("--only", default="*", metavar="PATTERN", help="such as 'jacobi*,gemm'")
    add("--device", default="auto")
    add("--accelerate", action="store_true", help="use the decorator instead")
    add("--peers", nargs="+", choices=LIMITS, default=[])
    add("--timeout", type=float, default=120, help="seconds for each program")
    add("--limit", type=float, help=f"seconds for a peer's call, in place of {LIMITS}")
    add("--save", type=Path, metavar="FILE", help="write the times as JSON")
    add("--load", type=Path, metavar="FILE", help="report saved times, and run nothing")
    add("--plot", type=Path, metavar="FILE", help="a picture to write")
    add(
        "--scripts",
        type=Path,
        nargs="+",
        default=[],
        metavar="FILE",
        help="also plot what benchmarks.frontend.scripts has saved, labelled by each file's name",
    )
    options = parser.parse_args()
    scripts = {path.stem.replace("_", " "): script_speeds(path) for path in options.scripts}
    run = saved_run(options.load) if options.load else new_run(parser, options)
    summary.print_summary(run["programs"], run["peers"], run["baseline"])
    if options.plot:
        from benchmarks.frontend.published import plot

        plot.draw(run, scripts, options.plot)
    sys.exit(len(summary.speeds_of(run["programs"], summary.OURS)) < len(run["programs"]))


if __name__ == "__main__":
    main()
