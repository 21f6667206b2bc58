"""The functions for which NumPy's own Python code runs on our arrays."""

from functools import partial
from operator import attrgetter

import numpy as np

from arrayproto.ops.composed.rebinding import run_rebound
from arrayproto.ops.register import composed, fused

# These gain from kernels in main memory too.
_FUSED = """
    isclose allclose array_equal array_equiv polyval average select tril triu pad
    append block
    nan_to_num nanprod sinc angle fix iscomplex isreal isposinf isneginf real_if_close
    diff ediff1d gradient trapezoid cross linalg.cross linalg.outer
    linalg.norm linalg.vector_norm linalg.matrix_norm
    lib.scimath.sqrt lib.scimath.log lib.scimath.log2 lib.scimath.log10 lib.scimath.logn
    lib.scimath.power
"""

# These use sorting, indexing, products or scans, so they only save a transfer from a device.
_COMPOSED = """
    linspace logspace geomspace meshgrid vander diagflat tile resize kron insert trim_zeros
    ix_ diag_indices_from tril_indices_from triu_indices_from put_along_axis
    unwrap i0 cumulative_sum cumulative_prod nancumsum nancumprod
    tensordot linalg.tensordot linalg.matmul linalg.trace linalg.multi_dot linalg.matrix_power
    linalg.cond linalg.pinv cov corrcoef polyfit polyadd polysub polyder polyint
    median percentile quantile require unique_values unique_counts unique_inverse
    sort_complex union1d intersect1d setdiff1d setxor1d fft.fftshift fft.ifftshift
"""

for _register, _names in ((fused, _FUSED), (composed, _COMPOSED)):
    for _name in _names.split():
        if hasattr(np, _name.partition(".")[0]):  # some are missing from older versions
            _function = attrgetter(_name)(np)
            _register(_function)(partial(run_rebound, _function))
