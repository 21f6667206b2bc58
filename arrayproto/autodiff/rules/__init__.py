"""Derivatives, written in NumPy. Importing this package fills the table of handlers."""

from . import (
    composites,
    fourier,
    interpolation,
    linalg,
    norms,
    polynomials,
    products,
    reductions,
    scatters,
    scipy_linalg,
    selection,
    shapes,
    special,
    ufuncs,
)
