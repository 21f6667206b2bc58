"""The demo, the benchmark and the built package, run as a user would."""

import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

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


def test_the_wheel_holds_the_whole_package(tmp_path):
    project = tmp_path / "project"
    shutil.copytree(
        ROOT / "arrayproto", project / "arrayproto", ignore=shutil.ignore_patterns("__pycache__")
    )
    sources = {p.relative_to(project).as_posix() for p in project.rglob("*") if p.is_file()}
    for name in ("pyproject.toml", "setup.cfg", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, project)
    done = run(
        "-c", "from setuptools import build_meta; build_meta.build_wheel('dist')", cwd=project
    )
    assert done.returncode == 0, done.stderr
    with zipfile.ZipFile(next(project.glob("dist/*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if name.startswith("arrayproto/")} == sources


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
