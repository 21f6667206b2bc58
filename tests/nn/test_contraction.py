"""The CPU's product kernel, in floats and in bytes, and the convolutions that are made of it."""

import numpy as np
import pytest
from nn.layer_checks import check_integers_against_floats, random_convolution
from support import assert_same, peak_bytes, tuned

import arrayproto as ap
from arrayproto import nn
from arrayproto.nn import functional as F
from arrayproto.ops.host.contraction import contracted
from arrayproto.runtime.cpu import contraction, llvm

pytestmark = pytest.mark.skipif(
    not contraction.has_kernels(np.dtype("f")), reason="needs AVX2 or AVX-512"
)
needs_byte_products = pytest.mark.skipif(
    not contraction.has_kernels(contraction.WORDS), reason="needs VNNI"
)

# These are rows, terms and columns. They end inside tiles, vectors, panels and blocks of terms.
SIZES = [(1, 1, 1), (7, 5, 3), (13, 33, 64), (200, 1100, 83), (1700, 17, 130), (5, 9000, 20)]


@pytest.fixture(autouse=True)
def _at_every_size():
    with tuned({"CONTRACTION_SIZE": 1}):
        yield


@pytest.fixture(params=[64, 32])
def _vector_bytes(request, monkeypatch):
    toolchain = llvm.toolchain()
    if request.param > toolchain.processor.vector_bytes:
        pytest.skip("needs AVX-512")
    narrowed = toolchain.processor._replace(vector_bytes=request.param)
    monkeypatch.setattr(toolchain, "processor", narrowed)


@pytest.mark.usefixtures("_vector_bytes")
@pytest.mark.parametrize("dtype", "fd")
@pytest.mark.parametrize("size", SIZES)
def test_floats_in_any_layout(size, dtype, rng):
    rows, terms, columns = size
    # Small integers add up exactly, in any order.
    a, b = (rng.integers(-4, 5, (2, *s)).astype(dtype) for s in [(rows, terms), (terms, columns)])
    for view in lambda x: x, lambda x: x.mT.copy().mT, lambda x: np.flip(np.flip(x).copy()):
        np.testing.assert_array_equal(contracted(view(a), 1, view(ap.wrap(b, "cpu"))), a @ b)


@needs_byte_products
@pytest.mark.usefixtures("_vector_bytes")
@pytest.mark.parametrize("size", SIZES)
def test_bytes(size, rng):
    rows, terms, columns = size
    a, b = (rng.integers(-128, 128, (count, 4 * terms)) for count in (rows, columns))
    words = (a + 128).astype("B").view("i"), b.astype("b").view("i")
    got = contracted(ap.wrap(words[0], "cpu"), 1, words[1].T)
    np.testing.assert_array_equal(got, a @ b.T)


def test_sums_do_not_depend_on_the_threads(rng):
    for shape in (300, 700), (9, 20_000):
        a, results = rng.standard_normal(shape, "f"), set()
        for threads in 1, 2, 7:
            with ap.config(threads=threads):
                results.add(F.linear(ap.wrap(a, "cpu"), a).tobytes())
        assert len(results) == 1


def test_a_nan_reaches_only_its_own_row_and_column():
    a, b = np.ones((2, 19, 21), "f")
    a[18, 20], b[17, 0] = np.nan, np.inf
    assert_same(F.linear(ap.wrap(a, "cpu"), b), a @ b.T)


@pytest.mark.parametrize("seed", range(40))
def test_any_convolution_and_its_gradients(seed):
    import torch

    layer, shape = random_convolution(rng := np.random.default_rng(seed))
    values = [rng.integers(-3, 4, each).astype("f") for each in (shape, layer.weight.shape)]
    arrays = [ap.wrap(each, "cpu").requires_grad_() for each in values]
    tensors = [torch.tensor(each, dtype=torch.float64, requires_grad=True) for each in values]
    options = None, layer.stride, layer.padding, layer.dilation, layer.groups
    got, want = F.conv2d(*arrays, *options), torch.conv2d(*tensors, *options)
    slopes = rng.integers(-3, 4, want.shape).astype("f")
    got.backward(slopes)
    want.backward(torch.tensor(slopes))
    np.testing.assert_array_equal(got.detach(), want.detach())
    for array, tensor in zip(arrays, tensors, strict=True):
        np.testing.assert_array_equal(array.grad, tensor.grad)


@pytest.mark.parametrize("stride", [1, 2])
def test_a_convolution_does_not_copy_its_windows(stride):
    layer = nn.Conv2D(16, 16, 9, stride, 4).to_device("cpu")
    x = ap.wrap(np.ones((4, 16, 64, 64), "f"), "cpu").requires_grad_()

    def step():
        layer(x).sum().backward()

    step()
    assert peak_bytes(step) < 8 * x.nbytes  # The windows hold each pixel 20 times or more.


@pytest.fixture
def dtypes_multiplied(monkeypatch):
    dtypes, run = [], contraction.run
    monkeypatch.setattr(
        contraction, "run", lambda a, *rest: dtypes.append(a.dtype) or run(a, *rest)
    )
    return dtypes


@needs_byte_products
@pytest.mark.parametrize("seed", range(12))
def test_quantised_convolutions(seed, dtypes_multiplied):
    layer, shape = random_convolution(rng := np.random.default_rng(seed))
    check_integers_against_floats(layer, rng.standard_normal(shape, "f"))
    assert dtypes_multiplied[0] == contraction.WORDS


@needs_byte_products
@pytest.mark.parametrize("dtype", "fd")
@pytest.mark.parametrize("shape", [(7,), (5, 16), (2, 3, 41)])
def test_quantised_linear_layers(shape, dtype, dtypes_multiplied, rng):
    layer = nn.Linear(shape[-1], 19).to_device("cpu")
    check_integers_against_floats(layer, rng.standard_normal(shape[::-1], dtype).T)
    assert dtypes_multiplied[0] == contraction.WORDS


@needs_byte_products
def test_quantised_attention(dtypes_multiplied, rng):
    layer = nn.MultiHeadAttention(8, 2).to_device("cpu")
    check_integers_against_floats(layer, *rng.standard_normal((3, 4, 2, 8), "f"))
    assert dtypes_multiplied[:3] == [contraction.WORDS] * 3


@pytest.mark.parametrize("odd", [np.nan, np.inf])
def test_odd_values_spoil_only_their_own_quantised_rows(odd):
    layer, x = ap.quantize(nn.Linear(8, 3).to_device("cpu")), np.ones((3, 8), "f")
    x[0, 2], x[1] = odd, 0
    with ap.no_grad(), np.errstate(all="ignore"):
        got = np.asarray(layer(x))
    assert not np.isfinite(got[0]).any()
    np.testing.assert_array_equal(got[1], layer.bias.detach())
    assert np.isfinite(got[2]).all()


def test_sums_too_long_for_32_bits_are_left_to_floats():
    layer = nn.Linear(140_000, 1, bias=False).to_device("cpu")
    with ap.no_grad():
        layer.weight[...] = 1
        np.testing.assert_allclose(ap.quantize(layer)(np.ones(140_000, "f")), 140_000, 1e-5)


@pytest.mark.parametrize(
    ("layer", "shape", "message"),
    [
        (nn.Linear(8, 3), (2, 7), "needs 8 features"),
        (nn.Conv2D(4, 3, 3), (2, 3, 5, 5), "must have the shape"),
        (nn.Conv2D(4, 3, 3), (2, 4, 2, 5), "smaller than a window"),
    ],
)
def test_a_wrong_shape_is_named(layer, shape, message):
    for model in layer, ap.quantize(layer):
        with pytest.raises(ValueError, match=message):
            model(np.ones(shape, "f"))


def test_tracked_values_can_be_added_into_a_product():
    result = F.linear(*ap.wrap(np.ones((2, 5, 5), "f"), "cpu"))
    bias = ap.wrap(np.ones(5, "f"), "cpu").requires_grad_()
    result += bias
    result.sum().backward()
    assert_same(bias.grad, np.full(5, 5, "f"))


def test_floating_point_errors_are_numpys():
    huge, infinite = (ap.wrap(np.full((5, 5), x, "f"), "cpu") for x in (1e30, np.inf))
    with pytest.warns(RuntimeWarning, match="overflow encountered in matmul"):
        F.linear(huge, huge)
    with np.errstate(over="raise"), pytest.raises(FloatingPointError):
        F.linear(huge, huge)
    for weight in huge, huge.T:  # The idle lanes must not make an invalid value.
        assert np.isposinf(F.linear(infinite, weight)).all()


def test_the_tables_of_large_images_are_not_kept():
    def convolve_several():
        for height in range(500, 510):
            F.conv2d(ap.wrap(np.ones((1, 1, height, 500), "f"), "cpu"), np.ones((1, 1, 2, 2), "f"))

    F.conv2d(ap.wrap(np.ones((1, 1, 9, 9), "f"), "cpu"), np.ones((1, 1, 2, 2), "f"))
    assert peak_bytes(convolve_several) < 12e6  # Each table has 2 MB.


@pytest.mark.parametrize("channels", [4, 200])
def test_quantised_filters_are_dense_and_may_be_written(channels, rng):
    layer = ap.quantize(nn.Conv2D(channels, 200, 3, bias=False).to_device("cpu"))
    x = rng.standard_normal((1, channels, 4, 4), "f")
    assert layer.weight_codes.flags.c_contiguous
    before = np.array(layer(x))
    layer.weight_codes[0] *= -1
    layer(x)
    np.asarray(layer.weight_codes)[1] *= -1
    before[:, :2] *= -1
    assert_same(layer(x).copy(), before.copy())


def test_a_quantised_scale_can_be_trained():
    layer = ap.quantize(nn.Linear(8, 3).to_device("cpu"))
    layer.weight_scale.requires_grad_()
    layer(np.ones((1, 8), "f")).sum().backward()
    np.testing.assert_allclose(layer.weight_scale.grad[:, 0], layer.weight_codes.sum(1), 1e-6)
