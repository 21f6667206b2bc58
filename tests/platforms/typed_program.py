"""A user's typed program, which type checkers have to accept. It also runs."""

# pyright: reportUnusedExpression=false

from typing import Any, assert_type

import numpy as np
from numpy.typing import NDArray

import arrayproto as ap
import arrayproto.numpy as anp
from arrayproto import nn, optim
from arrayproto.nn import functional as F
from arrayproto.numpy import fft, random
from arrayproto.numpy.linalg import norm
from arrayproto.training import ArrayDataset, DataLoader, Trainer


def mean_of(values: NDArray[np.float64]) -> float:
    return float(np.mean(values))


def with_numpys_functions(x: ap.Array) -> None:
    y = np.exp(-x * x).sum(axis=1)
    mean_of(x), mean_of(y), np.asarray(x).shape, np.array(x, np.float32)
    np.sum(x, axis=0), np.std(x), np.max(x), np.argmax(x, axis=1), np.cumsum(x), np.median(x)
    np.where(x > 0.5, x, 0), np.clip(x, 0, 1), np.maximum(x, 0), np.add.reduce(x), np.abs(x)
    np.concatenate([x, x]), np.stack([x, x]), np.reshape(x, -1), np.transpose(x), np.roll(x, 1)
    np.dot(x, x), np.matmul(x, x), np.einsum("ij->j", x), np.outer(x[0], x[1]), np.trace(x)
    np.linalg.norm(x), np.linalg.svd(x), np.linalg.solve(x, x), np.fft.rfft(x), np.diff(x)
    np.sort(x), np.unique(x), np.histogram(x), np.searchsorted(x[0], 0.5), np.nonzero(x)
    np.zeros_like(x), np.zeros(3, like=x), np.allclose(x, x), np.isnan(x).any(), np.pad(x, 1)
    np.take(x, np.argsort(x[0])), np.interp(x, [0, 1], [1, 2]), np.percentile(x, 50)
    np.multiply(x, 2, out=x)
    np.copyto(x, 1)
    np.fill_diagonal(x, 2)
    np.add.at(x, [0], 1)


def with_methods_and_operators(x: ap.Array) -> None:
    x[1:] += 0.5 * x[:-1]
    x[x > 3] = 0
    (x @ x.T + np.ones(3)) ** 2, np.ones(3) - x, ~(x < 1) & (x != 2), abs(x) // 2
    x.reshape(-1).astype(np.float32).mean(), x.sum(axis=0, keepdims=True), x.copy().ravel()
    rows, columns = x.shape
    assert_type(rows * columns + len(x), int)
    float(x[0, 0]), x.dtype.itemsize, x.tolist(), [row.max() for row in x]


def with_the_drop_in() -> NDArray[np.float64]:
    grid = anp.linspace(0, 1, 4)
    noise = anp.random.default_rng(0).normal(size=4) + random.default_rng(1).random(4)
    anp.linalg.norm(grid), norm(noise), fft.fft(grid), anp.pi, anp.float32(1), anp.newaxis
    assert isinstance(grid, anp.ndarray)
    return anp.sin(grid) + anp.zeros(4, dtype=anp.float64)


@ap.accelerate
def smooth(u: NDArray[np.float64], weight: float = 0.5) -> float:
    u[1:] += weight * u[:-1]
    return float(u[-1])


def energy(u: Any) -> Any:
    return (u * u).sum()


data = np.eye(3) + 0.25
for array in ap.wrap(data), ap.wrap(data, "cpu"), ap.JITEnabledArray(data), ap.AutoDevice(data):
    with_numpys_functions(array)
    with_methods_and_operators(array)
np.sum(ap.MixedPrecisionArray(data)), np.sqrt(ap.quantize(data))
with_the_drop_in()
assert_type(smooth(np.ones(4), weight=0.25), float)
ap.grad(energy)(data), ap.jacobian(energy)(data)
with ap.config(threads=1), ap.no_grad():
    np.mean(ap.evaluate(ap.wrap(data) + 1))
model = nn.Sequential(nn.Linear(3, 2), nn.ReLU(), nn.Softmax(dim=1))
F.relu(model(data)).sum().backward()
trainer = Trainer(model, optim.Adam(model.parameters(), lr=0.1), nn.MSELoss(), progress=False)
trainer.fit(DataLoader(ArrayDataset(data, data[:, :2]), 2))
