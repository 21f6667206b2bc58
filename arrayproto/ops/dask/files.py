"""Arrays that need not fit in memory: .npy files, memory maps, Zarr arrays and dask arrays."""

import mmap
import operator
import os
import shutil
import sys
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from numpy.lib.format import open_memmap
from numpy.typing import ArrayLike, NDArray

from arrayproto.common.errors import ArrayProtoError
from arrayproto.core.handle import Handle, refuse_masked, view_of
from arrayproto.jit.ir import layout
from arrayproto.jit.ir.layout import Shape, Strides
from arrayproto.jit.ir.ops import DTYPES, DType
from arrayproto.ops.dask.blocks import assembled, blocks_of, cluster_of, edges_of, has_chunks, task
from arrayproto.runtime import views
from arrayproto.runtime.dask import partition
from arrayproto.runtime.dask.engines import TaskGraph, required
from arrayproto.runtime.dask.grid import Box, Edges, boxes, lengths_of, shape_of, slices_of
from arrayproto.runtime.dask.jobs import computed

if TYPE_CHECKING:
    import dask.array
    import zarr

_ZARR_METADATA = "zarr.json", ".zarray"


class _Stamp:
    """Tells whether a file is still as it was."""

    def __init__(self, path: str | Path) -> None:
        self._path = path
        self._seen = self._look()

    def _look(self) -> tuple[int, ...] | None:
        with suppress(FileNotFoundError):
            status = os.stat(self._path)
            return status.st_ino, status.st_size, status.st_mtime_ns
        return None

    def check(self) -> None:
        if self._look() != self._seen:
            raise ArrayProtoError(
                f"{self._path} has changed since it was opened as an array, or is not visible "
                "here; open it again, or call persist() on the array before changing the file"
            )


class _FileView(NamedTuple):
    """Elements of a file, described so that any process that sees the file can map them."""

    path: str
    offset: int
    shape: Shape
    strides: Strides
    dtype: DType

    def open(self, mode: Literal["r", "r+"]) -> Any:
        mapped = np.memmap(self.path, mode=mode)
        return np.ndarray(self.shape, self.dtype, mapped, self.offset, self.strides)

    def read(self, stamp: _Stamp, box: Box) -> NDArray[Any]:
        stamp.check()
        return np.array(self.open("r")[slices_of(box)], order="C")

    def write(self, box: Box, block: NDArray[Any]) -> None:
        view = self.open("r+")
        view[slices_of(box)] = block
        view.base.flush()


def _file_view(mapped: Any) -> _FileView:
    root = mapped
    while not isinstance(root.base, mmap.mmap):
        root = root.base
    offset = root.offset + views.address(mapped) - views.address(root)
    return _FileView(os.fspath(root.filename), offset, mapped.shape, mapped.strides, mapped.dtype)


def _is_unlinked(mapped: Any) -> bool:
    """Tell whether a mapped file has been deleted or replaced, where the system says so."""
    address = views.address(mapped)
    with suppress(OSError), open("/proc/self/maps", errors="replace") as regions:
        for line in regions:
            start, stop = (int(part, 16) for part in line.split()[0].split("-"))
            if start <= address < stop:
                return line.endswith(" (deleted)\n")
    return not os.path.exists(mapped.filename)


def _is_instance(data: object, module: str) -> bool:
    return isinstance(data, getattr(sys.modules.get(module), "Array", ()))


def can_stream(data: Any) -> bool:
    """Tell whether some data can be read as its chunks are needed."""
    is_mapped = isinstance(data, np.memmap) and data.mode == "r" and data.filename is not None
    if not (is_mapped or _is_instance(data, "zarr") or _is_instance(data, "dask.array")):
        return False
    refuse_masked(getattr(data, "_meta", None))
    is_in_reach = not (is_mapped and _is_unlinked(data))
    return bool(is_in_reach and data.ndim and data.size > 0 and data.dtype in DTYPES)


def _zarr_stamps(array: "zarr.Array") -> list[_Stamp]:
    root = getattr(array.store, "root", None)
    names = () if root is None else _ZARR_METADATA
    return [_Stamp(Path(array.store.root, array.path, name).absolute()) for name in names]


def _read_zarr(array: "zarr.Array", stamps: list[_Stamp], box: Box) -> NDArray[Any]:
    for stamp in stamps:
        stamp.check()
    return np.ascontiguousarray(array[slices_of(box)])


def streamed(prototype: Handle, data: Any) -> Any:
    """Return an array whose chunks are read whenever they are needed."""
    if _is_instance(data, "dask.array"):
        return _from_dask(prototype, data)
    strides = getattr(data, "strides", None) or layout.dense_strides(data.shape)
    edges = cluster_of(prototype).edges_for(data.shape, strides, data.dtype.itemsize)
    order = layout.stride_order(strides)
    if isinstance(data, np.memmap):
        view = _file_view(data.transpose(order))
        read = partial(view.read, _Stamp(view.path))
        edges = tuple(edges[axis] for axis in order)
    else:
        read = partial(_read_zarr, data, _zarr_stamps(data))
        if cluster_of(prototype).config.chunks is None:  # so that no stored chunk is decoded twice
            edges = tuple(map(_snapped, edges, data.chunks))
    chunks = {at: computed("read", partial(read, box), is_source=True) for at, box in boxes(edges)}
    return assembled(prototype, edges, data.dtype, chunks).transpose(np.argsort(order))


def _snapped(edges: Edges, length: int) -> Edges:
    return *sorted({edge // length * length for edge in edges[:-1]}), edges[-1]


def _dask_block(shape: Shape, dtype: DType, block: ArrayLike) -> NDArray[Any]:
    refuse_masked(block)
    if np.shape(block) != shape:
        raise ValueError(
            f"a dask array that declares a chunk of {shape} made one of {np.shape(block)}"
        )
    return np.ascontiguousarray(block, dtype)


def _from_dask(prototype: Handle, data: "dask.array.Array") -> Any:
    config = cluster_of(prototype).config
    if config.chunks is not None or config.strategy != "auto" or any(0 in n for n in data.chunks):
        strides = layout.dense_strides(data.shape)
        wanted = cluster_of(prototype).edges_for(data.shape, strides, data.itemsize)
        data = data.rechunk(lengths_of(wanted))
    (data,) = required("dask").optimize(data)
    edges, graph = partition.as_given(data.chunks, data.shape), dict(data.__dask_graph__())
    chunks = {}
    for cell, box in boxes(edges):
        check = partial(_dask_block, shape_of(box), data.dtype)
        chunks[cell] = computed("read", check, is_source=True)
        chunks[cell].job.foreign = graph, (data.name, *cell)
        chunks[cell].job.runs_user_code = True
    return assembled(prototype, edges, data.dtype, chunks)


def to_dask(array: Handle) -> "dask.array.Array":
    """Return a dask array with the present values."""
    module, spec = required("dask.array"), required("dask.task_spec")
    if not has_chunks(array):
        return module.from_array(np.array(array))
    edges, name = edges_of(array), f"arrayproto-{uuid.uuid4().hex}"
    chunks = {cell: task("block", np.array, b) for cell, b in blocks_of(array, edges).items()}
    graph = TaskGraph([chunk.job for chunk in chunks.values()])
    for cell, chunk in chunks.items():
        key = name, *cell
        graph.tasks[key] = spec.Task(key, operator.getitem, graph.references[chunk.job], 0)
    return module.Array(graph.tasks, name, lengths_of(edges), view_of(array).dtype)


@contextmanager
def _draft_of(path: Path) -> Iterator[Path]:
    """Yield a name beside `path`, which takes its place only if all goes well."""
    draft, old = (path.with_name(f".{uuid.uuid4().hex}.{kind}") for kind in ("partial", "old"))
    try:
        yield draft
        if path.exists():
            shutil.copymode(path, draft)
            if draft.is_dir():
                path.rename(old)
        draft.replace(path)
    finally:
        if old.exists() and not path.exists():
            old.rename(path)
        for leftover in (draft, old):
            shutil.rmtree(leftover) if leftover.is_dir() else leftover.unlink(missing_ok=True)


def _write_blocks(array: Handle, edges: tuple[Edges, ...], write: Callable[..., None]) -> None:
    pairs = zip(boxes(edges), blocks_of(array, edges).values(), strict=True)
    writes = [task("write", partial(write, box), block) for (_, box), block in pairs]
    cluster_of(array).engine.gather(writes)


def to_npy(array: Handle, path: Path) -> None:
    """Write a .npy file, from the tasks that have each block."""
    with _draft_of(path) as draft:
        if not has_chunks(array):
            with draft.open("wb") as file:
                np.save(file, np.asarray(array), allow_pickle=False)
            return
        data = view_of(array)
        is_fortran = data.flags.f_contiguous and not data.flags.c_contiguous
        view = _file_view(open_memmap(draft, "w+", data.dtype, data.shape, is_fortran))
        with draft.open("r+b") as file:
            if hasattr(os, "posix_fallocate"):  # a full disk would otherwise crash the writers
                os.posix_fallocate(file.fileno(), 0, view.offset + data.nbytes)
            # The header comes last, so that not even a killed process leaves a file that opens.
            header = file.read(view.offset)
            file.seek(0)
            file.write(bytes(len(header)))
            file.flush()
            _write_blocks(array, edges_of(array), view.write)
            file.seek(0)
            file.write(header)


def _write_zarr(array: "zarr.Array", box: Box, block: NDArray[Any]) -> None:
    array[slices_of(box)] = block


def _is_zarr_array(path: Path) -> bool:
    module = required("zarr")
    with suppress(OSError, ValueError):
        return isinstance(module.open(path, mode="r"), module.Array)
    return False


def to_zarr(array: Handle, path: Path, overwrite: bool) -> None:
    """Write a Zarr array, with a stored chunk for each block."""
    if path.exists() and not (overwrite and _is_zarr_array(path)):
        advice = "it is no Zarr array, so it is left alone" if overwrite else "pass overwrite=True"
        raise FileExistsError(f"{path} exists; {advice}")
    with _draft_of(path) as draft:
        if not has_chunks(array):
            required("zarr").create_array(draft, data=np.asarray(array))
            return
        data, lengths = view_of(array), tuple(map(max, lengths_of(edges_of(array))))
        create = required("zarr").create_array
        stored = create(draft, shape=data.shape, dtype=data.dtype, chunks=lengths)
        _write_blocks(array, partition.as_given(lengths, data.shape), partial(_write_zarr, stored))
