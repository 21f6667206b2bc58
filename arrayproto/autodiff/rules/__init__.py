"""Derivatives, written in NumPy. Importing this package fills the table of handlers."""

from . import composites, fourier, linalg, products, reductions, selection, shapes, special, ufuncs
