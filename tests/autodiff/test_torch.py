"""The PyTorch bridge, on the CPU and on CUDA."""

import gc
import tracemalloc
import weakref

import ml_dtypes
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import N, assert_same, kernel_count, require_gpu

import arrayproto as ap

DTYPES = """bool uint8 uint16 uint32 uint64 int8 int16 int32 int64 float16 bfloat16 float32 float64
    complex64 complex128""".split()

# `x` and `y` are 6 x 8, and `i` holds positions.
OPERATORS = """
t.add(x, y, alpha=2); t.mul(x, 3); t.div(x, y); t.exp(x); t.log1p(x); t.sigmoid(x); t.tanh(x)
t.erf(x); t.lgamma(x); t.rsqrt(x); t.pow(x, y); t.atan2(x, y); t.clamp(x, 0.3, 0.6)
t.lerp(x, y, 0.3)
t.addcmul(x, x, y); t.where(x > 0.5, x, y); t.maximum(x, y); t.sum(x); t.mean(x, 1); t.std(x, 0)
t.logsumexp(x, 1); t.max(x, 1); t.median(x, 0).values; t.var_mean(x); t.cumsum(x, 0); t.argmax(x, 1)
t.sort(x); t.topk(x, 3); t.gather(x, 1, i[None]); t.index_select(x, 0, i); t.cat([x, y], 1)
t.stack((x, y)); t.split(x, 2); t.transpose(x, 0, 1); t.flip(x, [0]); t.roll(x, 2); t.tril(x)
t.reshape(x, (-1,)); t.matmul(x, y.T); t.addmm(x[:, :6], x, y.T); t.einsum("ij,kj->ik", x, y)
t.linalg.solve(x[:, :6], y); t.linalg.svdvals(x); t.linalg.norm(x); t.linalg.slogdet(x[:, :6])[1]
t.cdist(x, y[::-1] if hasattr(y, "to_numpy") else y.flip(0)); abs(t.fft.rfft(x)); t.special.i0e(x)
F.relu(x - 0.5); F.gelu(x); F.softmax(x, -1); F.layer_norm(x, (8,)); F.linear(x, y, y[:, 0])
F.conv2d(x[None, None], y[None, None, :3, :3]); F.max_pool2d(x[None], 2); F.cross_entropy(x[:4], i)
F.mse_loss(x, y); F.pad(x, (1, 2)); F.embedding(i, x); F.interpolate(x[None], scale_factor=2.0)
F.scaled_dot_product_attention(x[None], y[None], y[None]); t.nn.Softplus()(x)
"""
CALLS = [text.strip() for text in OPERATORS.strip().replace("\n", ";").split(";")]


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda":
        require_gpu()
    return request.param


def parts(result):
    return list(result) if isinstance(result, tuple) else [result]


def plain(tensor):
    return tensor.detach().cpu().numpy()


@pytest.mark.parametrize("text", CALLS)
def test_an_operator_and_its_gradient(text, device, rng):
    assert len(CALLS) >= 50
    values, positions = rng.uniform(0.1, 0.9, (2, 6, 8)), np.array([0, 3, 3, 5])

    def call(x, y, i):
        return parts(eval(text, {"t": torch, "F": F, "x": x, "y": y, "i": i}))

    def loss(*args):
        return (
            sum((part * part * 0.5).sum() for part in call(*args)) + args[0].sum() * args[1].sum()
        )

    ours = [ap.wrap(each, device) for each in (*values, positions)]
    theirs = [torch.tensor(v, device=device, requires_grad=True) for v in values]
    theirs.append(torch.tensor(positions, device=device))
    for got, want in zip(call(*ours), call(*theirs), strict=True):
        assert isinstance(got, type(ours[0]))
        assert_same(got, plain(want), ulps=8)
    wanted = torch.autograd.grad(loss(*theirs), theirs[:2])
    for got, want in zip(ap.grad(loss, (0, 1))(*ours), wanted, strict=True):
        np.testing.assert_allclose(np.asarray(got), plain(want), 1e-6)


@pytest.mark.parametrize("rows", [4, 1200])
@pytest.mark.parametrize("name", DTYPES)
def test_strided_views_share_memory_both_ways(name, rows, device):
    tensor = torch.zeros((rows, 600), dtype=getattr(torch, name), device=device)
    view = tensor.T[1::2, ::3]
    array = ap.from_dlpack(view)
    array[0, 1] = 1
    again = torch.from_dlpack(array[:, 1:])
    assert (again.dtype, again.stride()) == (view.dtype, view.stride())
    assert again.data_ptr() == view[:, 1:].data_ptr()
    assert tensor[3, 1].item() == 1
    again[2, 0] = 1
    assert array[2, 1] == 1


def test_bfloat16_from_our_side(device):
    narrow = ap.MixedPrecisionArray(
        ap.wrap([1.5, 3e38], device), ap.MixedPrecisionConfig("bfloat16")
    )
    torch.from_dlpack(narrow)[0] = 7
    assert narrow[0] == 7
    assert torch.exp(narrow[:1]).dtype == np.float64
    assert torch.from_dlpack(ap.wrap(np.ones(2, ml_dtypes.bfloat16))).dtype == torch.bfloat16


def test_negative_strides_are_refused_before_they_crash_pytorch(device):
    with pytest.raises(BufferError, match="negative strides"):
        torch.from_dlpack(ap.wrap(np.ones(4), device)[::-1])


def test_either_side_keeps_the_memory_alive(device):
    tensor = torch.from_dlpack(ap.wrap(np.arange(N), device) * 2)
    array = ap.from_dlpack(torch.arange(N, device=device) * 2)
    gc.collect()
    others = [ap.evaluate(ap.wrap(np.ones(N), device) + 1), torch.ones(N, device=device).long()]
    assert (tensor[-1].item(), array[-1], len(others)) == (2 * N - 2, 2 * N - 2, 2)


def test_work_on_another_stream_is_ordered():
    require_gpu()
    x = ap.wrap(np.zeros(2**24), "cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(20):
            x += 1
            torch.cuda._sleep(10**6)
            x = torch.add(x, 1)
    assert (x.min(), x.max()) == (40, 40)


def test_results_fuse_again_and_writes_arrive(device):
    x = ap.wrap(np.ones(N), device)
    assert kernel_count(torch.exp(x) * 2 + x) == 1
    before = x * 2
    assert torch.mul(x, 3, out=x) is x
    F.threshold(x[::-1][:5], 9, 4, inplace=True)
    torch.reshape(x, (2, -1))[0, 0] = 8
    assert (before[0], x[0], x[1], x[-1]) == (2, 8, 3, 4)
    tensor = torch.ones(N, dtype=torch.float64, device=device)
    tensor += x
    assert (tensor[0].item(), (tensor * x)[0], (x - tensor)[0]) == (9, 72, -1)


def test_distributed_and_narrow_arrays_are_written_back():
    for x in (ap.wrap([-1.0, 2.0], "distributed"), ap.MixedPrecisionArray([-1.0, 2.0])):
        F.relu(x, inplace=True)
        assert x.tolist() == torch.abs(x).tolist() == [0, 2]


def test_a_torch_operator_between_writes_to_second_order(device, rng):
    def function(x):
        y = x * 1
        z = torch.sin(y)
        y[1:] = 0
        w = torch.exp(z)
        w[0] *= 2
        return w * torch.flip(x, [0]) + y

    assert ap.check_grad(function, ap.wrap(rng.random(5), device), order=2)


def test_a_write_in_place_by_torch_is_refused(device):
    x = ap.wrap([1.0, -2.0], device).requires_grad_() * 2
    for write in (torch.relu_, lambda x: torch.zeros(2, dtype=float, device=device).add_(x)):
        with pytest.raises(ap.GradientError, match="would write in place"):
            write(x)
    with pytest.raises(ap.GradientError, match="DLPack"):
        torch.from_dlpack(x)


def test_the_parameters_of_a_torch_module_get_their_gradients(device, rng):
    model, values = torch.nn.Linear(3, 2).double().to(device), rng.random((4, 3))
    tensor = torch.tensor(values, device=device, requires_grad=True)
    want = torch.autograd.grad(torch.sin(model(tensor)).sum(), [tensor, model.weight])
    x = ap.wrap(values, device).requires_grad_()
    np.sin(model(x)).sum().backward()
    assert_same([x.grad, plain(model.weight.grad)], list(map(plain, want)), ulps=16)
    assert model(x.detach()).grad_fn is not None


def test_numpy_code_as_a_layer(device):
    def smooth(u, weights, *, steps):
        u = u.copy()
        for _ in range(steps):
            u[1:-1] += weights * np.diff(np.tanh(u), 2, axis=0)
        return {"u": u, "energy": (u * u).sum(), "peak": u.argmax(0)}

    layer = ap.torch_layer(smooth)
    args = [
        torch.rand(shape, dtype=float, device=device, requires_grad=True) for shape in [(5, 2), 2]
    ]

    def floats(*args):
        result = layer(*args, steps=2)
        return result["u"], result["energy"]

    assert torch.autograd.gradcheck(floats, args)
    assert torch.autograd.gradgradcheck(floats, args)
    with torch.no_grad():
        assert layer(*args, steps=0)["peak"].tolist() == args[0].argmax(0).tolist()


def test_a_model_with_such_a_layer_trains(device):
    torch.manual_seed(0)
    layers = (
        torch.nn.Linear(2, 300),
        ap.torch_layer(lambda x: x * np.exp(-x * x)),
        torch.nn.Linear(300, 1),
    )
    model, x = torch.nn.Sequential(*layers).to(device), torch.randn(256, 2, device=device)
    optimiser, losses = torch.optim.Adam(model.parameters(), 0.01), []
    for _ in range(40):
        optimiser.zero_grad()
        losses.append(F.mse_loss(model(x), x[:, :1] * x[:, 1:]))
        losses[-1].backward()
        optimiser.step()
    assert losses[-1] < losses[0] / 4


def test_round_trips_leak_nothing(device):
    x = ap.wrap(np.ones(N), device)
    storage, count = weakref.ref(x._storage), 100_000 if device == "cpu" else 20_000

    def trips(count):
        for _ in range(count):
            ap.from_dlpack(torch.from_dlpack(x))

    trips(count)
    tracemalloc.start()
    trips(2000)
    grown = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert grown < 20_000
    assert not x._storage.is_shared
    x = None
    assert storage() is None


def test_a_batch_that_is_reused_and_gradients_that_cannot_follow():
    model, batch, loss = torch.nn.Linear(1, 1).double(), ap.wrap(np.ones((1, 1))), 0
    for value in (1, 10):
        batch[:] = value
        loss = loss + model(batch).sum()
    loss.backward()
    assert model.weight.grad.item() == 11
    with pytest.raises(ap.GradientError, match="pass it in"):
        ap.torch_layer(model)(torch.ones(1, dtype=float, requires_grad=True))
    with pytest.raises(ap.GradientError, match="under torch"), torch.no_grad():
        ap.grad(torch.sum)(np.ones(2))
    assert ap.grad(lambda x: (x * torch.ones(2)).sum())(np.ones(2)).tolist() == [1, 1]
