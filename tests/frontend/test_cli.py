"""The command line, beside plain Python."""

import json
import os
import sys
from pathlib import Path

import pytest
from support import require_gpu, run_arrayproto, run_interpreter, write_files

EXAMPLES = Path(__file__).parents[2] / "examples"


SCRIPTS = {
    "arguments": """
        import sys, numpy as np
        print(sys.argv, __name__, __file__, sys.path[0], __spec__, sorted(globals()))
        print([np.arange(3)], np.nonzero(np.eye(2)), input())
    """,
    "an exit code": "import sys; sys.exit(3)",
    "an exit message": "raise SystemExit('no good')",
    "an error": """
        import numpy as np
        def add(a, b):
            return a + b
        try:
            add(np.ones(300_000), np.ones(4))
        except ValueError as error:
            raise KeyError("again") from error
    """,
    "a missing module": """
        import traceback
        try:
            import numpy.nothing
        except ImportError:
            traceback.print_exc()
        from numpy import nothing_either
    """,
    "a syntax error": "import numpy as np\nx = (",
    "an interruption": "raise KeyboardInterrupt",
    "its own hook": """
        import atexit, sys
        sys.excepthook = lambda kind, *rest: print("caught", kind)
        atexit.register(lambda: print(sys.modules["__main__"].late))
        late = 5
        1 / 0
    """,
    "processes": """
        import multiprocessing, numpy as np
        def total(x):
            return float(x.sum())
        if __name__ == "__main__":
            for method in sorted({"fork", "spawn"} & {*multiprocessing.get_all_start_methods()}):
                with multiprocessing.get_context(method).Pool(1) as pool:
                    print(pool.map(total, [np.ones(300_000) * 2]))
    """,
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_script_runs_as_under_python(name, tmp_path):
    write_files(tmp_path, {"in here/main.py": SCRIPTS[name]})
    args = "in here/main.py", "--profile", "a b", "--", "-h"
    options = {"cwd": tmp_path, "input": "typed\n"}
    ours, theirs = run_arrayproto("run", *args, **options), run_interpreter(*args, **options)
    if name == "a missing module":  # the last line names the module that was asked
        ours.stderr, theirs.stderr = (x.stderr.rpartition(" from '")[0] for x in (ours, theirs))
    assert (ours.stdout, ours.stderr) == (theirs.stdout, theirs.stderr)
    assert ours.returncode == theirs.returncode


def test_local_modules_get_the_drop_in_and_installed_ones_do_not(tmp_path):
    maker = "import numpy as np\nmade = np.zeros(2)"
    files = {
        "app/main.py": """
            import os, sys
            sys.path.append(os.path.join(sys.path[0], "..", "shared"))
            import beside, package.inner, appended, on_path, by_pip, in_venv, scipy.linalg
            import numpy.random as random
            from numpy import ones
            from numpy.fft import fftfreq
            modules = beside, package, package.inner, appended, on_path, by_pip, in_venv
            arrays = [m.made for m in modules] + [scipy.linalg.hilbert(2)]
            print(*(type(x).__name__ for x in [ones(1), random.rand(1), fftfreq(2), *arrays]))
        """,
        "app/package/__init__.py": "from numpy import *\nmade = zeros(2)",
        "app/by_pip-1.dist-info/RECORD": "by_pip.py,,",
    }
    others = "app/beside app/package/inner shared/appended path/on_path app/by_pip"
    names = [*others.split(), "app/.venv/site-packages/in_venv"]
    write_files(tmp_path, files | {f"{name}.py": maker for name in names})
    folders = str(tmp_path / "path"), str(tmp_path / "app/.venv/site-packages")
    variables = os.environ | {"PYTHONPATH": os.pathsep.join([*folders, *sys.path])}
    done = run_arrayproto("run", "--device", "cpu", "app/main.py", cwd=tmp_path, env=variables)
    assert done.stdout.split() == ["JITEnabledArray"] * 8 + ["ndarray"] * 3, done.stderr


def test_a_library_that_needs_an_ndarray_gets_a_hint_and_a_local_module_wins(tmp_path):
    files = {"a/a.py": "import csv\nprint(csv.mine)", "a/csv.py": "mine = 7"}
    write_files(
        tmp_path,
        files | {"b/b.py": "import numpy, pandas\nlist(map(pandas.unique, [numpy.ones(2)]))"},
    )
    assert run_arrayproto("run", "a/a.py", cwd=tmp_path).stdout == "7\n"
    done = run_arrayproto("run", "b/b.py", cwd=tmp_path)
    assert "Give it x.__array__()" in done.stderr, done.stderr


def test_local_modules_with_standard_names_do_not_reach_our_later_imports(tmp_path):
    names = "bisect dataclasses glob hashlib html json tempfile".split()
    source = "import numpy as np, json\nprint(np.ones(300_000).sum(), json.mine)"
    write_files(tmp_path, {f"a/{name}.py": "mine = 7" for name in names} | {"a/a.py": source})
    done = run_arrayproto("run", "a/a.py", cwd=tmp_path)
    assert done.stdout == "300000.0 7\n", done.stderr


def test_profiling_a_script_that_fails(tmp_path):
    source = "import os, numpy as np\nos.chdir('..')\nprint(np.ones(300_000).sum())\nexit(4)"
    write_files(tmp_path, {"main.py": source})
    done = run_arrayproto("run", "--profile", "--log", "--trace", "t.json", "main.py", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (4, "300000.0\n")
    assert "main.py:3 kernel on" in done.stderr
    assert "main.py:3  print(np.ones(300_000).sum())" in done.stderr
    assert json.loads((tmp_path / "t.json").read_text())["traceEvents"]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ([], "name the script"),
        (["absent.py"], "can't open file 'absent.py'"),
        (["--device", "gpu", "main.py"], "unknown device 'gpu'; use 'cpu'"),
        (["--device", "cuda:99", "main.py"], "CUDA"),
        (["--trace", "no/t.json", "main.py"], "can't open file 'no/t.json'"),
        (["--trace", "main.py", "main.py"], "a new .json file"),
    ],
)
def test_a_wrong_command_runs_nothing(args, message, tmp_path):
    write_files(tmp_path, {"main.py": "print('ran')"})
    done = run_arrayproto("run", *args, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
    assert (tmp_path / "main.py").read_text() == "print('ran')"


def test_info_says_how_to_install_what_is_missing():
    hidden = "import sys; sys.modules['dask'] = None; from arrayproto.cli import main; main()"
    lines = run_interpreter("-c", hidden, "info").stdout.splitlines()
    assert any(line.split()[:2] == ["cpu", "ready"] for line in lines)
    assert any(line.startswith("distributed  unavailable") and "pip" in line for line in lines)
    assert any(line.split()[:1] == ["numpy"] for line in lines)


def test_the_cache_is_shown_and_cleared(tmp_path):
    write_files(tmp_path, {"main.py": "import numpy as np\nnp.sin(np.ones(300_000)).sum()"})
    options = {"cwd": tmp_path, "env": os.environ | {"ARRAYPROTO_CACHE_DIR": str(tmp_path)}}
    run_arrayproto("run", "--device", "cpu", "main.py", **options)
    assert run_arrayproto("cache", **options).stdout.startswith("2 entries")
    assert run_arrayproto("cache", "clear", **options).stdout.startswith("Removed 2 entries")
    assert run_arrayproto("cache", **options).stdout.startswith("0 entries")
    assert (tmp_path / "main.py").exists()


@pytest.mark.parametrize("device", ["auto", "distributed", "cuda"])
@pytest.mark.parametrize(
    "command",
    [
        "shallow_water.py --cells 300 --steps 50",
        "option_pricing.py --paths 140000 --steps 6",
        "kmeans.py --colours 5 --iterations 2",
    ],
)
def test_the_examples_give_the_same_results(command, device, tmp_path):
    if device == "cuda":
        require_gpu()
    script, *args = command.split()
    assert "arrayproto" not in (EXAMPLES / script).read_text()
    outcomes = []
    for prefix in ([], ["-m", "arrayproto", "run", "--device", device]):
        done = run_interpreter(*prefix, EXAMPLES / script, *args, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        outcomes.append((done.stdout, done.stderr, [p.read_bytes() for p in tmp_path.iterdir()]))
    assert outcomes[0] == outcomes[1]
