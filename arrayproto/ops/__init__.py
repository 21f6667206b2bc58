"""NumPy's functions, implemented for our arrays."""
