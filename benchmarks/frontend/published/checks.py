"""Compare results with NumPy's: strictly for arrayproto, and more loosely for a peer."""

import numpy as np

TOLERANCES = {16: 1e-2, 32: 1e-4, 64: 1e-8}  # of the relative error's norm, by bits
# At preset M, one ulp in these programs' inputs moves NumPy's own results by 1.7e-8 and 6e-2.
ILL_CONDITIONED = {"durbin": 1e-5, "nbody": 0.5}
PEER_TOLERANCE = 1e-5  # NPBench's own


class WrongResultError(Exception):
    """A result differs from NumPy's."""


def norm(array):
    """Avoid BLAS, whose threads would go on spinning through the next timed call."""
    return np.sqrt(np.square(np.abs(array)).sum())


def difference(expected, actual, least_tolerance):
    """Return how the values of two arrays differ, or None if they agree."""
    if actual.shape != expected.shape:
        return f"shape {actual.shape}, not {expected.shape}"
    if np.array_equal(expected, actual):
        return None
    if expected.dtype.kind not in "fc":
        return f"{np.count_nonzero(expected != actual)} elements differ"
    finite = np.isfinite(expected)
    if not np.array_equal(expected[~finite], actual[~finite], equal_nan=True):
        return "NaN or infinity in different places"
    want, got = (a[finite].astype(np.result_type(a, np.float64)) for a in (expected, actual))
    scale = np.abs(want).max(initial=0) or 1  # keeps the norms from overflowing
    error = norm((got - want) / scale) / (norm(want / scale) or 1)
    tolerance = max(TOLERANCES[min(np.finfo(expected.dtype).bits, 64)], least_tolerance)
    return None if error <= tolerance else f"relative error {error:.1e}"


def check_ours(expected, actual, least_tolerance):
    for want, got in zip(expected, actual, strict=True):
        if got.dtype != want.dtype:
            raise WrongResultError(f"{got.dtype}, not {want.dtype}")
        if complaint := difference(want, got, least_tolerance):
            raise WrongResultError(complaint)


def check_peer(expected, actual, least_tolerance):
    """Find each expected array among a peer's, which may have another order and other dtypes."""
    tolerance = max(least_tolerance, PEER_TOLERANCE)
    for want in expected:
        alike = [got for got in actual if got.shape == want.shape]
        if all(difference(want, got, tolerance) for got in alike):
            complaints = sorted({difference(want, got, tolerance) for got in alike})
            raise WrongResultError(", ".join(complaints) or f"no result has shape {want.shape}")
