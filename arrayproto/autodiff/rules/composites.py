"""The functions that need no derivative of their own, and those that are refused."""

from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np

from arrayproto.autodiff.dispatch import untracked
from arrayproto.autodiff.primitives import HANDLERS
from arrayproto.autodiff.tracks import holder, lifted
from arrayproto.core.registry import Function
from arrayproto.ops.composed.rebinding import call_rebound

# NumPy writes these in Python, with functions that have derivatives.
WRITTEN_IN_PYTHON = """
    moveaxis rollaxis expand_dims flip fliplr flipud rot90 unstack
    atleast_1d atleast_2d atleast_3d split array_split hsplit vsplit dsplit
    stack vstack hstack dstack column_stack block append insert tile pad meshgrid
    diag diagflat tril triu fill_diagonal put_along_axis select piecewise
    diff ediff1d gradient trapezoid unwrap cumulative_sum cumulative_prod apply_over_axes
    average median percentile quantile cov corrcoef
    nansum nanprod nanmean nanvar nancumsum nancumprod nan_to_num
    angle real_if_close linspace logspace geomspace vander
    polyval polyadd polysub polyder polyint polyfit tensordot kron cross
    linalg.vector_norm linalg.matrix_norm linalg.cond linalg.matrix_power
    linalg.multi_dot linalg.tensordot linalg.tensorinv linalg.tensorsolve linalg.outer linalg.cross
    linalg.trace linalg.diagonal
    fft.hfft fft.ihfft fft.fft2 fft.ifft2 fft.rfft2 fft.irfft2 fft.fftn fft.ifftn fft.rfftn
    fft.irfftn fft.fftshift fft.ifftshift
"""

# The results of these do not change under a small change of their arguments, or are not numbers.
PIECEWISE_CONSTANT = """
    all any allclose isclose array_equal array_equiv count_nonzero isin
    iscomplex iscomplexobj isreal isrealobj isneginf isposinf
    argmax argmin nanargmax nanargmin argsort argpartition lexsort searchsorted digitize
    nonzero flatnonzero argwhere ix_ diag_indices_from tril_indices_from triu_indices_from
    round around fix empty_like zeros_like ones_like linalg.matrix_rank
    shape ndim size result_type can_cast common_type min_scalar_type einsum_path
    shares_memory may_share_memory array2string array_repr array_str
    save savetxt savez savez_compressed
"""

# By the reason, the functions that raise an error for an array whose gradient is wanted.
WITHOUT_DERIVATIVE = {
    "They work on integers, text, dates or files": """busday_count busday_offset datetime_as_string
        is_busday packbits unpackbits ravel_multi_index unravel_index frombuffer fromfile fromiter
        fromstring genfromtxt loadtxt""",
    "Their results jump, or change in number": """histogram_bin_edges unique unique_all
        unique_counts unique_inverse unique_values intersect1d union1d setdiff1d setxor1d
        sort_complex""",
    "They hand ndarrays to other code": "apply_along_axis fromfunction require",
    "They may turn complex": """linalg.eig linalg.eigvals poly roots lib.scimath.sqrt
        lib.scimath.log lib.scimath.log2 lib.scimath.log10 lib.scimath.logn lib.scimath.power
        lib.scimath.arccos lib.scimath.arcsin lib.scimath.arctanh""",
    "No rule is written; use convolve, or numpy.polynomial": "polymul polydiv",
}


def through_source(function: Function, /, *args: object, **options: object) -> Any:
    """Differentiate through NumPy's Python source for a function."""
    prototype = lifted(holder((args, options))._adopted(np.empty(0)))
    return call_rebound(function, prototype, args, options)


for _handler, _names in ((through_source, WRITTEN_IN_PYTHON), (untracked, PIECEWISE_CONSTANT)):
    for _name in _names.split():
        if hasattr(np, _name.partition(".")[0]):  # some are missing from older versions
            HANDLERS[attrgetter(_name)(np)] = partial(_handler, attrgetter(_name)(np))
