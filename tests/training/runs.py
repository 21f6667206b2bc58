"""Small training runs on the digits."""

import numpy as np
import pytest
from sklearn.datasets import load_digits

from arrayproto import nn, optim, training

DIGITS = load_digits()
IMAGES, LABELS = (DIGITS.images[:, None] / 16).astype("f"), DIGITS.target


def small_run(normalizes=True, seed=0, **options):
    nn.manual_seed(seed)
    layers = [nn.Conv2D(1, 5, 3), nn.BatchNorm(5) if normalizes else nn.Tanh(), nn.Dropout(0.1)]
    layers += [nn.MaxPool2D(2), nn.Flatten(), nn.Linear(45, 21), nn.GELU(), nn.Dropout(0.2)]
    model = nn.Sequential(*layers, nn.LayerNorm(21), nn.Linear(21, 10)).astype(float)
    optimizer = optim.AdamW(model.parameters(), 0.01, eps=1e-4)
    options |= {"scheduler": optim.StepLR(optimizer, 1, 0.7), "metrics": [training.accuracy]}
    trainer = training.Trainer(model, optimizer, nn.CrossEntropyLoss(), clip_norm=1, **options)
    data = training.ArrayDataset(IMAGES[:70].astype(float), LABELS[:70])
    return trainer, training.DataLoader(data, 13, shuffle=True, seed=seed)


def assert_same_run(got, want, tolerance=0.0):
    for key, value in want.model.state_dict().items():
        np.testing.assert_allclose(got.model.state_dict()[key], value, tolerance, tolerance)
    assert got.history.keys() == want.history.keys()
    for name, figures in want.history.items():
        assert got.history[name] == pytest.approx(figures, rel=tolerance, abs=0)


class Stop(training.Callback):
    def __init__(self, steps, action=None):
        self.steps, self.action = steps, action

    def on_batch_end(self, trainer, logs):
        self.steps -= 1
        if not self.steps:
            trainer.should_stop = self.action is None or self.action()


def perceptron(epochs, device="cpu", model=None, **options):
    nn.manual_seed(0)
    model = model or nn.Sequential(nn.Flatten(), nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 10))
    optimizer = optim.Adam(model.to_device(device).parameters(), 0.01)
    trainer = training.Trainer(model, optimizer, nn.CrossEntropyLoss(), **options)
    data = training.ArrayDataset(IMAGES[::2], LABELS[::2])
    trainer.fit(training.DataLoader(data, 100, True, 0), epochs, [(IMAGES[1::2], LABELS[1::2])])
    return trainer


def held_out(model):
    return training.accuracy(model(IMAGES[1::2]), LABELS[1::2])
