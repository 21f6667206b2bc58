"""The standard's extension for linear algebra."""

from typing import TYPE_CHECKING, Any

import numpy as _numpy

from arrayproto.array_api import _adapting
from arrayproto.common.providers import publish as _publish
from arrayproto.core.handle import Duck

_AS_IN_NUMPY = """cholesky cross det diagonal eigh eigvalsh inv matmul matrix_norm matrix_power
    matrix_rank matrix_transpose outer pinv qr slogdet solve svd svdvals tensordot trace vecdot
    vector_norm"""

__all__ = ["eig", "eigvals", *_AS_IN_NUMPY.split()]
globals().update(_adapting.all_adapted(_numpy.linalg, _AS_IN_NUMPY))


def _as_complex(array: Duck) -> Duck:
    return array.astype(_numpy.result_type(array, 1j), copy=False)


@_adapting.adapted
def eig(x: Duck, /) -> object:
    """Return the eigenvalues and eigenvectors of square matrices, as complex numbers."""
    result: Any = _numpy.linalg.eig(x)
    return result._make(map(_as_complex, result))


@_adapting.adapted
def eigvals(x: Duck, /) -> Duck:
    """Return the eigenvalues of square matrices, as complex numbers."""
    return _as_complex(_numpy.linalg.eigvals(x))


_publish(globals())

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...
