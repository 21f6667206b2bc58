"""The Array API standard, version 2025.12, over wrapped arrays.

Where NumPy's functions give a scalar, these give an array with no axes.

>>> import arrayproto.array_api as xp
>>> xp.sum(xp.arange(4))
AutoDevice(6)
"""

from math import e, inf, nan, pi
from typing import TYPE_CHECKING, Any

import numpy as _numpy
from numpy import broadcast_shapes, can_cast, isdtype, newaxis, result_type

from arrayproto.array_api import _adapting, _creation, _differing, _inspection, fft, linalg
from arrayproto.array_api._creation import arange, asarray, astype, eye, from_dlpack
from arrayproto.array_api._differing import (
    argsort,
    ceil,
    clip,
    finfo,
    floor,
    iinfo,
    reshape,
    sort,
    std,
    trunc,
    unique_values,
    var,
)
from arrayproto.array_api._inspection import __array_namespace_info__
from arrayproto.common.providers import publish as _publish

__array_api_version__ = "2025.12"
_VERSIONS = "2021.12", "2022.12", "2023.12", "2024.12", "2025.12"

_AS_IN_NUMPY = """
    abs acos acosh add asin asinh atan atan2 atanh bitwise_and bitwise_invert bitwise_left_shift
    bitwise_or bitwise_right_shift bitwise_xor conj copysign cos cosh divide equal exp expm1
    floor_divide greater greater_equal hypot imag isfinite isinf isnan less less_equal log log10
    log1p log2 logaddexp logical_and logical_not logical_or logical_xor maximum minimum multiply
    negative nextafter not_equal positive pow real reciprocal remainder round sign signbit sin sinh
    sqrt square subtract tan tanh
    meshgrid tril triu broadcast_arrays broadcast_to concat expand_dims flip moveaxis permute_dims
    repeat roll squeeze stack tile unstack take take_along_axis
    matmul matrix_transpose tensordot vecdot
    argmax argmin count_nonzero nonzero searchsorted where isin
    unique_all unique_counts unique_inverse
    all any cumulative_prod cumulative_sum diff max mean min prod sum
"""

_ADAPTED = _differing.NOT_IN_NUMPY_2_0 | _adapting.all_adapted(_numpy, _AS_IN_NUMPY)
_FROM_TABLES = _ADAPTED | _creation.MAKERS | _inspection.DTYPES

__all__ = ["__array_api_version__", "__array_namespace_info__", "fft", "linalg"]
__all__ += ["e", "inf", "nan", "newaxis", "pi"]
__all__ += ["broadcast_shapes", "can_cast", "finfo", "iinfo", "isdtype", "result_type"]
__all__ += ["arange", "asarray", "astype", "eye", "from_dlpack", "reshape"]
__all__ += ["argsort", "ceil", "clip", "floor", "sort", "std", "trunc", "unique_values", "var"]
__all__ += _FROM_TABLES
globals().update(_FROM_TABLES)

_publish(globals())

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...
