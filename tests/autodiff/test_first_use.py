"""Modules load at first use, so each entry point must work as the first that a program uses."""

import pickle
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

import arrayproto as ap

PRELUDE = "import numpy as np, arrayproto as ap; x = np.array([1.0, 2.0])"

# By entry point: the package that it needs, and a program.
PROGRAMS = {
    "grad": ("numpy", "assert ap.grad(lambda x: np.full(3, x, like=x).sum())(1.0) == 3"),
    "vjp": ("numpy", "assert list(ap.vjp(np.square, x)[1](x)[0]) == [2, 8]"),
    "jvp": ("numpy", "assert list(ap.jvp(np.square, (x,), (x,))[1]) == [2, 8]"),
    "jacobian": ("numpy", "assert ap.jacobian(np.square)(x).tolist() == [[2, 0], [0, 4]]"),
    "checkpoint": (
        "numpy",
        "f = ap.checkpoint(np.square); assert list(f(x)) == [1, 4] and ap.grad(f)(3.0) == 6",
    ),
    "check_grad": ("numpy", "assert ap.check_grad(np.sin, x)"),
    "requires_grad": (
        "numpy",
        "w = ap.wrap(x); w.requires_grad = True; (w @ w).backward(); assert list(w.grad) == [2, 4]",
    ),
    "unpickling": (
        "numpy",
        "import pickle, sys; w = pickle.load(sys.stdin.buffer)\n"
        "(w @ w).backward(); assert list(w.grad) == [2, 4]",
    ),
    "layer": (
        "numpy",
        "from arrayproto import nn; layer = nn.Linear(2, 1)\n"
        "layer(x[None]).sum().backward(); assert list(layer.weight.grad.ravel()) == [1, 2]",
    ),
    "export_onnx": (
        "onnx",
        "from arrayproto import nn\nap.export_onnx(nn.Linear(2, 1), x[None].astype('f'), PATH)",
    ),
    "torch_layer": (
        "torch",
        "import torch; t = torch.tensor(x, requires_grad=True)\n"
        "ap.torch_layer(np.square)(t).sum().backward(); assert t.grad.tolist() == [2, 4]",
    ),
    "torch operator": ("torch", "import torch; assert list(torch.square(ap.wrap(x))) == [1, 4]"),
}


@pytest.mark.parametrize("entry", PROGRAMS)
def test_entry_point_in_a_fresh_interpreter(entry, tmp_path):
    package, program = PROGRAMS[entry]
    if find_spec(package) is None:
        pytest.skip(f"needs {package}")
    source = f"{PRELUDE}\nPATH = {str(tmp_path / 'model.onnx')!r}\n{program}"
    leaf = pickle.dumps(ap.wrap([1.0, 2.0]).requires_grad_())
    root = Path(ap.__file__).parent.parent
    done = subprocess.run([sys.executable, "-c", source], input=leaf, capture_output=True, cwd=root)
    assert done.returncode == 0, done.stderr.decode()
