"""Samples that `ap.save` writes."""

from functools import partial

import numpy as np
from released.samples.arrays import ARRAYS
from released.samples.learning import LEARNING, layer, perceptron, trainer
from released.samples.sample import ROWS, Sample

import arrayproto as ap
from arrayproto import nn


def loaded_into(blank):
    def load(path):
        ap.load(path, into := blank())
        return into

    return load


def blank_model():
    return nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2))


def nested():
    narrow = ap.MixedPrecisionArray(ROWS)
    return {"x": ap.wrap(ROWS), "more": [np.arange(3), narrow, (1, 2.5, "text", None)], 3: True}


def plain(value):
    """Return what a checkpoint keeps of a value, which is not the device."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [type(value), *map(plain, value)]
    return np.asarray(value) if isinstance(value, ap.Array) else value


# Each has a sample, and the way to load its file.
CHECKPOINTS = {
    "array": (Sample(lambda: ap.wrap(ROWS), plain), ap.load),
    "nested": (Sample(nested, plain), ap.load),
    "quantized": (ARRAYS["quantized-rows"], ap.load),
    "model": (layer(perceptron, ROWS), loaded_into(blank_model)),
    "quantized-model": (
        LEARNING["quantized-model"],
        loaded_into(lambda: ap.quantize(blank_model())),
    ),
    "run": (LEARNING["Trainer"], loaded_into(partial(trainer, 0))),
}
