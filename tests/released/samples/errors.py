"""Samples of errors and warnings."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from released.samples.sample import Sample

import arrayproto as ap


def raised_by(action):
    with tempfile.TemporaryDirectory() as folder:
        try:
            action(Path(folder, "file"))
        except ap.ArrayProtoError as error:
            error.args = ("a message", *error.args[1:])  # The wording may change.
            return error
    raise AssertionError("nothing was raised")


def load_damaged(path):
    path.write_bytes(b"not a checkpoint")
    ap.load(path)


def use_error(error):
    return [type(error), error.args, getattr(error, "offset", None)]


ERRORS = {
    name: Sample(partial(getattr(ap, name), "a message"), use_error)
    for name in """ArrayProtoError BackendUnavailableError DeviceMismatchError FallbackError
    FallbackWarning GradientError PrecisionWarning""".split()
} | {
    name: Sample(partial(raised_by, action), use_error)
    for name, action in {
        "error-expression": lambda path: ap.jit.compile("a.b"),
        "error-checkpoint": load_damaged,
        "error-export": lambda path: ap.export_onnx(np.linalg.inv, np.eye(2), path),
    }.items()
}
