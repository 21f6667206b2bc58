"""Runs the core's tests on the oldest and newest versions that we support, and free-threaded.

Each environment gets an interpreter from conda-forge, and its own copy of the checkout to build the
compiled core in. All that is kept under ``build/versions``.
"""

import argparse
import os
import shutil
import subprocess
import sys
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
HOME = ROOT / "build" / "versions"
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
COPIED = """arrayproto benchmarks docs examples tests conftest.py pyproject.toml setup.cfg setup.py
    LICENSE README.md""".split()


class Environment(NamedTuple):
    interpreter: str
    is_at_minimums: bool
    extras: str
    short_extras: str = ""


ENVIRONMENTS = {
    "oldest": Environment(
        PROJECT["requires-python"].replace(">=", "python="),
        is_at_minimums=True,
        extras="distributed bfloat16 onnx",
        short_extras="distributed",
    ),
    "newest": Environment("python=3.14", False, "distributed bfloat16 onnx"),
    "free-threaded": Environment("python-freethreading=3.14", False, "distributed bfloat16 onnx"),
}

SHORT_TOOLS = "pytest scipy setuptools".split()
FULL_TOOLS = (
    SHORT_TOOLS
    + """aiohttp cloudpickle einops h5py hypothesis joblib matplotlib pandas psutil pytest-cov
    threadpoolctl xarray""".split()
)

# What depends most on the versions of Python, NumPy and LLVM.
SHORT = """
    autodiff/test_interface.py autodiff/test_libraries.py
    autodiff/test_rules.py::test_each_function_has_a_rule_or_a_stated_exemption
    common/test_contexts.py core/test_dlpack.py core/test_floating_point_errors.py
    core/test_native.py core/test_native_graph.py core/test_native_state.py
    frontend/loops/test_meaning.py frontend/test_accelerate.py frontend/test_rewriting.py
    frontend/test_cli.py::test_a_script_runs_as_under_python
    ledger nn/test_contraction.py nn/test_odd_files.py numpy/test_array_api.py
    runtime/dask/test_bands.py::test_layers_of_products_take_one_task_for_each_chunk
""".split()

# The tests of peak memory come first. In a free-threaded Python each new thread gets a table that
# grows with the most code objects that the process has ever had, and it can reach 16 MB.
FULL = """
    jit/test_cache.py jit/test_fusion.py jit/test_plans.py
    runtime/dask/test_bands.py::test_layers_of_products_take_one_task_for_each_chunk
    runtime/dask/test_files.py runtime/dask/test_functions.py::test_writes
    runtime/dask/test_object_stores.py
    autodiff common core frontend ledger nn numpy released test_protocol.py
    conformance/test_cases.py conformance/test_ndarray_interface.py conformance/test_ufuncs.py
""".split()

# These repeat other tests many times over, with other devices or other random numbers.
SLOW = """
    autodiff/test_rules.py::test_on_other_backends autodiff/test_random_programs.py
    core/test_interrupted_writes.py::test_a_signal_at_any_point_of_a_commit
""".split()


def requirements(environment, is_short):
    extras = environment.short_extras if is_short else environment.extras
    lists = [PROJECT["dependencies"], *map(PROJECT["optional-dependencies"].get, extras.split())]
    stated = [line for lines in lists for line in lines]
    if environment.is_at_minimums:
        stated = [line.replace(">=", "==") for line in stated]
    return stated + (SHORT_TOOLS if is_short else FULL_TOOLS)


def selection(is_short):
    left_out = [] if is_short else [f"--deselect=tests/{name}" for name in SLOW]
    return [f"tests/{name}" for name in (SHORT if is_short else FULL)] + left_out


def copy_checkout(source):
    shutil.rmtree(source, ignore_errors=True)
    source.mkdir()
    for name in COPIED:
        if (ROOT / name).is_dir():
            left_out = shutil.ignore_patterns("*.so", "*.pyd", "__pycache__")
            shutil.copytree(ROOT / name, source / name, ignore=left_out)
        else:
            shutil.copy(ROOT / name, source)


def check(name, is_short, pytest_arguments):
    """Set up an environment and test in it. Print all its output at once, and tell if it passed."""
    environment, folder, start = ENVIRONMENTS[name], HOME / name, time.monotonic()
    prefix, source = folder / ("short" if is_short else "full"), folder / "source"
    python, uv = prefix / "bin" / "python", prefix / "bin" / "uv"
    folder.mkdir(parents=True, exist_ok=True)
    copy_checkout(source)

    create = "micromamba create --quiet --yes --override-channels --channel conda-forge --prefix"
    install = "pip install --quiet --upgrade --only-binary :all: --python"
    test = "-m pytest -q --tb=short --require native --only cpu --only cpu-compiled"
    commands = [
        *[[*create.split(), prefix, environment.interpreter, "uv"]] * (not uv.exists()),
        [uv, *install.split(), python, *requirements(environment, is_short)],
        [python, "-VV"],
        [uv, "pip", "freeze", "--quiet", "--python", python],
        [python, "setup.py", "--quiet", "build_ext", "--inplace"],
        [python, *test.split(), *(pytest_arguments or selection(is_short))],
    ]
    # Many tests start an interpreter, which has to find this copy, and its modules compiled.
    variables = os.environ | {"PYTHONPATH": str(source), "PYTHONDONTWRITEBYTECODE": ""}
    # The compiled core turns the GIL on anyway, and Python would warn of that in every child.
    variables |= {"CFLAGS": "-g0 -O0" if is_short else "-g0", "PYTHON_GIL": "1"}
    with open(folder / "log.txt", "w") as log:
        options = {"cwd": source, "env": variables, "stdout": log, "stderr": log}
        has_passed = all(not subprocess.run(command, **options).returncode for command in commands)
    verdict = f"{'passed' if has_passed else 'FAILED'} in {time.monotonic() - start:.0f} s"
    print(f"== {name}\n{(folder / 'log.txt').read_text()}== {name} {verdict}\n", flush=True)
    return has_passed


def main():
    parser = argparse.ArgumentParser(description=__doc__, epilog="Arguments after -- go to pytest.")
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(ENVIRONMENTS)}; default: all")
    parser.add_argument("--short", action="store_true", help="fewer tests, and no optimiser")
    words = sys.argv[1:]
    end = words.index("--") if "--" in words else len(words)
    options = parser.parse_args(words[:end])
    names = list(dict.fromkeys(options.names or ENVIRONMENTS))
    if unknown := set(names) - set(ENVIRONMENTS):
        parser.error(f"there is no environment {unknown.pop()!r}")
    if shutil.which("micromamba") is None:
        sys.exit("micromamba is not on the PATH. Install it: it fetches the other Pythons.")
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = list(pool.map(lambda name: check(name, options.short, words[end + 1 :]), names))
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
