"""Write a .npy file, in such a way that no page of it is written by two hosts.

A network file system sends back whole pages, so one host could otherwise undo another's write.
"""

import io
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy_format
from numpy.typing import NDArray

from arrayproto.core.handle import Handle, view_of
from arrayproto.jit.ir.layout import Shape
from arrayproto.ops.dask.blocks import edges_of, has_chunks
from arrayproto.ops.dask.files.drafts import draft_of
from arrayproto.ops.dask.files.stamps import this_host
from arrayproto.ops.dask.files.writing import write_blocks
from arrayproto.runtime.dask.grid import Box, Edges, slices_of

PAGE_BYTES = 2**16  # the largest page that common systems have


def _are_runs(edges: tuple[Edges, ...]) -> bool:
    """Tell whether each block of an array in C order is one run of bytes."""
    last_cut = max((axis for axis, along in enumerate(edges) if len(along) > 2), default=0)
    return all(len(along) - 1 == along[-1] for along in edges[:last_cut])


class _NpyWriter(NamedTuple):
    """Other hosts write only the pages that lie wholly within a block that is one run of bytes."""

    path: Path
    offset: int
    shape: Shape  # in the order of the file
    is_fortran: bool
    has_runs: bool
    client_host: tuple[str, ...]

    def is_in_reach(self) -> bool:
        return (self.has_runs or this_host() == self.client_host) and os.access(self.path, os.W_OK)

    def write(self, box: Box, block: NDArray[Any]) -> dict[int, bytes]:
        if self.is_fortran:
            box, block = box[::-1], block.T
        if not self.has_runs:
            mapped = np.memmap(self.path, block.dtype, "r+", self.offset, self.shape)
            mapped[slices_of(box)] = block
            mapped.flush()
            return {}
        first = sum(at * math.prod(self.shape[axis + 1 :]) for axis, (at, _) in enumerate(box))
        start = self.offset + first * block.itemsize
        data = np.ascontiguousarray(block).reshape(-1).view(np.uint8).data
        if this_host() == self.client_host:
            self.finish({start: data})
            return {}
        low = min(-start % PAGE_BYTES, len(data))
        high = len(data) - (len(data) - low) % PAGE_BYTES
        self.finish({start + low: data[low:high]}, syncs=True)
        ends = (start, data[:low]), (start + high, data[high:])
        return {offset: bytes(part) for offset, part in ends if len(part)}

    def finish(self, rest: Mapping[int, bytes | memoryview], syncs: bool = False) -> None:
        with self.path.open("r+b") as file:
            for offset, data in rest.items():
                file.seek(offset)
                file.write(data)
            if syncs:
                file.flush()
                os.fsync(file.fileno())


def to_npy(array: Handle, path: Path) -> None:
    """Write a .npy file, from the tasks that have each block."""
    with draft_of(path) as draft:
        if not has_chunks(array):
            with draft.open("wb") as file:
                np.save(file, np.asarray(array), allow_pickle=False)
            return
        data, edges, header = view_of(array), edges_of(array), io.BytesIO()
        fields = npy_format.header_data_from_array_1_0(data)
        npy_format.write_array_header_1_0(header, fields)
        offset, is_fortran = header.tell(), bool(fields["fortran_order"])
        with draft.open("xb") as file:
            file.truncate(offset + data.nbytes)
            if hasattr(os, "posix_fallocate"):  # A full disk would crash a writer that maps it.
                os.posix_fallocate(file.fileno(), 0, offset + data.nbytes)
        step = -1 if is_fortran else 1
        shape, has_runs = data.shape[::step], _are_runs(edges[::step])
        writer = _NpyWriter(draft, offset, shape, is_fortran, has_runs, this_host())
        write_blocks(array, edges, writer)
        # The header comes last, so that not even a killed process leaves a file that opens.
        writer.finish({0: header.getvalue()}, syncs=True)
