"""What the tests of layers on the CPU and on devices share."""

import numpy as np

import arrayproto as ap
from arrayproto import nn


def random_convolution(rng):
    groups, (size, stride, gap) = int(rng.integers(1, 3)), rng.integers(1, 5, (3, 2)).tolist()
    channels = (groups * rng.integers(1, 7, 2)).tolist()
    extents = ((np.array(size) - 1) * gap + rng.integers(1, 8, 2)).tolist()
    options = size, stride, rng.integers(0, 4, 2).tolist(), gap, groups
    return nn.Conv2D(*channels, *options).to_device("cpu"), (2, channels[0], *extents)


def check_integers_against_floats(layer, *inputs, device="cpu"):
    """Compare a quantised layer with one that rounds alike, but multiplies floats."""
    found = []
    for aware in False, True:
        arrays = [ap.wrap(x, device).requires_grad_() for x in inputs]
        result = ap.quantize(layer, aware=aware).to_device(device)(*arrays)
        result = result[0] if type(result) is tuple else result
        (result * result).sum().backward()
        found.append((result.detach(), arrays[0].grad))
    for got, want in zip(*found, strict=True):
        assert got.dtype == want.dtype
        np.testing.assert_allclose(got, want, 1e-5, 1e-5)
