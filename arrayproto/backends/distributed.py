"""The array type for Dask's threads and clusters."""

import sys
from dataclasses import dataclass, replace
from functools import cache
from importlib.util import find_spec
from typing import Any
from weakref import WeakValueDictionary

from arrayproto import placement
from arrayproto.array import Array
from arrayproto.backends.cluster import partition
from arrayproto.backends.cluster.backend import ClusterBackend
from arrayproto.backends.cluster.engines import Engine, required
from arrayproto.backends.cluster.remote_engine import ClusterEngine, connect
from arrayproto.dask_library import LIBRARY
from arrayproto.errors import BackendUnavailableError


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
    chunks: Any = None
    chunk_device: str = "cpu"
    client: Any = None
    gather_limit: int = 2**30

    def __post_init__(self) -> None:
        for name, choices in (
            ("strategy", partition.STRATEGIES),
            ("chunk_device", ("cpu", "cuda")),
        ):
            if getattr(self, name) not in choices:
                raise ValueError(f"{name} must be one of {choices}, not {getattr(self, name)!r}")
        if self.chunks is not None:
            partition.check(self.chunks)
            if self.strategy != "auto":
                raise ValueError("give either a strategy or chunks, not both")
        if not (
            self.client is None or isinstance(self.client, str) or hasattr(self.client, "scatter")
        ):
            raise TypeError(
                f"client must be a distributed.Client or an address, not {self.client!r}"
            )
        if type(self.gather_limit) is not int or self.gather_limit < 0:
            raise ValueError(f"gather_limit must be a number of bytes, not {self.gather_limit!r}")


_backends: WeakValueDictionary[Any, ClusterBackend] = WeakValueDictionary()
_connect = cache(connect)


def _active_client() -> Any:
    try:
        return sys.modules["distributed"].default_client()
    except (KeyError, ValueError):
        return None


def _backend_for(config: DistributedConfig) -> ClusterBackend:
    required("dask.task_spec")
    client = config.client or _active_client()
    client = _connect(client) if isinstance(client, str) else client
    backend = _backends.get((config, client))
    if backend is None:
        engine = Engine() if client is None else ClusterEngine(client)
        backend = _backends[config, client] = ClusterBackend(config, engine, LIBRARY)
    return backend


class DistributedNdarray(Array):
    """An array in chunks, whose operations run as fused kernels in Dask's tasks.

    Parameters
    ----------
    data : array_like
        The values. A read-only memmap, a Zarr array and a dask array are read only as their chunks
        are needed, so they may be larger than memory. All else is copied.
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
        self, data: Any, config: DistributedConfig | None = None, *, copy: bool = True
    ) -> None:
        if config is not None and not isinstance(config, DistributedConfig):
            raise TypeError(f"config must be a DistributedConfig or None, not {config!r}")
        self._initialize(_backend_for(config or DistributedConfig()), data, copy)

    def __dlpack__(self, **options: Any) -> Any:
        if options.get("copy") is False:
            raise BufferError("a distributed array has no memory to share; allow a copy")
        return self._read().__dlpack__(**options)

    def __reduce__(self) -> tuple[Any, ...]:
        constructor, (values, config) = super().__reduce__()
        return constructor, (values, replace(config, client=None, chunks=None))


def _open(number: int) -> placement.Device:
    if number:
        raise BackendUnavailableError(f"there is no 'distributed:{number}'; use 'distributed'")
    required("dask.task_spec")
    return placement.Device("distributed", DistributedNdarray, is_remote=True)


placement.KINDS["distributed"] = placement.Kind(
    lambda: ["distributed"] * bool(find_spec("dask")), _open
)
