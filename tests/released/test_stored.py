"""What a release has pickled or saved still loads, and behaves as it did."""

import pickle
from importlib import import_module

import pytest
from released.samples import CHECKPOINTS, SAMPLES
from released.stored import (
    DATA,
    assert_alike,
    check,
    is_missing,
    names_in,
    stored_names,
    with_plugin,
)
from support import run_python

import arrayproto as ap


def each(pattern, but=()):
    paths = [path for path in sorted(DATA.glob(f"*/{pattern}")) if path.stem not in but]
    return pytest.mark.parametrize("path", paths, ids=lambda p: f"{p.parent.name}-{p.stem}")


def test_each_sample_is_stored():
    assert {path.stem for path in DATA.glob("*/*.pickle")} == {*SAMPLES, "by-reference"}
    assert {path.stem for path in DATA.glob("*/*.safetensors")} == set(CHECKPOINTS)


@each("*.pickle", but=["array-plugin", "by-reference"])
def test_a_pickle_behaves_as_a_new_object(path):
    if reason := is_missing(path.stem):
        pytest.skip(reason)
    check(path.stem, path.read_bytes())


@each("array-plugin.pickle")
def test_a_pickle_on_the_device_of_a_plugin(path):
    source = "check('array-plugin', b := Path(sys.argv[1]).read_bytes()); x = pickle.loads(b)"
    source += "; ap.config(fallback='raise'); print(x.device, (x * 0 + 1).sum(axis=1).tolist())"
    assert run_python(with_plugin(source), path) == "plain [3.0, 3.0]\n"


@each("by-reference.pickle")
def test_classes_and_functions_load_as_themselves(path):
    loaded = pickle.loads(path.read_bytes())
    assert loaded["arrayproto", "wrap"] is ap.wrap
    assert loaded == {key: getattr(import_module(key[0]), key[1]) for key in loaded}


@each("*.safetensors")
def test_a_checkpoint_behaves_as_a_new_object(path):
    sample, load = CHECKPOINTS[path.stem]
    assert_alike(sample.use(load(path)), sample.use(sample.build()))


def test_the_stored_names_resolve_with_nothing_imported_first():
    # A pickle may be the first to import the package, and this holds for absent devices too.
    source = """
        import pickle, sys
        for pair in sys.argv[1:]:
            module, name = pair.split()
            try:
                pickle.loads(b"\\x80\\x04c" + f"{module}\\n{name}\\n.".encode())
            except (ImportError, AttributeError):
                print(pair)
    """
    # PyTorch takes seconds to import, and its layer has a test above.
    pairs = [" ".join(pair) for pair in stored_names() if pair[1] != "NumpyLayer"]
    assert run_python(source, *pairs).splitlines() == []


def test_the_names_in_a_pickle_are_all_found():
    kinds = ap.FallbackError, ap.GradientError
    stored = pickle.dumps([*kinds, "arrayproto.text", "only", dict], protocol=4)
    assert names_in(stored) == {(kind.__module__, kind.__name__) for kind in kinds}
