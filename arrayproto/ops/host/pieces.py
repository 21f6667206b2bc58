"""Run NumPy on the pieces of an array, on several threads. It releases the GIL as it works."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import Any, TypeVar

from numpy.typing import NDArray

from arrayproto.common import limits
from arrayproto.common.settings import setting
from arrayproto.core.handle import Handle, backend_of, view_of
from arrayproto.jit.ir import layout
from arrayproto.jit.ir.ops import DTYPES, DType
from arrayproto.ops.arguments import decline_if

_T = TypeVar("_T")


def large_geometry(array: Any) -> NDArray[Any]:
    """Return the view of one of our arrays, or decline unless it is large and holds numbers."""
    decline_if(not isinstance(array, Handle) or backend_of(array).is_remote)
    data = view_of(array)
    decline_if(data.size < max(limits.LAUNCH_SIZE, 2) or data.dtype not in DTYPES)
    return data


def thread_count(prototype: Handle) -> int:
    """Return how many threads may work on an array."""
    # Python starts no executor once the main thread has ended.
    can_start = threading.main_thread().is_alive()
    return int(backend_of(prototype).kernel_threads or setting("threads")) if can_start else 1


def for_each(work: Callable[[_T], object], pieces: Sequence[_T], threads: int) -> None:
    """Call a function with each piece, under the caller's ``np.errstate``."""
    if min(threads, len(pieces)) < 2:
        for piece in pieces:
            work(piece)
        return
    context, pool = copy_context(), ThreadPoolExecutor(threads, "arrayproto")
    try:
        list(pool.map(lambda piece: context.copy().run(work, piece), pieces))
    finally:
        pool.shutdown(cancel_futures=True)


def allocated(prototype: Handle, shape: layout.Shape, order: Sequence[int], dtype: DType) -> Any:
    """Return a new array whose axes lie in some order, and the ndarray through which to fill it."""
    array = prototype._allocated(shape, layout.dense_strides(shape, order), dtype)
    return array, view_of(array)
