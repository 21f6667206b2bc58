"""New pickles name only public modules, so that private ones are free to move."""

import pickle
import sys
from importlib import import_module

import pytest
from released.public import PUBLIC_MODULES, by_reference, public_objects
from released.samples import SAMPLES
from released.stored import is_missing, names_in, with_plugin
from support import run_python


def private_names(stored):
    return sorted(pair for pair in names_in(stored) if pair[0] not in PUBLIC_MODULES)


@pytest.mark.parametrize("name", [name for name in SAMPLES if name != "array-plugin"])
def test_a_new_pickle_names_only_public_modules(name):
    if reason := is_missing(name):
        pytest.skip(reason)
    assert private_names(SAMPLES[name].dumps()) == []


def test_a_new_pickle_on_the_device_of_a_plugin_names_only_public_modules():
    stored = run_python(with_plugin("print(SAMPLES['array-plugin'].dumps().hex())"))
    assert private_names(bytes.fromhex(stored)) == []


def test_pickled_classes_and_functions_name_only_public_modules():
    assert private_names(pickle.dumps(by_reference(), protocol=4)) == []


@pytest.mark.parametrize("module", [name for name in PUBLIC_MODULES if name != "arrayproto.ledger"])
def test_a_public_object_is_found_in_the_public_module_that_it_reports(module):
    import_module(module)
    lost = {}
    for (place, name), value in public_objects().items():
        reported = getattr(value, "__module__", None) or "numpy"
        # What stands in for one of NumPy's functions takes that function's name and module.
        stands_in = reported.partition(".")[0] == "numpy" and place.startswith(
            ("arrayproto.numpy", "arrayproto.array_api")
        )
        if place == module and not stands_in:
            found = getattr(sys.modules.get(reported), value.__qualname__, None)
            if reported not in PUBLIC_MODULES or found is not value:
                lost[name] = f"{reported}.{value.__qualname__}"
    assert lost == {}
