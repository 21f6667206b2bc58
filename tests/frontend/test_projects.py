"""`arrayproto run` on packages, test suites and programs with several processes."""

import os
import sys
from importlib.util import cache_from_source

import pytest
from support import run_arrayproto, run_interpreter, write_files

from arrayproto.frontend.source.loading import FORMAT_VERSION

REPORT = """
    import sys, numpy as np
    print(sys.argv[1:], sys.path[0], __name__, __package__, sorted(globals()), repr(np.arange(2)))
    print(__spec__ and __spec__.name, globals().get("__file__"), sys.argv[0])
    def fail():
        return np.ones(2).reshape(
            3
        )
    fail()
"""


def with_path(*folders):
    return os.environ | {"PYTHONPATH": os.pathsep.join([*map(str, folders), *sys.path])}


@pytest.mark.parametrize(
    "program",
    [
        ["-m", "package"],
        ["-m", "package.tool"],
        ["-m", "package.broken_import"],
        ["-m", "absent"],
        ["package"],
        ["empty"],
        ["-c", REPORT.replace("\n    ", "\n")],
    ],
    ids=lambda program: " ".join(program)[:24],
)
def test_each_way_to_start_is_pythons(program, tmp_path):
    files = {f"package/{name}.py": REPORT for name in ("__main__", "tool")}
    files |= {"package/broken_import.py": "from . import broken", "package/broken.py": "x = ("}
    write_files(tmp_path, files | {"package/__init__.py": "", "empty/other.py": ""})
    args = *program, "--profile", "-m", "a b"
    ours, theirs = run_arrayproto("run", *args, cwd=tmp_path), run_interpreter(*args, cwd=tmp_path)
    assert (ours.returncode, ours.stdout, ours.stderr) == (1, theirs.stdout, theirs.stderr)


@pytest.mark.parametrize(
    "source",
    [
        "import numpy as np\r\nprint('é', type(np.ones(1)))\r\n".encode("utf-8-sig"),
        "# coding: latin-1\rimport numpy as np\rprint('é', type(np.ones(1)))".encode("latin-1"),
    ],
    ids=["a mark and CRLF", "latin-1 and CR"],
)
def test_source_is_read_as_python_reads_it(source, tmp_path):
    (tmp_path / "main.py").write_bytes(source)
    for program in (["main.py"], ["-m", "main"]):
        done = run_arrayproto("run", *program, cwd=tmp_path, encoding="utf-8")
        assert done.stdout == "é <class 'arrayproto.AutoDevice'>\n", done.stderr


def test_editable_and_included_packages_are_the_users_own(tmp_path):
    maker = "import numpy as np\nmade = np.zeros(2)"
    main = """
        import site
        site.addsitedir("site-packages")
        import editable, whole.inner, part, part.inner, single, other
        modules = editable, whole, whole.inner, part.inner, single, part, other
        print(*(type(module.made).__name__ for module in modules))
    """
    names = "whole/__init__ whole/inner part/__init__ part/inner single other".split()
    files = {f"site-packages/{name}.py": maker for name in names} | {"src/editable.py": maker}
    write_files(tmp_path, files | {"site-packages/e.pth": "../src", "app/main.py": main})
    included = "--include", "whole", "--include=part.inner", "--include", "single"
    options = {"cwd": tmp_path, "env": with_path(tmp_path / "site-packages")}
    done = run_arrayproto("run", *included, "app/main.py", **options)
    assert done.stdout.split() == ["AutoDevice"] * 5 + ["ndarray"] * 2, done.stderr


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--include", "scikit-image", "-c", "1"], "give the name that `import` takes"),
        (["--include", "scipy.absent", "-c", "1"], "no package 'scipy.absent'"),
        (["--include", "numpy", "-c", "1"], "numpy cannot be included"),
        (["-m"], "name the module"),
    ],
)
def test_a_wrong_package_is_refused(args, message):
    done = run_arrayproto("run", *args)
    assert done.returncode == 2
    assert message in done.stderr


def test_rewritten_code_is_cached_apart_from_pythons(tmp_path):
    write_files(tmp_path, {"module.py": "import numpy as np\nprint(type(np.ones(1)).__name__)"})
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONDONTWRITEBYTECODE": ""}}
    runs = [["-m", "arrayproto", "run"], []] * 2
    printed = [run_interpreter(*start, "-m", "module", **options).stdout for start in runs]
    assert printed == ["AutoDevice\n", "ndarray\n"] * 2
    pythons = cache_from_source(tmp_path / "module.py")
    assert os.path.exists(pythons.replace(".pyc", f".arrayproto-{FORMAT_VERSION}.pyc"))


def test_pytest_and_coverage_see_what_they_do_under_python(tmp_path):
    tests = """
        import numpy as np, pandas as pd, pytest, model

        def test_passes():
            assert pd.factorize(model.make(True))[0].tolist() == [0, 0]
            print(type(np.ones(1)).__name__, file=open("type.txt", "w"))

        def test_fails():
            assert model.make(
                True
            ).sum() == pytest.approx(3)
    """
    model = """
        import numpy as np
        def make(is_wanted):
            if is_wanted:
                return (np
                    .ones(2))
            return np.zeros(2)
    """
    write_files(tmp_path, {"test_it.py": tests, "model.py": model})
    args = "-m pytest -q --tb=short --cov=model --cov-branch --cov-report=term-missing".split()
    variables = dict.fromkeys(["PYTHONDONTWRITEBYTECODE", "PYTEST_ADDOPTS"], "")
    options = {"cwd": tmp_path, "env": os.environ | variables}
    reports = {}
    for start in (["-m", "arrayproto", "run"], []):
        lines = run_interpreter(*start, *args, **options).stdout.splitlines()
        assert "1 failed, 1 passed" in lines[-1]
        kept = [line for line in lines[:-1] if "<" not in line]  # Those name an object.
        reports[(tmp_path / "type.txt").read_text()] = kept
    assert reports["AutoDevice\n"] == reports["ndarray\n"]


def test_children_behave_as_their_parent(tmp_path):
    work = """
        import numpy as np, pandas as pd
        def work(x):
            return type(np.ones(1)).__name__, repr(x), pd.factorize(np.ones(2))[0].tolist()
    """
    main = """
        import multiprocessing, joblib, numpy as np, included
        def here(x):
            return type(np.ones(1)).__name__, *included.work(x)
        if __name__ == "__main__":
            results = joblib.Parallel(2)([joblib.delayed(here)(np.ones(1))])
            for method in ("fork", "spawn", "forkserver"):
                with multiprocessing.get_context(method).Pool(1) as pool:
                    results += pool.map(here, [np.ones(1)])
            print(*results, here(np.ones(1)), sep="\\n")
    """
    write_files(tmp_path, {"site-packages/included.py": work, "main.py": main})
    options = {"cwd": tmp_path, "env": with_path(tmp_path / "site-packages")}
    done = run_arrayproto("run", "--device=cpu", "--include=included", "main.py", **options)
    line = "('JITEnabledArray', 'JITEnabledArray', 'array([1.])', [0, 0])\n"
    assert done.stdout == line * 5, done.stderr


def test_unusual_source_compiles(tmp_path):
    source = f"""
        from __future__ import annotations
        import numpy as np, numpy.linalg, os.path
        class Base:
            def __hidden(self, x: np.dtype(int)) -> list[x]:
                "The docstring."
                return x is 1
            def call(self):
                return self.__hidden(2), self.__hidden.__annotations__, self.__hidden.__doc__
        def dead(x):
            if False:
                print([v for v in x])
            return x, (lambda: -1)(), (lambda: __debug__)(), (lambda: (*"ab", 2))()
        print(dead(1), Base().call(), (-1).bit_length(), f"{{len('ab')=}}")
        print(numpy.linalg.norm(np.ones(4)))
        print({" + ".join(["abs(1)"] * 900)})
    """
    write_files(tmp_path, {"main.py": source})
    ours = run_arrayproto("run", "main.py", cwd=tmp_path)
    theirs = run_interpreter("main.py", cwd=tmp_path)
    assert (ours.returncode, ours.stdout, ours.stderr) == (0, theirs.stdout, theirs.stderr)


def test_a_pytorch_script_runs_unchanged(tmp_path):
    source = """
        import numpy as np, torch
        def first(x):
            return torch.relu(x).sum(0)[0]
        def with_a_break(x):
            return first(x).add(print("here") or 1).mul(2)
        data, order = np.arange(6, dtype="f").reshape(3, 2), np.arange(3)[::-1].copy()
        x = torch.from_numpy(data)
        print(x[order], torch.Tensor(data), torch.LongTensor(order), torch.tensor(data))
        print(*torch.utils.data.DataLoader(data, 2), *torch.utils.data.DataLoader([order]))
        print(torch.compile(first, backend="eager", fullgraph=True)(x))
        print(torch.compile(with_a_break, backend="eager")(x))
    """
    write_files(tmp_path, {"main.py": source})
    ours = run_arrayproto("run", "--device=cpu", "main.py", cwd=tmp_path)
    assert (ours.returncode, ours.stdout) == (0, run_interpreter("main.py", cwd=tmp_path).stdout), (
        ours.stderr
    )
