"""The demo, the benchmark and the built package, run as a user would."""

import json
import os
import re
import shutil
import site
import subprocess
import sys
import tarfile
import zipfile
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

import numpy as np
import pytest

from arrayproto.common import compiled

ROOT = Path(__file__).parents[1]


def run(script, *args, cwd=None):
    command = [sys.executable, script, *args]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd)


def test_the_demo_on_the_sample(tmp_path):
    done = run(ROOT / "examples/terrain.py", "--size", "700", cwd=tmp_path)
    assert "The results agree" in done.stdout, done.stderr
    assert (tmp_path / "terrain.png").read_bytes().startswith(b"\x89PNG")


def test_the_demo_on_a_users_model_with_gaps(tmp_path, rng):
    heights = rng.normal(size=(300, 200)).astype("f")
    heights[5:9, 7] = np.nan
    np.save(tmp_path / "my hill.npy", heights)
    done = run(ROOT / "examples/terrain.py", "my hill.npy", cwd=tmp_path)
    assert "The results agree" in done.stdout, done.stderr


@pytest.mark.parametrize(
    ("name", "message"),
    [("absent.npy", "cannot read"), ("text.npy", "cannot read"), ("line.npy", "must hold a grid")],
)
def test_the_demo_on_a_bad_file(name, message, tmp_path):
    np.save(tmp_path / "line.npy", np.ones(9))
    (tmp_path / "text.npy").write_text("1 2 3")
    done = run(ROOT / "examples/terrain.py", name, cwd=tmp_path)
    assert done.returncode == 1
    assert message in done.stderr
    assert "Traceback" not in done.stderr


def test_the_cluster_example(tmp_path):
    done = run(ROOT / "examples/cluster.py", cwd=tmp_path)
    assert "fitted effects: [ 3.  -2.   0.   0.5]" in done.stdout, done.stderr
    assert np.load(tmp_path / "residuals.npy").std() == pytest.approx(0.1, rel=0.01)


def test_the_example_of_automatic_placement():
    done = run(ROOT / "examples/automatic.py", "--largest", "600")
    assert done.stdout.count("as in NumPy") == 3, done.stderr
    assert "was chosen" in done.stdout


def test_the_example_of_iterative_refinement():
    done = run(ROOT / "examples/refinement.py", "--size", "400")
    assert "as accurate as np.linalg.solve" in done.stdout, done.stderr


def test_the_benchmarks_of_placement_and_precision_run(tmp_path):
    plot = tmp_path / "auto.png"
    done = run("-m", "benchmarks.backends.auto", "--powers", "2", "--plot", plot, cwd=ROOT)
    assert "by geometric mean" in done.stdout, done.stderr
    assert plot.read_bytes().startswith(b"\x89PNG")
    done = run(
        "-m", "benchmarks.backends.mixed_precision", "--mebibytes", "1", "--side", "64", cwd=ROOT
    )
    assert "| x @ x | float32 | bfloat16 |" in done.stdout, done.stderr


def test_the_benchmark_runs():
    done = run(
        "-m", "benchmarks.backends.cpu", "--programs", "gravity", "--peers", "numba", cwd=ROOT
    )
    assert done.returncode == 0, done.stderr
    assert "| NumPy, warm | 1 |" in done.stdout
    assert "wrong" not in done.stdout


PUBLISHED = "-m", "benchmarks.frontend.published"


@pytest.fixture
def suites(tmp_path):
    """Make two checkouts: `double` has ports of every kind, and `noise` is never right."""
    info = {
        "relative_path": "double",
        "module_name": "double",
        "func_name": "kernel",
        "parameters": {"S": {"N": 9}},
        "input_args": ["N"],
    }
    double = "npbench/npbench/benchmarks/double/double"
    files = {
        "npbench/bench_info/double.json": json.dumps({"benchmark": info}),
        f"{double}_numpy.py": "def kernel(n): return np.ones(n) * 2",
        f"{double}_numba_n.py": "def kernel(n): return np.full(n, 2, 'f')",
        f"{double}_numba_np.py": "def kernel(n): return np.ones(n)",
        f"{double}_numba_o.py": "def kernel(n): return 1 / 0",
        f"{double}_numba_op.py": "from time import sleep as kernel",
        "pyhpc-benchmarks/benchmarks/noise/__init__.py": "generate_inputs = lambda n: [np.ones(n)]",
        "pyhpc-benchmarks/benchmarks/noise/noise_numpy.py": "run = lambda x: x + np.random.rand()",
    }
    for name, text in files.items():
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"import numpy as np\n{text}\n" if path.suffix == ".py" else text)
    return tmp_path


def test_the_benchmark_of_published_programs(suites):
    done = run(*PUBLISHED, suites, "--only", "double", cwd=ROOT)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "1 of 1 are right" in done.stdout
    done = run(*PUBLISHED, suites, "--only", "double", "--accelerate", cwd=ROOT)
    assert "1 of 1 are right" in done.stdout
    done = run(*PUBLISHED, suites, "--only", "noise", cwd=ROOT)
    assert done.returncode == 1
    assert "| noise | FAILED: WrongResultError: relative error" in done.stdout
    done = run(*PUBLISHED, suites / "absent", cwd=ROOT)
    assert done.returncode == 2
    assert done.stderr.count("git clone https://github.com/") == 2


def test_a_peers_faults_are_reported_and_a_saved_run_is_drawn_again(suites):
    saved, plot = suites / "run.json", suites / "run.png"
    done = run(*PUBLISHED, suites, "--peers", "numba", "--limit", "1", "--save", saved, cwd=ROOT)
    assert "numba: 1 of 2 are right; no port: 1." in done.stdout, done.stdout + done.stderr
    assert "| arrayproto over numba | 1 |" in done.stdout
    ports = json.loads(saved.read_text())["programs"]["double"]["numba"]
    assert [port.get("fault") for port in ports.values()] == [None, "wrong", "fails", "timed out"]
    script, times = suites / "script.py", suites / "scripts.json"
    script.write_text("print(1)")
    run("-m", "benchmarks.frontend.scripts", script, "--runs", "1", "--save", times, cwd=ROOT)
    again = run(*PUBLISHED, "--load", saved, "--scripts", times, "--plot", plot, cwd=ROOT)
    assert again.stdout == done.stdout, again.stderr
    assert plot.read_bytes().startswith(b"\x89PNG")


def built_wheel(tmp_path):
    """Build a wheel from an sdist and unpack it. Return its folder, and the files of the source."""
    project, unpacked, installed = (tmp_path / name for name in ("project", "sdist", "installed"))
    built = shutil.ignore_patterns("__pycache__", "*.so", "*.pyd")
    shutil.copytree(ROOT / "arrayproto", project / "arrayproto", ignore=built)
    sources = {p.relative_to(project).as_posix() for p in project.rglob("*") if p.is_file()}
    for name in ("pyproject.toml", "setup.cfg", "setup.py", "MANIFEST.in", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, project)
    build = "from setuptools import build_meta; build_meta.build_{}('dist')"
    done = run("-c", build.format("sdist"), cwd=project)
    assert done.returncode == 0, done.stderr
    with tarfile.open(next(project.glob("dist/*.tar.gz"))) as sdist:
        sdist.extractall(
            unpacked, **({"filter": "data"} if hasattr(tarfile, "data_filter") else {})
        )
    (project,) = unpacked.iterdir()
    done = run("-c", build.format("wheel"), cwd=project)
    assert done.returncode == 0, done.stderr
    with zipfile.ZipFile(next(project.glob("dist/*.whl"))) as wheel:
        wheel.extractall(installed)
    return installed, {name for name in sources if "/common/native/" not in name}


def files_in(folder):
    paths = (folder / "arrayproto").rglob("*")
    return {path.relative_to(folder).as_posix() for path in paths if path.is_file()}


def run_installed(folder, *arguments, **variables):
    """Run Python on an unpacked wheel. -S keeps an editable install from lending its own core."""
    packages = os.pathsep.join([str(folder), *site.getsitepackages()])
    environment = os.environ | {"PYTHONPATH": packages, "ARRAYPROTO_NATIVE": ""} | variables
    command = [sys.executable, "-S", *arguments]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


TWO_ARRAYS = "-Walways", "-c", "import arrayproto as ap; print(ap.wrap([1]) + ap.wrap([2]))"


@pytest.mark.skipif(not compiled.IS_ON, reason="needs a C compiler")
def test_the_wheel_holds_the_whole_package(tmp_path, monkeypatch):
    monkeypatch.setenv("CFLAGS", "-O0")  # which is quicker to build
    folder, sources = built_wheel(tmp_path)
    assert files_in(folder) == sources | {f"arrayproto/common/_native{EXTENSION_SUFFIXES[0]}"}
    done = run_installed(folder, *TWO_ARRAYS)
    assert (done.stdout, done.stderr) == ("[3]\n", "")
    assert "compiled core: ready" in run_installed(folder, "-m", "arrayproto", "info").stdout


@pytest.mark.skipif(sys.platform == "win32", reason="MSVC is not named by CC")
def test_with_no_compiler_it_installs_runs_and_warns_once(tmp_path, monkeypatch):
    monkeypatch.setenv("CC", str(tmp_path / "no-compiler"))
    folder, sources = built_wheel(tmp_path)
    assert files_in(folder) == sources
    done = run_installed(folder, *TWO_ARRAYS)
    assert (done.stdout, done.stderr.count("compiled core is missing")) == ("[3]\n", 1)
    assert run_installed(folder, *TWO_ARRAYS, ARRAYPROTO_NATIVE="0").stderr == ""
    assert "install a C compiler" in run_installed(folder, "-m", "arrayproto", "info").stdout


def test_the_example_of_a_heat_equation_run_backwards():
    done = run(ROOT / "examples/inverse_heat.py", "--cells", "48")
    assert float(done.stdout.split()[-1]) < 0.05, done.stdout + done.stderr


def test_the_example_of_fitting_a_model():
    done = run(ROOT / "examples/fitting.py", "--samples", "70000")
    assert "frequency 2.50, decay 0.30, amplitude 1.50" in done.stdout, done.stdout + done.stderr


def test_the_example_of_a_network_for_digits(tmp_path):
    done = run(ROOT / "examples/digits.py", cwd=tmp_path)
    floats, integers = map(float, re.findall(r"([\d.]+)% held out", done.stdout) or [done.stderr])
    assert floats >= 97
    assert integers > floats - 1
    assert (tmp_path / "digits.png").read_bytes().startswith(b"\x89PNG")


def test_the_example_of_resnet_gives_pytorchs_logits():
    done = run(ROOT / "examples/resnet.py")
    assert "class 652" in done.stdout, done.stdout + done.stderr  # a military uniform
    assert float(done.stdout.split()[-1]) < 1e-3
