"""Exports pass onnx's checker, and onnxruntime agrees with them at other batch sizes."""

import numpy as np
import onnx
import onnxruntime
import pytest

import arrayproto as ap
from arrayproto import nn
from arrayproto.common.trees import leaves_of


class Reader(nn.Module):
    def __init__(self):
        self.table, self.norm = nn.Embedding(9, 8, padding_idx=0), nn.LayerNorm(8)
        self.attention = nn.MultiHeadAttention(8, 2, batch_first=True)
        self.head = nn.Sequential(nn.Linear(8, 4), nn.GELU(), nn.Sigmoid(), nn.Softmax())

    def forward(self, tokens):
        x = self.norm(self.table(tokens))
        return self.head(x + self.attention(x, x, x, tokens == 8, is_causal=True)[0]).mean(axis=1)


def cnn():
    layers = nn.Conv2D(2, 4, 3, 2, (1, 2), groups=2), nn.BatchNorm(4), nn.LeakyReLU(), nn.Dropout()
    pools = nn.MaxPool2D(3, 1, 1), nn.AvgPool2D(2, padding=1), nn.ReLU(), nn.Flatten()
    return nn.Sequential(*layers, *pools, nn.Linear(36, 3), nn.Tanh())


def stencil(u, rate):
    inner, out = u[:, 1:-1], np.zeros((len(u), 3), "f", like=u)
    inner += rate[0] * np.diff(u, 2, axis=1)
    u[u < 0] = 0
    out[:, ::-2] = np.stack([inner.std(1), np.linalg.norm(u, axis=1)], 1)
    return out / len(u), {"sum": (u.T @ u)[0, 1] + np.log1p(abs(u)).sum(), "at": u.argmax(1)}


def others(x):
    parts = (
        np.einsum("ij,ik->ij", x, np.clip(x, 0, 1)),
        np.pad(x, ((0, 0), (1, 1)), "edge").cumsum(1),
    )
    return np.concatenate(
        [*parts, np.where(np.any(x > 1, 1)[:, None] & (x != 0), x[:, [0]], 2)], -1
    )


def scalars(x):
    first, total = x[0, 0], x.sum()
    before = total
    x[0, 0] = 9
    total += 1
    return first, before, total


def axes(x):
    flat = np.concatenate([x, x], axis=None)
    return flat, np.add.reduce(x), np.add.reduce(x, axis=None), x.argmax(keepdims=True)


def extremes(x):
    nothing = np.where(x > 0, x, -np.inf)
    return np.logaddexp(nothing, nothing), np.hypot(x * 1e30, x * 1e30), np.hypot(x * 0, 0)


def floats(*shape):
    return lambda n, rng: [rng.standard_normal((n, *shape)).astype("f")]


CASES = {
    "a CNN": (cnn, floats(2, 8, 7)),
    "a quantised one": (lambda: ap.quantize(nn.Linear(5, 3)), floats(5)),
    "a transformer": (Reader, lambda n, rng: [rng.integers(0, 8, (n, 6))]),
    "writes": (lambda: stencil, lambda n, rng: [*floats(6)(n, rng), np.float32([0.2])]),
    "others": (lambda: others, floats(4)),
    "scalars": (lambda: scalars, floats(4)),
    "axes": (lambda: axes, floats(4)),
    "extremes": (lambda: extremes, floats(4)),
}


@pytest.mark.parametrize("name", CASES)
def test_export(name, rng, tmp_path):
    (build, inputs), path = CASES[name], tmp_path / "model.onnx"
    ap.export_onnx(model := build(), inputs(2, rng), path)
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    model = model.eval() if isinstance(model, nn.Module) else model
    for size in (1, 23):
        args = inputs(size, rng)
        names = [x.name for x in session.get_inputs()]
        got = session.run(None, dict(zip(names, args, strict=True)))
        with ap.no_grad():
            for ours, want in zip(got, leaves_of(model(*args)), strict=True):
                assert (ours.shape, ours.dtype) == (want.shape, want.dtype)
                np.testing.assert_allclose(ours, want, 1e-4, 1e-5)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (np.linalg.svd, r"numpy\.linalg\.svd"),
        (lambda x: x if x.sum() > 0 else -x, "a branch"),
        (lambda x: x[x > 0], "a mask"),
        (lambda x: np.add(x, 1, where=x > 0, out=x), "numpy.add: where"),
        (lambda x: x.astype(float).reshape(-1, order="F"), "reshape"),
        (lambda x: x * 1j, "complex"),
        (lambda x: sum(x[k] for k in range(len(x))), "change with the batch size"),
        (lambda x: x / np.sqrt(len(x)), "dynamic_batch=False"),
    ],
)
def test_what_onnx_cannot_express_is_named(function, message, tmp_path):
    with pytest.raises(NotImplementedError, match=message):
        ap.export_onnx(function, np.ones((3, 3), "f"), tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_the_examples_own_batch_size_is_tried(tmp_path):
    with pytest.raises(NotImplementedError, match="dynamic_batch=False"):
        ap.export_onnx(lambda x: x / min(len(x), 32), np.ones((64, 2), "f"), tmp_path / "model")
