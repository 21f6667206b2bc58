"""A program for each family of CUDA kernel, with the tiling that it is there to exercise."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def stencil(u):
    u[1:-1, 1:-1] = u[:-2, 1:-1] + u[2:, 1:-1] - u[1:-1, :-2] - u[1:-1, 2:]
    return u


def shift(u):
    u[1:40] += u[:39]
    return u


def update(u):
    u *= 3
    return u


def shares(x):
    e = np.exp2(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def pairs(x):
    d = x - x[:, None]
    return (d * d).sum(axis=1), (d * d * d).sum(axis=1)


def nearest(x):
    return ((x[:, None] - x[:20]) ** 2).sum(axis=-1).argmin(axis=1)


# By name: the program, the shape and dtype of its input, and fields of one kernel's tiling.
FAMILIES = {
    "packed": (lambda x: x * x + 1, (70_000,), "f", {"width": 4, "is_ragged": False}),
    "ragged": (lambda x: x * x + 1, (70_001,), "b", {"width": 16, "is_ragged": True}),
    "half": (lambda x: np.where(x > 2, x / 3, -x), (70_003,), "e", {"width": 8}),
    "complex": (lambda x: x * (1 + 2j) + x.conj(), (70_001,), "F", {"width": 2}),
    "partly packed": (lambda x: x[1:] - x[:-1], (70_000,), "d", {"width": 2}),
    "strided": (lambda x: x[::-3] + 1, (70_000,), "h", {"width": 1}),
    "broadcast": (lambda x: x - x[0] * x[:, :1], (301, 256), "f", {"across": 0, "width": 4}),
    "narrow": (lambda x: x - x[0], (20_000, 3), "i", {"across": None}),
    "transposed": (lambda x: x.T.copy(), (130, 7, 75), "f", {"across": 0, "depth": 8}),
    "rolled": (lambda x: np.roll(x, (1, -3), (0, 1)) + x, (300, 256), "d", {"across": 0}),
    "six axes": (lambda x: x[::2, :, 1:, :, ::-1] + x[0, 0, 0, 0, 0], (6,) * 6, "q", {}),
    "stencil": (stencil, (301, 261), "d", {"across": 0, "width": 1}),
    "overlap": (shift, (300, 260), "f", {}),
    "in place": (update, (70_001,), "I", {"is_ragged": True}),
    "whole": (lambda x: x.sum(keepdims=True), (700_001,), "f", {"is_split": True}),
    "few long rows": (lambda x: x.max(axis=1), (3, 200_000), "h", {"is_split": True}),
    "rows": (lambda x: (x.sum(1), x.min(1)), (50, 9000), "d", {"is_resident": False}),
    "short rows": (lambda x: x.sum(axis=1), (30_000, 3), "D", {"team": 1}),
    "rows in a warp": (shares, (2001, 64), "f", {"team": 4, "is_resident": True}),
    "rows in a block": (shares, (21, 4000), "f", {"team": 256, "is_resident": True}),
    "rows read twice": (shares, (3, 30_001), "d", {"team": 1024, "is_resident": False}),
    "columns": (lambda x: x.sum(axis=0), (3000, 100), "f", {"is_split": True, "width": 4}),
    "few columns": (lambda x: x.any(axis=0), (30_000, 3), "B", {"team": 64}),
    "short columns": (lambda x: x - x.max(axis=0), (5, 20_000), "i", {"team": 1}),
    "split axes": (lambda x: x.sum(axis=(0, 2)), (40, 50, 36), "q", {}),
    "windows": (lambda x: sliding_window_view(x, 9).max(axis=1), (70_000,), "f", {}),
    "in order": (lambda x: (x % 2 * 2 - 1).prod(axis=1), (300, 301), "d", {"team": 1}),
    "pairs": (pairs, (700,), "d", {}),
    "nearest": (nearest, (3001, 16), "f", {}),
}


def input_for(shape, dtype):
    """Return small whole numbers, on which every order of summing gives the same result."""
    return np.random.default_rng(0).integers(0, 5, shape).astype(dtype)
