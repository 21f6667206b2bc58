"""What is needed to run NumPy on the pieces of an array. It releases the GIL as it works."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from arrayproto.common import limits
from arrayproto.common.settings import setting
from arrayproto.core.handle import Handle, backend_of, view_of
from arrayproto.jit.ir import layout
from arrayproto.jit.ir.ops import DTYPES, DType
from arrayproto.ops.arguments import decline_if, declining


def large_geometry(array: Any) -> NDArray[Any]:
    """Return the view of one of our arrays, or decline unless it is large and holds numbers."""
    decline_if(not isinstance(array, Handle) or backend_of(array).is_remote)
    data = view_of(array)
    decline_if(data.size < max(limits.LAUNCH_SIZE, 2) or data.dtype not in DTYPES)
    return data


def thread_count(prototype: Handle) -> int:
    """Return how many threads may work on an array."""
    return int(backend_of(prototype).kernel_threads or setting("threads"))


def allocated(prototype: Handle, shape: layout.Shape, order: Sequence[int], dtype: DType) -> Any:
    """Return a new array whose axes lie in some order, and the ndarray through which to fill it."""
    array = prototype._allocated(shape, layout.dense_strides(shape, order), dtype)
    return array, view_of(array)


@contextmanager
def quiet_or_declining() -> Iterator[None]:
    """Decline at any error or warning. NumPy then reports it, once and from the user's line."""
    wanted: Any = {name: "raise" for name, action in np.geterr().items() if action != "ignore"}
    with declining(Exception), np.errstate(**wanted):
        yield
