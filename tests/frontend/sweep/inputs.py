"""The arrays that the calls name. The large ones are large enough to be recorded."""

from functools import cache
from importlib import import_module

np = import_module("numpy")  # It stays NumPy's own under `arrayproto run`.

SIDES = {"small": 24, "large": 512}


@cache
def inputs(size):
    side, rng = SIDES[size], np.random.default_rng(0)
    im, rows = rng.random((side, side)), side * side // 8
    mask = (im + np.roll(im, 1, 0) + np.roll(im, 1, 1)) > 1.6
    X, noise = rng.standard_normal((rows, 8)), rng.random((side, side))
    A = noise + noise.T + side * np.eye(side)
    return {
        "im": im,
        "mask": mask,
        "grey": (im * 255).astype("u1"),
        "rgb": rng.random((side, side, 3)),
        "labels": (np.add.outer(np.arange(side), np.arange(side)) // 3 % 4).astype("i4"),
        "kernel": np.array([[1.0, 2, 0.5], [2, 4, 1], [0, 1, 3]]),
        "out": np.zeros((side, side)),
        "flags": np.zeros((side, side), bool),
        "counts": np.zeros((side, side), "i4"),
        "v": rng.random(side * side),
        "w": rng.random(side * side),
        "t": np.linspace(0, 1, side * side),
        "order": rng.permutation(side * side),
        "X": X,
        "y": X @ rng.standard_normal(8) + rng.standard_normal(rows),
        "classes": np.arange(rows) % 3,
        "A": A,
        "S": A[:12, :12].copy(),
        "b": rng.random(side),
    }
