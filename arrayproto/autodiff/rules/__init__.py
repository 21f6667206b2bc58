"""Derivatives, written in NumPy. Importing this package fills the table of handlers."""

from arrayproto.autodiff.rules import (
    composites,
    fourier,
    linalg,
    products,
    reductions,
    selection,
    shapes,
    special,
    ufuncs,
)

__all__ = [
    "composites",
    "fourier",
    "linalg",
    "products",
    "reductions",
    "selection",
    "shapes",
    "special",
    "ufuncs",
]
