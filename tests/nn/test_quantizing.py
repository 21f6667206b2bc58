"""Arrays and models that hold integers."""

import numpy as np
import pytest
from support import N, kernel_count
from training.runs import IMAGES, held_out, perceptron

import arrayproto as ap
from arrayproto import nn


def test_int8_takes_a_quarter_and_loses_under_a_point(tmp_path):
    model = perceptron(12).model
    small = ap.quantize(model)
    assert small[1].weight_codes.nbytes * 4 == model[1].weight.nbytes
    assert held_out(small) > held_out(model) - 0.01 > 0.9
    aware = perceptron(2, model=ap.quantize(model, aware=True)).model.eval()
    assert not np.array_equal(aware[1].weight.detach(), model[1].weight.detach())
    ap.save(ap.quantize(aware), tmp_path / "int8")
    ap.load(tmp_path / "int8", small)
    with ap.no_grad():
        x = IMAGES
        for got, want in zip(small, aware, strict=True):
            # Each gets the same input, since one last bit can change how the next layer rounds.
            np.testing.assert_allclose(got(x), x := want(x), 0, 1e-4)


@pytest.mark.parametrize(("dtype", "axis"), [("int8", None), ("int8", 0), (np.int16, -1)])
def test_a_quantised_array_converts_inside_the_kernel(dtype, axis, rng):
    plain = rng.standard_normal((600, N // 600)).astype("f")
    q = ap.quantize(ap.wrap(plain, "cpu"), dtype, axis)
    assert kernel_count(np.exp(q * 2).sum(axis=1)) == 1
    assert kernel_count(q @ ap.wrap(plain[0], "cpu")) == 1
    assert (abs(q - plain) <= q.scale * 0.51).all()
    assert (q.dtype, q.storage_dtype, q[3].shape) == ("f", dtype, (500,))
    with pytest.raises(ValueError, match="read-only"):
        q += 1


def test_attention_is_quantised_and_weights_still_read_as_floats(rng):
    layer, x = nn.MultiHeadAttention(16, 2), rng.standard_normal((5, 3, 16), "f")
    small = ap.quantize(layer)
    assert [array.dtype for array in small.state_dict().values()].count(np.int8) == 2
    with ap.no_grad():
        np.testing.assert_allclose(small(x, x, x)[0], layer(x, x, x)[0], atol=0.02)
    np.testing.assert_allclose(small.in_proj_weight, layer.in_proj_weight.detach(), atol=0.002)
    with pytest.raises(ValueError, match="read-only"):
        small.out_proj.weight[0] = 0


def test_a_quantised_array_is_saved_as_integers(tmp_path):
    ap.save(q := ap.quantize([[0.5, -1.27]], axis=0), tmp_path / "file")
    loaded = ap.load(tmp_path / "file")
    assert (loaded.codes.tolist(), loaded.tolist()) == ([[50, -127]], q.tolist())
