"""What a sample is, and the values that samples are made of."""

import io
import pickle
from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Sample(NamedTuple):
    build: Callable
    use: Callable
    device: str | None = None  # Some machines lack it.
    pickler: object = pickle

    def dumps(self):
        value, file = self.build(), io.BytesIO()
        pickler = self.pickler.Pickler(file, protocol=4)
        if isinstance(value, Exception):
            # Importing Dask makes errors pickle through tblib, with their tracebacks.
            pickler.dispatch_table = {}
        pickler.dump(value)
        return file.getvalue()


def ramp(*shape, dtype="float32"):
    """Return varied values that do not depend on any random generator."""
    return ((np.arange(np.prod(shape)) * 7 % 11 - 4.5) / 7).reshape(shape).astype(dtype)


ROWS, IMAGES, WORDS = ramp(2, 3), ramp(2, 2, 4, 4), ramp(1, 3, 4)
