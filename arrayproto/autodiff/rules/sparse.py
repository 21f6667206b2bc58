"""Products of SciPy's sparse matrices and arrays with tracked arrays.

They run in SciPy, on the host. SciPy leaves a product to the other operand's reflected operator if
that operand converts to a 0-d array of objects, so nothing in SciPy has to be changed.
"""

import sys
from types import FrameType
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from arrayproto.autodiff.primitives import primitive
from arrayproto.autodiff.tracks import as_array, has_variable
from arrayproto.common.errors import GradientError
from arrayproto.core.handle import Duck

# By the id of a user's matrix, the copy of it that the tape holds.
_copies: WeakValueDictionary[int, Any] = WeakValueDictionary()


def is_sparse(value: object) -> bool:
    """Tell whether a value is one of SciPy's sparse matrices or arrays, without importing SciPy."""
    test = getattr(sys.modules.get("scipy.sparse"), "issparse", None)
    return test is not None and test(value)


def stand_in(array: Duck, caller: FrameType) -> NDArray[Any] | None:
    """Return what a tracked array converts to for a sparse product, or None for another caller."""
    if not str(caller.f_globals.get("__name__")).startswith("scipy.sparse._"):
        return None
    name = caller.f_code.co_name
    if name == "_matmul_dispatch":
        return np.empty((), object)
    # The COO format's `dot` refuses an array of objects. It reads no values, and goes on to `@`.
    is_product = name == "dot" and array.ndim in (1, 2) and caller.f_locals["self"].ndim < 3
    return np.broadcast_to(np.zeros((), array.dtype), array.shape) if is_product else None


def _is_same(matrix: Any, copy: Any) -> bool:
    if (matrix.format, matrix.shape, matrix.dtype) != (copy.format, copy.shape, copy.dtype):
        return False
    parts = "indptr", "indices", "data"
    return all(np.array_equal(getattr(matrix, name), getattr(copy, name)) for name in parts)


def _snapshot(matrix: Any) -> Any:
    """Return a copy that later writes cannot reach. The products of a loop share one."""
    compressed = matrix if matrix.format in ("csr", "csc") else matrix.tocsr()
    copy = _copies.get(id(matrix))
    if copy is None or not _is_same(compressed, copy):
        copy = _copies[id(matrix)] = compressed.copy()
    return copy


@primitive(x=lambda g, matrix: _sparse_product(matrix.T.conj(copy=False), g))
def _sparse_product(matrix: Any, x: Duck) -> Any:
    return as_array(np.asarray(matrix @ np.asarray(x)), [x])


def operate(ufunc: np.ufunc, left: Any, right: Any) -> Any:
    """Return the result of an operator between a sparse operand and a tracked one."""
    is_left = is_sparse(left)
    matrix, x = (left, right) if is_left else (right, left)
    is_matrix = isinstance(matrix, sys.modules["scipy.sparse"].spmatrix)
    is_product = ufunc is np.matmul or (ufunc is np.multiply and is_matrix)
    if not (is_product and x.ndim in (1, 2) and matrix.ndim < 3):
        raise GradientError(
            f"{ufunc.__name__} of a sparse operand of shape {matrix.shape} and a tracked one of "
            f"shape {x.shape} has no derivative; only the matrix product of operands with one or "
            "two axes has one, so use that, or make the sparse operand dense with .toarray()"
        )
    if left.shape[-1] != right.shape[0]:
        raise ValueError(f"matmul: dimension mismatch between {left.shape} and {right.shape}")
    if matrix.ndim == 1:
        return _sparse_product(_snapshot(matrix.reshape(1, -1)), x if is_left else x.T)[0]
    matrix = _snapshot(matrix) if has_variable(x) else matrix
    return _sparse_product(matrix, x) if is_left else _sparse_product(matrix.T, x.T).T
