"""Each layer, loss, optimiser and schedule matches PyTorch's, from the same weights."""

import numpy as np
import pytest
import torch
from support import tuned

import arrayproto as ap
from arrayproto import nn, optim

IMAGES, SERIES = (3, 4, 9, 8), (3, 5, 8)
THEIR_NAMES = {"BatchNorm": "BatchNorm2d", "MultiHeadAttention": "MultiheadAttention"}

LAYERS = {
    "Linear(8, 6)": SERIES,
    "Linear(8, 6, bias=False)": (8,),
    "Conv2D(4, 6, 3)": IMAGES,
    "Conv2D(4, 6, (3, 2), stride=(2, 3), padding=(1, 2), bias=False)": IMAGES,
    "Conv2D(4, 6, 3, padding='same', dilation=2, groups=2)": IMAGES,
    "Conv2D(4, 4, 2, 2, 3, 2, 4)": IMAGES,
    "Conv2D(4, 2, 1, padding=1)": IMAGES,
    "Conv2D(4, 3, (3, 4), (4, 2), (2, 0), (2, 2))": IMAGES,
    "Conv2D(4, 6, (4, 3), (4, 3), (1, 0), groups=2)": IMAGES,
    "Conv2D(4, 6, 3, 2, 1, groups=2)": (0, *IMAGES[1:]),
    "MaxPool2D(2)": IMAGES,
    "MaxPool2D((3, 2))": IMAGES,
    "MaxPool2D(3, 2, 1)": IMAGES,
    "MaxPool2D(2, 1, dilation=2)": IMAGES,
    "AvgPool2D(3, 2, 1)": IMAGES,
    "AvgPool2D((9, 8))": IMAGES,
    "BatchNorm(4, momentum=0.3)": IMAGES,
    "BatchNorm(4).eval()": IMAGES,
    "LayerNorm(8)": SERIES,
    "LayerNorm((5, 8), elementwise_affine=False)": SERIES,
    "Flatten()": IMAGES,
    "Dropout().eval()": SERIES,
    **dict.fromkeys(["ReLU()", "LeakyReLU(0.2)", "Sigmoid()", "Tanh()", "Softmax(1)"], SERIES),
    **dict.fromkeys(["GELU()", "GELU('tanh')"], SERIES),
}


@pytest.fixture(params=["cpu", "cpu-compiled", "distributed", "cuda"])
def device(request, target):
    target(request.param)
    with tuned({"CONTRACTION_SIZE": 1} if "compiled" in request.param else {}):
        yield request.param.partition("-")[0]


def pair(text, device, dtype="float64"):
    name, _, rest = text.partition("(")
    theirs = eval(f"torch.nn.{THEIR_NAMES.get(name, name.replace('2D', '2d'))}({rest}")
    theirs, ours = theirs.to(getattr(torch, dtype)), eval(f"nn.{text}").astype(dtype)
    for parameter in theirs.parameters():
        parameter.data += 0.3 * torch.randn_like(parameter)
    ours.to_device(device).load_state_dict(theirs.state_dict())
    return ours, theirs


def close(got, want, tolerance):
    want = want.detach().numpy()
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    np.testing.assert_allclose(np.asarray(got.detach()), want, tolerance, tolerance)


def compare(ours, theirs, inputs, device, call=lambda layer, *args: layer(*args)):
    arrays = [ap.wrap(x, device).requires_grad_(x.dtype.kind == "f") for x in inputs]
    tensors = [torch.tensor(x, requires_grad=x.dtype.kind == "f") for x in inputs]
    got, want = call(ours, *arrays), call(theirs, *tensors)
    tolerance = 3e-5 if got.dtype == np.float32 else 1e-11
    close(got, want, tolerance)
    seed = torch.randn_like(want)
    got.backward(seed.numpy())
    want.backward(seed)
    pairs = zip([*arrays, *ours.parameters()], [*tensors, *theirs.parameters()], strict=True)
    for array, tensor in pairs:
        assert (array.grad is None) == (tensor.grad is None)
        if tensor.grad is not None:
            close(array.grad, tensor.grad, tolerance)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    for key, value in theirs.state_dict().items():
        close(ours.state_dict()[key], value, tolerance)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("text", LAYERS)
def test_layer(text, dtype, device, rng):
    values = np.round(rng.standard_normal(LAYERS[text]) * 2, 0 if "Max" in text else 9)  # with ties
    compare(*pair(text, device, dtype), [values.astype(dtype)], device)


@pytest.mark.filterwarnings("ignore:Using backward")
@pytest.mark.parametrize(
    "text", [text for text in LAYERS if text.startswith(("Conv", "Batch", "Layer", "Max"))]
)
def test_second_derivatives(text, device, rng):
    (ours, theirs), values = pair(text, device), rng.standard_normal(LAYERS[text])
    array, tensor = ap.wrap(values, device).requires_grad_(), torch.tensor(values).requires_grad_()
    found = []
    for layer, x in (ours, array), (theirs, tensor):
        leaves = [x, *layer.parameters()]
        (layer(x) ** 3).sum().backward(create_graph=True)
        penalty = sum((leaf.grad**2).sum() for leaf in leaves)
        for leaf in leaves:
            leaf.grad = None
        penalty.backward()
        found.append([leaf.grad for leaf in leaves])
    for got, want in zip(*found, strict=True):
        close(got, want, 1e-9)


def test_pooling_an_empty_batch():
    compare(*pair("MaxPool2D(2)", "cpu"), [np.zeros((0, 3, 4, 4))], "cpu")


def test_embedding(device, rng):
    compare(*pair("Embedding(7, 3, 2)", device), [rng.integers(0, 7, (4, 6))], device)


@pytest.mark.parametrize("batch_first", [False, True])
def test_attention(batch_first, device, rng):
    masks = [np.arange(5) > np.array([[4], [2], [3], [4], [1]]), ~np.tri(5, dtype=bool)]
    layers = pair(f"MultiHeadAttention(8, 2, batch_first={batch_first})", device)
    inputs = [*rng.standard_normal((3, 5, 5, 8)), *masks]

    def call(layer, query, key, value, padding, mask):
        result, weights = layer(query, key, value, padding, attn_mask=mask)
        return result * weights[..., 1:2]

    compare(*layers, inputs, device, call)


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("part", [0, 1])  # The weights pass no gradient to the values.
def test_self_attention(batch_first, part, device, rng):
    layers = pair(f"MultiHeadAttention(12, 2, batch_first={batch_first})", device)
    inputs = [rng.standard_normal((3, 5, 12))]
    compare(*layers, inputs, device, lambda layer, x: layer(x, x, x)[part])


@pytest.mark.filterwarnings("ignore:Using backward")
def test_second_derivatives_of_self_attention(device, rng):
    values, found = rng.standard_normal((3, 5, 8)), []
    arrays = ap.wrap(values, device).requires_grad_(), torch.tensor(values, requires_grad=True)
    for layer, x in zip(pair("MultiHeadAttention(8, 2)", device), arrays, strict=True):
        (layer(x, x, x)[0] ** 3).sum().backward(create_graph=True)
        slopes, x.grad = x.grad, None
        (slopes**2).sum().backward()
        found.append(x.grad)
    close(*found, 1e-9)


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("MSELoss()", np.linspace(0, 1, 24).reshape(6, 4)),
        ("MSELoss(reduction='none')", np.linspace(0, 1, 24).reshape(6, 4)),
        ("CrossEntropyLoss()", np.array([0, 3, -100, 1, 1, 2])),
        ("CrossEntropyLoss(reduction='sum', label_smoothing=0.1)", np.array([0, 3, -100, 1, 1, 2])),
        ("CrossEntropyLoss(label_smoothing=0.2)", np.linspace(0, 1, 24).reshape(6, 4)),
    ],
)
def test_loss(text, wanted, device, rng):
    compare(*pair(text, device), [rng.standard_normal((6, 4)) * 30, wanted], device)


@pytest.mark.parametrize(
    ("optimizer", "schedule"),
    [
        ("SGD(p, 0.1)", "StepLR(o, 2, 0.5)"),
        ("SGD(p, 0.1, 0.9, 0.1, 0.01)", "ExponentialLR(o, 0.9)"),
        ("SGD(p, 0.1, momentum=0.9, nesterov=True)", "LinearLR(o, 0.1, total_iters=3)"),
        ("Adam(p, lr=0.01, weight_decay=0.1)", "CosineAnnealingLR(o, 8, 1e-3)"),
        (
            "AdamW([{'params': p[:1], 'lr': 0.1}, {'params': p[1:]}])",
            "LambdaLR(o, lambda k: 1 / (1 + k))",
        ),
    ],
)
def test_optimizer(optimizer, schedule, device, rng):
    models, x = pair("Linear(4, 3)", device), rng.standard_normal((5, 4))
    spaces = vars(optim), vars(torch.optim) | vars(torch.optim.lr_scheduler) | vars(torch.nn.utils)
    for model, names, batch in zip(models, spaces, (x, torch.tensor(x)), strict=True):
        stepper = eval(optimizer, {**names, "p": list(model.parameters())})
        rates = eval(schedule, {**names, "o": stepper})
        for _ in range(5):
            stepper.zero_grad()
            (model(batch) ** 2).sum().backward()
            names["clip_grad_norm_"](model.parameters(), 9)
            names["clip_grad_value_"](model.parameters(), 4)
            stepper.step()
            rates.step()
    for ours, theirs in zip(*(model.parameters() for model in models), strict=True):
        close(ours, theirs, 1e-10)


def test_dropout_is_fair_and_the_same_on_every_device(device):
    outcomes = []
    for place in (device, "auto"):
        nn.manual_seed(1)
        x = ap.wrap(np.ones((400, 250)), place).requires_grad_()
        y = nn.Dropout(0.2)(x)
        y.sum().backward()
        outcomes += [np.asarray(y.detach()), np.asarray(x.grad)]
    assert all(np.array_equal(outcomes[0], other) for other in outcomes)
    kept = outcomes[0] / 1.25
    assert (kept.mean(), (kept[:, 1:] * kept[:, :-1]).mean()) == pytest.approx(
        (0.8, 0.64), abs=0.005
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.Linear(3, 2)(np.ones((4, 5))), "needs 3 features"),
        (lambda: nn.Conv2D(3, 2, 3)(np.ones((1, 8, 8, 3))), r"\(N, 3, H, W\)"),
        (lambda: nn.Conv2D(1, 2, 5)(np.ones((1, 1, 3, 3))), "smaller than a window"),
        (lambda: nn.Conv2D(3, 2, 3, groups=2), "must divide"),
        (lambda: nn.CrossEntropyLoss()(np.ones((2, 3)), np.array([0, 3])), "from 0 to 2"),
        (
            lambda: nn.functional.cross_entropy(np.ones((1, 3)), [3], weight=[1, 2, 3]),
            "from 0 to 2",
        ),
        (lambda: nn.MSELoss()(np.ones((2, 1)), np.ones(2)), "the target"),
        (lambda: nn.Embedding(3, 2)(np.array([-1])), "from 0 to 2"),
        (lambda: nn.Dropout(2), "from 0 to 1"),
        (lambda: optim.Adam(nn.Linear(1, 1).parameters(), lr=-1), "lr=-1"),
        (lambda: optim.SGD([]), "list of parameters"),
    ],
)
def test_wrong_calls(call, message):
    with pytest.raises((ValueError, TypeError, IndexError), match=message):
        call()


@pytest.mark.parametrize("text", [text for text in LAYERS if text.startswith(("Conv", "Avg"))])
def test_a_linear_layer_is_its_own_tangent(text, rng):
    layer = eval(f"nn.{text}").astype("float64")
    values = rng.standard_normal(LAYERS[text])
    x, direction = ap.wrap(values), ap.wrap(values)

    def twice(images):
        return layer(images) + layer(2 * images) - 2 * layer(0 * images)

    result, tangent = ap.jvp(twice, (x,), (direction,))
    np.testing.assert_allclose(tangent.detach(), result.detach(), atol=1e-12)
    np.testing.assert_array_equal(direction, values)


@pytest.mark.parametrize("shape", [(3,), (3, 1), (3, 1, 1)])
def test_values_by_channel_may_have_more_axes(shape, rng):
    x, slopes = rng.standard_normal((2, 2, 3, 4, 4))
    F, ones, totals = nn.functional, np.ones(shape), slopes.sum((0, 2, 3))
    normal = (x - x.mean((0, 2, 3), keepdims=True)) / x.std((0, 2, 3), keepdims=True)
    for function, want in [
        (lambda b: F.conv2d(x, np.ones((3, 3, 1, 1)), b), totals),
        (lambda b: F.batch_norm(x, None, None, None, b, True), totals),
        (
            lambda w: F.batch_norm(x, None, None, w, None, True, eps=0),
            (slopes * normal).sum((0, 2, 3)),
        ),
    ]:
        got = ap.grad(lambda v, function=function: (function(v) * slopes).sum())(ones)
        np.testing.assert_allclose(got, want.reshape(shape))
