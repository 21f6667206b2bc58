"""Find and load the programs of NPBench and pyhpc-benchmarks, and their authors' ports."""

import importlib
import json
import runpy
import sys

import numpy as np

SUITES = "spcl/npbench", "dionhaefner/pyhpc-benchmarks"
CELLS = {"S": 2**16, "M": 2**20, "L": 2**22}  # pyhpc has no presets of its own


def programs_in(folder):
    """Return, by name, the file that describes each program."""
    npbench = sorted(folder.glob("npbench/bench_info/*.json"))
    pyhpc = sorted(folder.glob("pyhpc-benchmarks/benchmarks/*/*_numpy.py"))
    programs = {path.stem: path for path in npbench} | {path.parent.name: path for path in pyhpc}
    return programs if npbench and pyhpc else {}


def source_of(path):
    """Return the file of a program's NumPy version."""
    if path.suffix == ".py":
        return path
    info = json.loads(path.read_text())["benchmark"]
    folder = path.parents[1] / "npbench/benchmarks" / info["relative_path"]
    return folder / f"{info['module_name']}_numpy.py"


def ports_of(path, library):
    """Return the suffixes of a program's ports to a library, such as `numba_n` and `numba_np`."""
    source = source_of(path)
    prefix = source.stem.removesuffix("numpy")
    files = source.parent.glob(f"{prefix}{library}*.py")
    return sorted(file.stem.removeprefix(prefix) for file in files)


def load_port(function, suffix):
    module = importlib.import_module(function.__module__.removesuffix("numpy") + suffix)
    return getattr(module, function.__name__)


def load(path, preset):
    """Return a program's function, its arguments, and the positions of its declared outputs."""
    np.random.seed(0)
    sys.dont_write_bytecode = True  # to leave the checkouts as they are
    source = source_of(path)
    sys.path.insert(0, str(source.parent))
    module = importlib.import_module(source.stem)
    if path.suffix == ".py":  # pyhpc's package is called `benchmarks`, as ours is
        inputs = runpy.run_path(str(path.with_name("__init__.py")))["generate_inputs"]
        return module.run, list(inputs(CELLS[preset])), []
    info = json.loads(path.read_text())["benchmark"]
    values, inputs = info["parameters"][preset], info["input_args"]
    if init := info.get("init"):
        initialize = getattr(importlib.import_module(info["module_name"]), init["func_name"])
        made, names = initialize(*map(values.get, init["input_args"])), init["output_args"]
        values.update(zip(names, made if len(names) > 1 else [made], strict=True))
    outputs = [i for i, name in enumerate(inputs) if name in info.get("output_args", ())]
    return getattr(module, info["func_name"]), [values[name] for name in inputs], outputs
