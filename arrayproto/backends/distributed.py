"""The array type for Dask's threads and clusters."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import Any, Self
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import DTypeLike

from arrayproto.backends.interface.array import Array, checked_config
from arrayproto.common import devices
from arrayproto.common.providers import public
from arrayproto.core.interop.dlpack import exported_copy
from arrayproto.ops.dask import blocks, halos, mapping
from arrayproto.ops.dask.files import dask_arrays, npy, sources, zarr_stores
from arrayproto.runtime.dask import active_client, grid, partition
from arrayproto.runtime.dask.backend import ClusterBackend
from arrayproto.runtime.dask.buffer import chunked
from arrayproto.runtime.dask.engines import required
from arrayproto.runtime.dask.remote_engine import connect, engine_for


@public
@dataclass(frozen=True)
class DistributedConfig:
    """Options of a `DistributedNdarray`, which the results of its operations inherit.

    Parameters
    ----------
    strategy : {"auto", "rows", "columns", "blocks"}
        Which axes of new data are cut: the outermost in memory, the first, the last, or the first
        two. Results are cut as their largest operand is.
    chunks : int or tuple, optional
        The chunks instead: their length along every axis, or for each axis a length, a tuple of
        lengths, or -1 for all of it.
    chunk_device : {"cpu", "cuda"}
        Where each worker runs kernels, and keeps their results.
    client : distributed.Client or str, optional
        A cluster, or its scheduler's address. The default is the active client if there is one,
        and otherwise Dask's threads in this process.
    gather_limit : int, default 1 GiB
        The most bytes that a function may bring to this process in order to run in NumPy.
    """

    strategy: str = "auto"
    chunks: partition.ChunkSpec | None = None
    chunk_device: str = "cpu"
    client: Any = None
    gather_limit: int = 2**30

    def __post_init__(self) -> None:
        allowed = {"strategy": partition.STRATEGIES, "chunk_device": ("cpu", "cuda")}
        for name, choices in allowed.items():
            if getattr(self, name) not in choices:
                raise ValueError(f"{name} must be one of {choices}, not {getattr(self, name)!r}")
        if self.chunks is not None:
            partition.check(self.chunks)
            if self.strategy != "auto":
                raise ValueError("give either a strategy or chunks, not both")
        client = self.client
        if not (client is None or isinstance(client, str) or hasattr(client, "scatter")):
            raise TypeError(f"client must be a distributed.Client or an address, not {client!r}")
        if type(self.gather_limit) is not int or self.gather_limit < 0:
            raise ValueError(f"gather_limit must be a number of bytes, not {self.gather_limit!r}")


_backends = WeakValueDictionary[tuple[DistributedConfig, object], ClusterBackend]()


def _backend_for(config: DistributedConfig) -> ClusterBackend:
    required("dask.task_spec")
    client = config.client or active_client()
    client = connect(client) if isinstance(client, str) else client
    backend = _backends.get((config, client))
    if backend is None:
        backend = _backends[config, client] = ClusterBackend(config, engine_for(client))
    return backend


@public
class DistributedNdarray(Array):
    """An array in chunks, whose operations run as fused kernels in Dask's tasks.

    Parameters
    ----------
    data : array_like
        The values. A Zarr array, a dask array, and a memmap or h5py dataset that is read-only are
        read as their chunks are needed, so they may be larger than memory. All else is copied.
    config : DistributedConfig, optional
        Options for this array and the results of its operations.
    copy : bool, default True
        If False, share the chunks of `data`, which must be a distributed array.

    Examples
    --------
    >>> import numpy as np
    >>> x = DistributedNdarray(np.arange(6).reshape(3, 2), DistributedConfig(chunks=(2, -1)))
    >>> (x * x).sum(axis=1)
    DistributedNdarray([ 1, 13, 41])
    """

    __slots__ = ()

    _backend: ClusterBackend

    def __init__(
        self, data: object, config: DistributedConfig | None = None, *, copy: bool = True
    ) -> None:
        config = checked_config(config, DistributedConfig())
        sources.refuse_path(data)
        self._backend, self._base = _backend_for(config), None
        if copy and sources.can_stream(self, data):
            self._become(sources.streamed(self, data))
        else:
            self._initialize(self._backend, data, copy)
        if config.chunks is not None:
            partition.as_given(config.chunks, self.shape)  # to complain if they do not fit
        is_chosen = config.chunks is not None or config.strategy != "auto"
        if is_chosen and isinstance(data, DistributedNdarray) and blocks.has_chunks(self):
            if not copy:
                raise ValueError("other chunks need a copy; drop copy=False")
            self._become(self.rechunk(config.chunks or config.strategy))

    @classmethod
    def from_npy(cls, path: str | PathLike[str], config: DistributedConfig | None = None) -> Self:
        """Return an array that reads a .npy file as its chunks are needed.

        Parameters
        ----------
        path : path-like
            The file, which every worker must see, or have a copy of, under the same name. It must
            not change while the array, or a result that has not been persisted, is in use.
        config : DistributedConfig, optional
            Options for the array.
        """
        try:
            mapped = np.lib.format.open_memmap(path, "r")
        except ValueError as error:
            raise ValueError(f"cannot read {path} as a .npy file: {error}") from None
        return cls(mapped, config)

    def to_npy(self, path: str | PathLike[str]) -> None:
        """Write the array to a .npy file, which appears or is replaced only once it is complete.

        Parameters
        ----------
        path : path-like
            The file, as the client sees it. Workers that do not see it write through the client.
        """
        npy.to_npy(self, Path(path).resolve())

    def to_zarr(
        self,
        path: str | PathLike[str],
        *,
        overwrite: bool = False,
        storage_options: Mapping[str, object] | None = None,
    ) -> None:
        """Write the array as a Zarr array, which appears only once it is complete.

        Parameters
        ----------
        path : path-like or str
            Its folder, or a URL such as ``"s3://bucket/x.zarr"``. Workers that do not see it
            write through the client.
        overwrite : bool, default False
            Whether to replace a Zarr array that is in the folder. One at a URL is never replaced.
        storage_options : dict, optional
            For a URL, the options of its fsspec file system. They are sent to the workers.
        """
        zarr_stores.to_zarr(self, path, overwrite, storage_options)

    def to_dask(self) -> Any:
        """Return a ``dask.array.Array`` with the same chunks. It does not see later writes."""
        return dask_arrays.to_dask(self)

    @property
    def layout(self) -> tuple[tuple[int, ...], ...]:
        """For each axis, the lengths of the chunks along it."""
        if not blocks.has_chunks(self):
            return tuple((extent,) for extent in self.shape)
        return grid.lengths_of(blocks.edges_of(self))

    def rechunk(self, chunks: partition.ChunkSpec | str | None = "auto") -> Self:
        """Return a copy with other chunks.

        Parameters
        ----------
        chunks : str, int or tuple
            A `strategy` or `chunks`, as `DistributedConfig` takes them.
        """
        if isinstance(chunks, str):
            wanted = DistributedConfig(strategy=chunks)
        else:
            wanted = DistributedConfig(chunks=chunks)
        if not blocks.has_chunks(self):
            return self.copy("K")  # type: ignore[no-any-return]
        if wanted.chunks is None:
            count = partition.chunk_count(self.nbytes, self._backend.engine.threads)
            edges = partition.by_strategy(wanted.strategy, self.shape, self.strides, count)
        else:
            edges = partition.as_given(wanted.chunks, self.shape)
        rechunked: Self = mapping.rechunked(self, edges)
        return rechunked

    def persist(self) -> Self:
        """Compute the array and keep it in memory, so that its source may change. Return it."""
        self._materialised()
        if self._storage is not None:
            self._backend.engine.detach(list(chunked(self._storage.buffer).chunks.values()))
        return self

    def map_blocks(
        self, function: Callable[..., Any], /, *others: object, dtype: DTypeLike | None = None
    ) -> Self:
        """Return the array made by calling a function on each chunk, where that chunk is.

        Parameters
        ----------
        function : callable
            Takes a read-only ndarray of each array, and returns one of the same shape. It may be
            called more than once for a chunk, so its result must follow from its arguments.
        *others : array_like
            Further arrays, which are broadcast and cut like this one.
        dtype : dtype, optional
            That of the result. The default is this array's.
        """
        mapped: Self = mapping.map_blocks(self, function, others, dtype)
        return mapped

    def map_overlap(
        self,
        function: Callable[..., Any],
        /,
        *others: object,
        depth: int | Sequence[int],
        boundary: str | Sequence[str] = "none",
        dtype: DTypeLike | None = None,
    ) -> Self:
        """Return the array made by calling a filter on each chunk together with its surroundings.

        Parameters
        ----------
        function : callable
            As for `map_blocks`. Only the chunk's own part of what it returns is kept.
        *others : array_like
            Further arrays, which are broadcast, cut and surrounded like this one.
        depth : int or sequence of int
            How far the function looks to either side, along every axis or along each.
        boundary : {"none", "periodic"} or sequence of them
            What lies beyond the array's ends, along every axis or along each. With "none" it is
            nothing, so the result is that of calling the function on the whole array. With
            "periodic" it is the other end.
        dtype : dtype, optional
            That of the result. The default is this array's.

        Examples
        --------
        >>> import numpy as np
        >>> x = DistributedNdarray(np.arange(6), DistributedConfig(chunks=2))
        >>> x.map_overlap(lambda block: np.roll(block, 1), depth=1, boundary="periodic")
        DistributedNdarray([5, 0, 1, 2, 3, 4])
        """
        mapped: Self = halos.map_overlap(self, function, others, depth, boundary, dtype)
        return mapped

    def map_reduce(
        self, function: Callable[..., Any], combine: Callable[[Any, Any], Any], /, *others: object
    ) -> Any:
        """Call a function on each chunk, and combine the results in a tree.

        Parameters
        ----------
        function : callable
            Takes a read-only ndarray of each array, and returns anything that pickles.
        combine : callable
            Merges two results, the earlier chunk's first. It must be associative.
        *others : array_like
            Further arrays, which are broadcast and cut like this one.
        """
        return mapping.map_reduce(self, function, combine, others)

    def _dlpack(self, options: dict[str, Any]) -> object:
        if options.get("copy") is False:
            raise BufferError("a distributed array has no memory to share; allow a copy")
        return exported_copy(self._read() if self._is_remote else self._read().copy("K"), options)

    def __reduce__(self) -> tuple[Any, ...]:
        constructor, (values, config) = super().__reduce__()
        return constructor, (values, replace(config, client=None, chunks=None))


def device_names(kind: str) -> list[str]:
    """Return the names of the usable devices of a kind."""
    return [kind] * bool(find_spec("dask"))


def open_device(kind: str, number: int) -> devices.Device:
    """Return a device, or raise `BackendUnavailableError`."""
    devices.refuse_number(kind, number)
    required("dask.task_spec")
    return devices.Device(kind, DistributedNdarray, is_remote=True)
