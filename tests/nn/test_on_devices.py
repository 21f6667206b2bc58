"""Convolutions and int8 products on devices: in cuDNN and cuBLAS, and where those are missing."""

import numpy as np
import pytest
import torch
from nn.layer_checks import check_integers_against_floats, random_convolution
from support import tuned

import arrayproto as ap
from arrayproto import nn
from arrayproto.backends.mixed.formats import FORMATS
from arrayproto.nn import functional as F
from arrayproto.nn._context import NARROW
from arrayproto.ops.cupy import convolution
from arrayproto.runtime.gpu.cuda import cudnn


@pytest.fixture(autouse=True)
def _at_every_size():
    with tuned({"CONTRACTION_SIZE": 1}):
        yield


@pytest.fixture(params=["cuda", "cuda without cuDNN", "opencl", "distributed"])
def device(request, target, monkeypatch):
    name, *remark = request.param.split()
    target(name)
    if remark:
        monkeypatch.setattr(convolution, "_plan", lambda *_: None)
    return name


@pytest.fixture
def _cudnn(gpu):
    if cudnn.library() is None:
        pytest.skip("needs cuDNN")


def library_calls(function):
    with ap.profile() as profile:
        function()
    return [event.name.rpartition(".")[2] for event in profile.events if event.kind == "library"]


def check_convolution(rng, device, dtype, shape, filters, *options):
    # Small integers add up exactly, in any order.
    values = [rng.integers(-1, 2, each).astype(dtype) for each in (shape, filters)]
    arrays = [ap.wrap(each, device).requires_grad_() for each in values]
    tensors = [torch.tensor(each, dtype=torch.float64, requires_grad=True) for each in values]
    got, want = F.conv2d(*arrays, None, *options), torch.conv2d(*tensors, None, *options)
    slopes = rng.integers(-1, 2, want.shape).astype(dtype)
    got.backward(slopes)
    want.backward(torch.tensor(slopes))
    np.testing.assert_array_equal(got.detach(), want.detach())
    for array, tensor in zip(arrays, tensors, strict=True):
        assert array.grad.dtype == dtype
        np.testing.assert_array_equal(array.grad, tensor.grad)


@pytest.mark.usefixtures("gpu")
@pytest.mark.parametrize("seed", range(24))
def test_any_convolution_and_its_gradients(seed):
    layer, shape = random_convolution(rng := np.random.default_rng(seed))
    options = layer.stride, layer.padding, layer.dilation, layer.groups
    check_convolution(rng, "cuda", "fffd"[seed % 4], shape, layer.weight.shape, *options)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_padding_that_differs_on_the_two_sides(device, rng):
    check_convolution(rng, device, "f", (2, 3, 6, 7), (4, 3, 2, 4), 1, "same")


@pytest.mark.usefixtures("_cudnn")
@pytest.mark.parametrize("narrow", [None, "float16", "bfloat16"])
def test_cudnn_takes_all_three_products(narrow, rng):
    token = NARROW.set(FORMATS.get(narrow))
    try:
        calls = library_calls(
            lambda: check_convolution(rng, "cuda", "f", (2, 16, 9, 9), (8, 16, 3, 3), 2, 1)
        )
    finally:
        NARROW.reset(token)
    assert calls == ["convolve"] * 3


@pytest.mark.usefixtures("gpu")
def test_float32_is_not_rounded_to_tf32():
    x = np.full((8, 64, 16, 16), 1 + 2**-14, "f")
    got = F.conv2d(ap.wrap(x, "cuda"), np.ones((64, 64, 3, 3), "f"))
    np.testing.assert_array_equal(got, 576 * x[0, 0, 0, 0])


@pytest.mark.usefixtures("gpu")
def test_a_nan_reaches_only_its_own_windows():
    x, weight = np.ones((8, 64, 16, 16), "f"), np.ones((64, 64, 3, 3), "f")
    x[3, 5, 7, 7] = np.nan
    assert np.isnan(F.conv2d(ap.wrap(x, "cuda"), weight)).sum() == 64 * 9


@pytest.mark.parametrize("seed", range(3))
def test_quantised_convolutions(seed, device):
    layer, shape = random_convolution(rng := np.random.default_rng(seed))
    check_integers_against_floats(layer, rng.standard_normal(shape, "f"), device=device)


@pytest.mark.parametrize("shape", [(7,), (2, 3, 48)])
def test_quantised_linear_layers(shape, device, rng):
    x = rng.standard_normal(shape[::-1], "f").T
    check_integers_against_floats(nn.Linear(shape[-1], 19), x, device=device)


@pytest.mark.usefixtures("_cudnn")
@pytest.mark.parametrize(
    ("layer", "shape", "call"),
    [
        (nn.Linear(50, 10), (33, 50), "narrow_product"),
        (nn.Conv2D(3, 64, 7, 2, 3), (2, 3, 32, 32), "convolve"),
        (nn.Conv2D(64, 64, 3, padding=1), (2, 64, 14, 14), "convolve"),
    ],
)
def test_bytes_reach_the_libraries(layer, shape, call, rng, monkeypatch):
    dtypes, find = [], convolution._plan
    monkeypatch.setattr(convolution, "_plan", lambda *args: dtypes.append(args[2]) or find(*args))
    model, x = ap.quantize(layer).to_device("cuda"), ap.wrap(rng.random(shape, "f"), "cuda")
    with ap.no_grad():
        assert library_calls(lambda: model(x)) == [call]
    assert all(dtype == np.int8 for dtype in dtypes)


@pytest.mark.parametrize("dtype", "fd")
@pytest.mark.parametrize("size", [(70, 50, 60), (1, 300, 200), (200, 300, 1), (90, 1, 90)])
def test_stacks_of_matrices_in_either_order(size, dtype, gpu, rng):
    rows, terms, columns = size
    a, b = (
        rng.integers(-4, 5, (2, 3, *s)).astype(dtype) for s in [(rows, terms), (terms, columns)]
    )
    views = [lambda x: x, lambda x: x.mT.copy().mT]
    for left, right in ((f(gpu(a)), g(gpu(b))) for f in views for g in views):
        np.testing.assert_array_equal(got := left @ right, a @ b)
        assert got.flags.c_contiguous
