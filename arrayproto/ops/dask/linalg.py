"""Matrix products, and the factorisations of tall matrices."""

from functools import partial
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from arrayproto.common import limits
from arrayproto.core.handle import Duck, Handle
from arrayproto.jit.ir.ops import DType
from arrayproto.ops.arguments import decline_if, on_device
from arrayproto.ops.composed.dry_runs import dry_run
from arrayproto.ops.composed.products import dot, matmul
from arrayproto.ops.dask.blocks import assembled, blocks_of, cluster_of, edges_of, native, task
from arrayproto.runtime.dask import partition, tasks


def _matrices(a: Duck, b: Duck, dtype: DType) -> Any:
    """Multiply two matrices, or stacks of them with the same leading axes."""
    (*stack, rows, a_inner), (*_, b_inner, columns) = edges_of(a), edges_of(b)
    if b.nbytes <= limits.LARGEST_CHUNK_BYTES and b.nbytes <= a.nbytes:
        inner, columns = a_inner, (0, b.shape[-1])  # every task can have all of it
    else:
        inner = max(a_inner, b_inner, key=len)
    left, right = blocks_of(a, (*stack, rows, inner)), blocks_of(b, (*stack, inner, columns))
    # NumPy adds float16 products in float32, so parts must not be rounded before their sum.
    wide = np.dtype(np.float32) if dtype == np.half else dtype
    multiply, edges, chunks = partial(np.matmul, dtype=wide), (*stack, rows, columns), {}
    for *at, i, j in product(*(range(len(along) - 1) for along in edges)):
        pairs = ((left[*at, i, k], right[*at, k, j]) for k in range(len(inner) - 1))
        terms = [task("matmul", multiply, *pair) for pair in pairs]
        terms[0].job.may_inline = len(terms) == 1
        chunks[*at, i, j] = tasks.combined(np.add, terms)
    return assembled(a, edges, wide, chunks).astype(dtype, copy=False)


native(np.matmul)(partial(matmul, _matrices))
native(np.dot, np.ndarray.dot)(partial(dot, _matrices))


def _triangle(dtype: DType, block: NDArray[Any]) -> object:
    return np.linalg.qr(block.astype(dtype), "r")


def _share_of_q(dtype: DType, mixer: NDArray[Any], block: NDArray[Any]) -> object:
    return (np.linalg.qr(block.astype(mixer.dtype)).Q @ mixer).astype(dtype)


def _householder_signs(top: NDArray[Any]) -> NDArray[Any]:
    """Return the signs that LAPACK would give the columns of a Q, from its top square.

    This is the elimination of Ballard and others, "Reconstructing Householder vectors from
    tall-skinny QR".
    """
    top, signs = top.copy(), np.empty(len(top))
    for k in range(len(top)):
        signs[k] = -np.copysign(1, top[k, k].real)
        top[k + 1 :, k + 1 :] -= np.outer(top[k + 1 :, k], top[k, k + 1 :]) / (top[k, k] - signs[k])
    return signs


class _TallQR:
    """The R of a tall matrix, found from the R of each block of rows, and a method for its Q."""

    def __init__(self, a: Duck) -> None:
        decline_if(a.ndim != 2 or len(a) < 2 * a.shape[1])
        self.a, width, wide = a, a.shape[1], np.promote_types(a.dtype, float)
        count = len(edges_of(a, [1])[0]) - 1
        decline_if(count * width**2 * wide.itemsize > cluster_of(a).gather_limit)
        self.edges = partition.even_edges(len(a), min(count, len(a) // width)), (0, width)
        self.blocks = blocks_of(a, self.edges)
        triangles = [task("qr", partial(_triangle, wide), block) for block in self.blocks.values()]
        top = task("qr", partial(_top_of_q, wide), self.blocks[0, 0])
        *stacked, first = cluster_of(a).engine.gather([*triangles, top])
        mixers, r = np.linalg.qr(np.vstack(stacked))
        signs = _householder_signs(first @ mixers[:width])
        self.r, self._mixers = np.triu(signs[:, None] * r), np.split(mixers * signs, len(stacked))

    def q_times(self, factor: NDArray[Any], dtype: DType) -> object:
        """Return Q times a square matrix."""
        pairs = zip(self.blocks.items(), self._mixers, strict=True)
        chunks = {
            cell: task("qr", partial(_share_of_q, dtype, mixer @ factor), block)
            for (cell, block), mixer in pairs
        }
        return assembled(self.a, self.edges, dtype, chunks)


def _top_of_q(dtype: DType, block: NDArray[Any]) -> object:
    return np.linalg.qr(block.astype(dtype)).Q[: block.shape[1]].copy()


@native(np.linalg.qr)
def _qr(prototype: Handle, /, a: Duck, mode: str = "reduced") -> object:
    decline_if(mode not in ("reduced", "r"))
    model = dry_run(np.linalg.qr, (on_device(prototype, a),), {})
    factors, dtype = _TallQR(a), model.R.dtype
    r = prototype._adopted(factors.r.astype(dtype))
    return r if mode == "r" else model._make([factors.q_times(np.eye(len(factors.r)), dtype), r])


@native(np.linalg.svd)
def _svd(
    prototype: Handle,
    /,
    a: Duck,
    full_matrices: bool = True,
    compute_uv: bool = True,
    hermitian: bool = False,
) -> object:
    decline_if(hermitian or (full_matrices and compute_uv))
    model = dry_run(np.linalg.svd, (on_device(prototype, a),), {})
    factors = _TallQR(a)
    u, s, vh = np.linalg.svd(factors.r)
    values = prototype._adopted(s.astype(model.S.dtype))
    if not compute_uv:
        return values
    dtype = model.U.dtype
    return model._make([factors.q_times(u, dtype), values, prototype._adopted(vh.astype(dtype))])
