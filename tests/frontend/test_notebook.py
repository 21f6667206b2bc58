"""``%load_ext arrayproto``, in a real kernel."""

import sys

import pytest
from jupyter_client import KernelManager


@pytest.fixture(scope="module")
def cell(tmp_path_factory):
    """Give a function that runs a cell, and returns what it prints and shows."""
    folder = tmp_path_factory.mktemp("notebook")
    (folder / "beside.py").write_text("import numpy as np\nmade = np.ones(2)")
    manager = KernelManager(transport="ipc", ip=str(folder / "k"))
    manager.kernel_spec.argv[0] = sys.executable
    manager.start_kernel(cwd=folder)
    client = manager.client()
    client.start_channels()

    def run(source):
        shown = []

        def note(message):
            content = message["content"]
            shown.extend([content.get("text", ""), *content.get("data", {}).values()])

        reply = client.execute_interactive(source, output_hook=note, timeout=90)["content"]
        assert reply["status"] == "ok", "\n".join(reply["traceback"])
        return "".join(shown).strip()

    try:
        client.wait_for_ready(90)
        run("import numpy as np, pandas as pd")
        run("%load_ext arrayproto")
        yield run
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def test_later_cells_run_as_a_script_does(cell):
    cell("import beside\nfrom numpy.random import rand\nfrom scipy import ndimage")
    cell("def smooth(x):\n    return ndimage.gaussian_filter(x, 1) * 2")
    arrays = "np.ones(2), rand(2), beside.made, smooth(np.ones(300_000))"
    assert cell(f"{{type(x).__name__ for x in ({arrays})}}") == "{'AutoDevice'}"
    assert cell("pd.factorize(np.ones(2))[0]") == "array([0, 0])"
    assert cell("import asyncio\nawait asyncio.sleep(0)\nnp.arange(2)") == "array([0, 1])"


@pytest.mark.parametrize(
    ("timed", "kernels"),
    [
        ("%time y = x * 2 + 1", 1),
        ("%time x * 2 + 1;", 1),
        ("%%time\ny = x * 2\nx[1:] += y[:-1]\ndel y\npass", 1),
        ("%%timeit -n 1 -r 1\nfor k in 1, 2:\n    x * k", 2),
        ("%timeit -n 2 -r 3 x * 2 + 1", 6),
        ("%timeit -n 2 -r 1 x[1:] += 1", 2),
        ("%%timeit -n 2 -r 1 z = x * 3\ny = z + 1", 2),
    ],
)
def test_timing_includes_the_work_and_no_earlier_work(cell, timed, kernels):
    cell("import arrayproto as ap\nx = np.random.rand(300_000)\nearlier = x - 1")
    cell("profile = ap.profile().__enter__()")
    cell(timed)
    cell("profile.__exit__()")
    # A kernel that has run inside the timed code has that code's line.
    inside = "e.file.startswith(('<timed', '<magic-timeit')) and 'subtract' not in e.name"
    found = cell(f"sum(e.kind == 'kernel' and {inside} for e in profile.events)")
    assert int(found) == kernels + ("z =" in timed)


def test_accelerate_finds_a_cells_source_after_unloading(cell):
    cell("%unload_ext arrayproto")
    try:
        source = "import pandas, arrayproto\n@arrayproto.accelerate\ndef f(x):\n"
        cell(source + "    return pandas.factorize(x * 2)[0]")
        assert cell("type(np.ones(1)).__name__, f(np.ones(2))") == "('ndarray', array([0, 0]))"
    finally:
        cell("%load_ext arrayproto")


def test_a_reloaded_function_still_crosses_the_boundary(cell):
    module = "import numpy as np, pandas\ndef f():\n    return pandas.factorize(np.ones({}))[0]\n"
    cell("%load_ext autoreload\n%autoreload 2\nimport os, pathlib")
    cell(f"pathlib.Path('edited.py').write_text({module.format(1)!r})\nimport edited")
    cell("edited.f()")
    later = "os.utime('edited.py', (3e9, 3e9))"
    cell(f"pathlib.Path('edited.py').write_text({module.format(2)!r})\n{later}")
    assert cell("edited.f()") == "array([0, 0])"
