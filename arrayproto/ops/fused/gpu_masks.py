"""A mask on a GPU. It is counted once, and selecting or assigning by it is then a gather."""

from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from arrayproto.common import limits
from arrayproto.common.errors import DeclinedError, UnsupportedError
from arrayproto.common.hooks import Cause
from arrayproto.core import evaluation
from arrayproto.core.handle import Handle, backend_of, storage_of, view_of
from arrayproto.core.recording import Recording
from arrayproto.core.storage import Storage
from arrayproto.jit.ir import layout, nodes
from arrayproto.jit.ir.nodes import Node
from arrayproto.jit.ir.ops import GATHER, INT32, INT64, SELECT, VIEW
from arrayproto.ops.arguments import as_duck, as_handle, decline_if, declining
from arrayproto.runtime import views
from arrayproto.runtime.base import Backend, Place


def _load(place: Place, shape: layout.Shape) -> Node:
    return nodes.view(nodes.source(place[0]), shape, layout.dense_strides(shape), place[1], INT32)


def in_c_order(node: Node) -> Node:
    """Return a node whose memory will have its elements in C's order, with no gaps."""
    strides = layout.dense_strides(node.shape)
    has_order = node.strides == strides and (node.is_data or node.op is not VIEW)
    return node if has_order else nodes.copy(node, node.shape, strides, node.dtype)


class CountedMask:
    """What is known of the values that a mask has now. It does not keep the mask alive."""

    def __init__(self, backend: Any, place: Place, size: int, write_count: int) -> None:
        with declining(UnsupportedError):
            self._census = backend.census(place, size)
        self.count: int = self._census.count
        self.state = write_count, place[1], size
        self._positions: Place | None = None

    def decline_if_written(self, mask: Handle) -> None:
        """Decline if a signal handler or another thread has written the mask since its count."""
        storage = storage_of(mask)
        decline_if(storage is None or storage.write_count != self.state[0])

    def gather(self, backend: Backend, selection: Node) -> None:
        """Turn a pending selection into a gather, because something reads its values."""
        # Code that overwrites the mask meanwhile first evaluates the node, or gives it a copy.
        while (args := selection.args) and selection.op is SELECT:
            values, place = in_c_order(args[0]), args[1].place
            positions = self._positions or self._census.positions(place)
            offsets = nodes.cast(_load(positions, (self.count,)), INT64)
            if args[1].place == place and selection.args is args:
                selection.args, selection.op, selection.param = (values, offsets), GATHER, 0
                self._positions = positions
        evaluation.SELECTIONS.discard(selection)

    def spread(self, recording: Recording, values: Node, mask: Node) -> Node:
        """Return a node like the mask, whose true elements are some values in their order."""
        ranks = nodes.cast(_load(self._census.ranks(mask.place), mask.shape), INT64)
        ranks = recording.apply(np.minimum, ranks, nodes.scalar(self.count - 1, INT64))
        return nodes.gather(in_c_order(values), ranks, ranks.strides)


_COUNTED: WeakKeyDictionary[Storage, CountedMask] = WeakKeyDictionary()


def counted(mask: Handle) -> tuple[Handle, CountedMask]:
    """Return a mask that is in memory in C's order, and its count. Decline if no kernel can."""
    backend, data, storage = backend_of(mask), view_of(mask), storage_of(mask)
    decline_if(not backend.is_gpu or GATHER not in backend.optional_ops)
    decline_if(not 0 < data.size < limits.WIDE_INDEX_SIZE // 2)
    if storage is None:
        raise DeclinedError
    if not data.flags.c_contiguous or storage.is_shared:
        return counted(as_handle(as_duck(mask).copy()))
    write_count, known = storage.write_count, _COUNTED.get(storage)
    place = storage.materialise(Cause.MASKED), views.offset(data)
    if known is None or known.state != (write_count, place[1], data.size):
        known = _COUNTED[storage] = CountedMask(backend, place, data.size, write_count)
    return mask, known
