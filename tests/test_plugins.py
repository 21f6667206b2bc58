"""The example of a backend in another package, installed as a user would."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from support import run_python

TESTS = Path(__file__).parent

BROKEN = "bad = absent:X", "cpu = a:B", "a:b = a:B", "leaves = sys:exit", "idle = idle:Idle"
IDLE = "from plain_backend import Plain\nclass Idle(Plain):\n    def compile(self, kernel): pass"

SESSION = """
    import pickle, warnings, numpy as np, pytest, arrayproto as ap
    from concurrent.futures import ThreadPoolExecutor
    from functools import partial
    from arrayproto.frontend.cli.inventory import info
    from conformance.programs import Program

    with pytest.warns(UserWarning, match="another name") as said, ThreadPoolExecutor(4) as pool:
        x, *others = pool.map(partial(ap.wrap, np.arange(6.0).reshape(2, 3)), ["plain"] * 4)
    assert len(said) == 2 and all(other._backend is x._backend for other in others)
    with warnings.catch_warnings(action="error"):
        assert np.log(x).min() == -np.inf
    with pytest.raises(TypeError, match="of 'idle', returned None"):
        (ap.wrap([1], "idle") + 1).tolist()
    with ap.config(fallback="raise"), ap.profile() as profile:
        x[:, 1:] += x[:, :-1]
        assert np.exp2(x).sum(axis=1).tolist() == [11, 648]
        with pytest.raises(ap.FallbackError, match="plain .it has no index"):
            x.argmax(1).tolist()
    assert {event.device for event in profile.events if event.kind == "kernel"} == {"plain"}
    assert x.argmax(1).tolist() == [2, 2]
    assert pickle.loads(pickle.dumps(x)).device == "plain"
    with ap.config(fallback="allow"):
        for seed in range(30):
            Program(seed, partial(ap.wrap, device="plain")).run(30)
    assert type(ap.wrap([1], "cpu")) is ap.JITEnabledArray
    print(ap.devices(), info())
"""


def test_the_example_beside_a_broken_package(tmp_path):
    source = shutil.copytree(TESTS.parent / "examples/backend", tmp_path / "source")
    options = ["--quiet", "--no-index", "--no-build-isolation", "--target", tmp_path / "site"]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, source], check=True)
    (broken := tmp_path / "site/broken-1.dist-info").mkdir()
    (broken / "METADATA").write_text("Name: broken\nVersion: 1\n")
    (broken / "entry_points.txt").write_text("\n".join(["[arrayproto.backends]", *BROKEN]))
    (tmp_path / "site/idle.py").write_text(IDLE)
    paths = [tmp_path / "site", TESTS, *filter(None, [os.environ.get("PYTHONPATH")])]
    said = run_python(SESSION, env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))})
    devices = said.partition("]")[0]
    assert "'plain'" in devices
    assert "'bad'" not in devices
    assert "the device 'bad', from absent:X, does not load" in said
