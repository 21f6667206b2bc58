"""The example of error bars reproduces NIST's certified results, and SciPy's own."""

from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose
from support import run_interpreter


def test_the_example_of_error_bars():
    done = run_interpreter(Path(__file__).parents[2] / "examples/error_bars.py")
    assert (done.returncode, done.stderr) == (0, "")
    table = np.loadtxt(done.stdout.splitlines()[1:8], usecols=range(1, 6))
    values, certified_values, errors, certified_errors, scipys_errors = table.T
    assert_allclose(values, certified_values, 1e-6)
    assert_allclose(errors, certified_errors, 1e-6)
    assert_allclose(errors, scipys_errors, 1e-4)
