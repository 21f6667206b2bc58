"""The public modules, and the classes and functions in them."""

import importlib
import pickle

PUBLIC_MODULES = ["arrayproto"] + [
    f"arrayproto.{name}"
    for name in """jit numpy numpy.fft numpy.random numpy.testing array_api array_api.fft
    array_api.linalg nn nn.functional optim training plugins ledger""".split()
]


def public_objects():
    """Return by module and name the public classes and functions, but for NumPy's own."""
    numpys = [importlib.import_module(f"numpy{part}") for part in ("", ".fft", ".random")]
    numpys += [importlib.import_module("numpy.testing")]
    found = {}
    for module in map(importlib.import_module, PUBLIC_MODULES):
        for name in sorted(getattr(module, "__all__", ())):
            value = getattr(module, name)
            if callable(value) and all(vars(m).get(name) is not value for m in numpys):
                found[module.__name__, name] = value
    return found


def by_reference():
    """Return those of the public objects that a pickle holds by name."""
    found = {}
    for key, value in public_objects().items():
        try:
            if pickle.loads(pickle.dumps(value)) is value:
                found[key] = value
        except (pickle.PicklingError, AttributeError):
            continue  # Most adapters of NumPy's functions do not pickle.
    return found
