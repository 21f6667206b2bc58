"""Make each call, and boil its result and its arguments down to something that can be compared."""

import ast
import dataclasses
import math
import warnings
import zlib
from functools import cache
from pathlib import Path

import pandas as pd
import scipy.sparse
from frontend.sweep.inputs import inputs, np
from threadpoolctl import threadpool_limits

import arrayproto as ap

LINES = (Path(__file__).parent / "calls.txt").read_text().splitlines()
CALLS = [line for line in LINES if line and not line.startswith("#")]

HEADER = """
import io
import matplotlib, matplotlib.figure, numpy as np, pandas as pd, scipy
import skimage as ski, sklearn as sk, sklearn.utils.class_weight
from scipy import integrate, interpolate, linalg, ndimage as ndi, optimize, signal, sparse, stats
from scipy.sparse import linalg as spl

def axes(projection=None):
    made = matplotlib.figure.Figure((1, 1), 40).add_subplot(projection=projection)
    made.set_axis_off()
    return made

def drawn(artists):
    stream = io.BytesIO()
    artist = artists[0] if isinstance(artists, list | tuple) else artists
    artist.figure.savefig(stream, format="rgba")
    return stream.getvalue()
"""


def parameters(call):
    names = {node.id for node in ast.walk(ast.parse(call)) if isinstance(node, ast.Name)}
    return sorted(names & inputs("small").keys())


def module_source():
    """Return a module such as a user would write, with a function for each call."""
    functions = []
    for number, call in enumerate(CALLS):
        *steps, last = call.split("; ")
        body = "; ".join([*steps, f"return {last}"])
        functions.append(f"def call_{number}({', '.join(parameters(call))}):\n    {body}\n")
    return "\n".join([HEADER, *functions])


@dataclasses.dataclass
class Floats:
    """Sums over an array, which a last bit hardly changes, but any wrong element does."""

    weighted: float
    magnitude: float

    def __eq__(self, other):
        tolerance = 1e-10 * self.magnitude + 1e-12
        pairs = (self.weighted, other.weighted), (self.magnitude, other.magnitude)
        return all(math.isclose(a, b, abs_tol=tolerance) for a, b in pairs)


@cache
def weights():
    return np.random.default_rng(1).random(2**20)


def summary_of_array(array):
    if array.dtype.kind == "O":
        return [summary(item) for item in array.ravel()]
    flat = np.ascontiguousarray(array).reshape(-1)
    if array.dtype.kind not in "fc":
        return zlib.crc32(flat.view("u1"))
    flat = flat.view(flat.real.dtype).astype(float)
    is_finite = np.isfinite(flat)
    flat, rest = np.where(is_finite, flat, 0), flat[~is_finite]
    weighted = flat @ np.resize(weights()[: flat.size], flat.size)
    return Floats(weighted, np.abs(flat).sum()), zlib.crc32(is_finite), str(rest[:9])


def summary(value):
    if isinstance(value, ap.Array):
        value = np.asarray(value)
    name = type(value).__name__
    if isinstance(value, np.ma.MaskedArray):
        return name, summary(value.filled(0)), summary(np.ma.getmaskarray(value))
    if isinstance(value, np.ndarray | np.generic | float):
        array = np.asarray(value)
        return name, str(array.dtype), array.shape, summary_of_array(array)
    if isinstance(value, pd.DataFrame | pd.Series):
        return name, str(value.dtypes), summary([*value.axes, value.to_numpy()])
    if isinstance(value, pd.MultiIndex):
        return name, summary([list(value.levels), list(value.codes)])
    if isinstance(value, pd.Index | pd.api.extensions.ExtensionArray):
        return name, str(value.dtype), summary(np.asarray(value))
    if scipy.sparse.issparse(value):
        return name, value.shape, summary([value.tocoo().data, *value.tocoo().coords])
    if isinstance(value, dict):
        return name, [(str(key), summary(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return name, [summary(item) for item in value]
    if hasattr(value, "get_params"):
        return name, summary({key: item for key, item in vars(value).items() if key[-1] == "_"})
    assert isinstance(value, int | str | bytes | slice | None), f"cannot compare a {name}"
    return value


def outcome(function, call, size, make):
    """Return the summaries of a call's result and arguments and its warnings, or else its error."""
    arguments = [make(inputs(size)[name]) for name in parameters(call)]
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            result = function(*arguments)
        except Exception as error:
            return f"{type(error).__name__}: {error}"
        summaries = summary(result), summary(arguments)
        del result
    messages = {str(each.message) for each in caught}
    return *summaries, sorted(text for text in messages if "accelerated nothing" not in text)


def outcomes(module, size, make, decorate=lambda function: function):
    functions = ((call, getattr(module, f"call_{number}")) for number, call in enumerate(CALLS))
    with threadpool_limits(1):  # BLAS crawls when other tests have the cores.
        return {call: outcome(decorate(f), call, size, make) for call, f in functions}


def pending(device):
    """Return a function that wraps a copy of an array. A large one's values are yet to be made."""
    return lambda array: ap.wrap(array, device).copy()
