"""Write the samples to files, and check such files against what is built today.

To store what a new release writes, check that release out, and run this from the root::

    PYTHONPATH=tests python -c "from released.stored import write; write()"

That makes ``data/<version>``, which the tests find. Never write a folder again.
``python -c "from released.stored import report; report()"`` lists the names that the files need.
"""

import pickle
import pickletools
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from released.public import by_reference
from released.samples import CHECKPOINTS, SAMPLES

import arrayproto as ap

DATA = Path(__file__).with_name("data")
PLUGIN = Path(__file__).with_name("plugin")  # On the path, it adds the device "plain".


def assert_alike(got, want):
    if isinstance(want, dict):
        assert got.keys() == want.keys()
        for key in want:
            assert_alike(got[key], want[key])
    elif isinstance(want, list | tuple):
        assert len(got) == len(want)
        for pair in zip(got, want, strict=True):
            assert_alike(*pair)
    elif isinstance(want, ap.Array):
        assert type(got) is type(want)
        assert_alike(np.asarray(got.detach()), np.asarray(want.detach()))
    elif isinstance(want, np.ndarray | np.generic | float) and np.asarray(want).dtype.kind in "fc":
        assert (np.shape(got), np.result_type(got)) == (np.shape(want), np.result_type(want))
        # The stored values may come from another processor.
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-6)
    elif isinstance(want, np.ndarray):
        np.testing.assert_array_equal(got, want, strict=True)
    else:
        assert got == want


def check(name, stored):
    sample = SAMPLES[name]
    assert_alike(sample.use(pickle.loads(stored)), sample.use(sample.build()))


def names_in(stored):
    """Return each pair of one of our modules and a name in it that a pickle looks up."""
    found, memo, pushed = set(), [], []
    for opcode, argument, _ in pickletools.genops(stored):
        if opcode.name == "MEMOIZE":
            memo.append(pushed[-1])
        elif opcode.name in ("BINGET", "LONG_BINGET"):
            pushed.append(memo[argument])
        elif opcode.name != "FRAME":
            if opcode.name == "STACK_GLOBAL":
                found.add(tuple(pushed[-2:]))
            pushed.append(argument)
    return {pair for pair in found if pair[0].partition(".")[0] == "arrayproto"}


def write():
    sys.path.append(str(PLUGIN))
    (folder := DATA / ap.__version__).mkdir()
    for name, sample in SAMPLES.items():
        (folder / f"{name}.pickle").write_bytes(sample.dumps())
    (folder / "by-reference.pickle").write_bytes(pickle.dumps(by_reference(), protocol=4))
    for name, (sample, _) in CHECKPOINTS.items():
        ap.save(sample.build(), folder / f"{name}.safetensors")


def stored_names():
    return sorted(
        {pair for path in DATA.glob("*/*.pickle") for pair in names_in(path.read_bytes())}
    )


def report():
    for module, name in stored_names():
        print(module, name)


def is_missing(name):
    """Return why a sample's device or package cannot be used here, if so."""
    if name == "torch-layer" and find_spec("torch") is None:
        return "needs torch"
    try:
        ap.wrap([], SAMPLES[name].device or "cpu")
    except ap.BackendUnavailableError as error:
        return str(error)
    return None


def with_plugin(source):
    """Return code for a new interpreter, since plugins are looked for only once."""
    paths = [str(PLUGIN), str(PLUGIN.parents[1])]
    return f"import sys; sys.path += {paths}; from released.stored import *; {source}"
