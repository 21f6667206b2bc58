"""Library calls: choose a device, give it the arrays under its own type, and take back results."""

import math
from functools import cache, lru_cache, partial
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from arrayproto.backends.auto import model, sites
from arrayproto.backends.auto.backend import AutoBackend
from arrayproto.backends.auto.buffer import Account, MovableBuffer
from arrayproto.backends.auto.model import Demand, Operands, Work
from arrayproto.backends.auto.sites import DOUBLE, Site
from arrayproto.common.errors import FallbackError
from arrayproto.common.locking import LOCK, exclusively
from arrayproto.common.settings import config
from arrayproto.common.trees import instances_in, map_instances, map_results
from arrayproto.core import fallback, registry
from arrayproto.core.handle import Args, Handle, Options, backend_of, storage_of, view_of
from arrayproto.core.registry import Function
from arrayproto.core.storage import Storage, materialise_together
from arrayproto.jit.ir.buffer import Buffer
from arrayproto.jit.ir.layout import Shape
from arrayproto.jit.ir.ops import DTYPES, DType
from arrayproto.ops.keys import KEYS, Convolution, convolve
from arrayproto.runtime import views
from arrayproto.runtime.base import Scope

# Their results are views, or are partly up to the library. Nobody should see where those ran.
_KEPT_IN_NUMPY = """diag shares_memory may_share_memory argsort partition
    argpartition eigh qr svd trim_zeros ix_ meshgrid require unique_values
    array2string array_repr array_str""".split()

# They change their first argument, and no other.
_WRITERS = "__setitem__ at fill put putmask copyto fill_diagonal".split()

# The kind of work in `calibration` that each is like. The others are like a scan.
_KINDS = {
    **dict.fromkeys("matmul dot narrow_product convolve".split(), "product"),
    **dict.fromkeys("solve inv det slogdet cholesky eigvalsh pinv lstsq svdvals".split(), "solve"),
    **dict.fromkeys("sort unique median percentile quantile isin union1d".split(), "sort"),
    **{f"{way}fft{axes}": "fft" for way in ("", "i", "r", "ir") for axes in ("", "2", "n")},
}


@lru_cache(maxsize=1024)
def _work(
    function: Function, layouts: tuple[tuple[Shape, DType], ...], convolution: Convolution | None
) -> Work:
    kind = _KINDS.get(function.__name__, "scan")
    shape, dtype = max(layouts, key=lambda layout: math.prod(layout[0]))
    amount = size = results = math.prod(shape)
    if convolution is not None:
        amount, results = (
            convolution.multiplications,
            math.prod(convolution.shapes[convolution.wanted]),
        )
    elif kind == "product" and len(layouts) == 2 and all(shape for shape, _ in layouts):
        (left, _), (right, _) = layouts
        rows, columns = math.prod(left[-2:-1]), right[-1] if right[1:] else 1
        results = max(math.prod(left[:-2]), math.prod(right[:-2])) * rows * columns
        amount, dtype = results * left[-1], np.result_type(layouts[0][1], layouts[1][1])
    elif kind == "solve":
        amount = size * min(shape[-2:], default=1)
    # Only products differ enough by dtype to be measured for each.
    measured = dtype if kind == "product" and dtype in DTYPES else DOUBLE
    measured = np.dtype(np.float32) if function in KEYS and dtype.itemsize < 4 else measured
    stage: list[Demand] = [(kind, amount, measured), ("sweep", size * dtype.itemsize, DOUBLE)]
    return Work(
        (function, dtype),
        max(size, results),
        [stage],
        results * dtype.itemsize,
        lambda site: bool(registry.find(function, site.backend.library)),
    )


@cache
def _offloadable() -> frozenset[Function]:
    """Return the functions that some device's library has, and that may be sent there."""
    from arrayproto.ops import cupy, dask  # noqa: F401 (they register functions)

    functions = registry.entries([Scope.CUPY, Scope.DASK, Scope.REMOTE])
    return frozenset(function for function in functions if function.__name__ not in _KEPT_IN_NUMPY)


def call_library(prototype: Handle, function: Function, args: Args, options: Options) -> Any:
    """Run a function in the library of the quickest device, or return NotImplemented."""
    backend = cast(AutoBackend, backend_of(prototype))
    for operand in (prototype, *args):
        is_stored = isinstance(operand, Handle) and storage_of(operand) is not None
        if is_stored and (
            view_of(operand).size >= backend.sizes.LAZY_SIZE or operand._is_on_device()
        ):
            break
    else:
        return NotImplemented
    if sites.may_exist(backend.config.devices) and function in _offloadable():
        with LOCK:
            result = _call_elsewhere(function, prototype, backend, args, options)
        if result is not NotImplemented:
            return result
    return registry.call(function, backend.library, prototype, args, options)


def _call_elsewhere(
    function: Function, prototype: Handle, backend: AutoBackend, args: Args, options: Options
) -> Any:
    """Return the result from another device, or NotImplemented if the call is best run here."""
    arrays = instances_in((args, options), (Handle, np.ndarray))
    ours = [x for x in arrays if isinstance(x, Handle) and storage_of(x) is not None]
    is_writer = function.__name__ in _WRITERS or function is np.ndarray.sort
    if (
        not ours
        or not all(backend_of(x).is_auto_placed for x in ours)
        or options.get("out") is not None
    ):
        return NotImplemented
    if not (args and ours[0] is args[0]) if is_writer else _may_write(function, args, options):
        return NotImplemented
    storages: list[Any] = list(dict.fromkeys(storage_of(x) for x in ours))
    materialise_together(storages)
    target = storages[0] if is_writer else None
    plain_bytes = sum(
        x.nbytes for x in arrays if not isinstance(x, Handle) or storage_of(x) is None
    )
    operands = Operands(
        [s.buffer for s in storages], [target.buffer] if target else [], plain_bytes
    )
    convolution = args[-1] if function is convolve else None
    work = _work(function, tuple((x.shape, x.dtype) for x in arrays), convolution)
    choice = backend.chooser.choose(work, operands)
    model.record(choice, work, operands)
    if choice.site is None:
        return NotImplemented
    call = DeviceCall(prototype, choice.site, choice.account).call
    if target is None:
        return call(function, args, options, None)
    # Another thread's write to other elements would be lost with the copy in main memory.
    return exclusively(call, function, args, options, target)


def _may_write(function: Function, args: Args, options: Options) -> bool:
    is_pure = (
        function in KEYS or isinstance(function, np.ufunc) or function is np.ndarray.__getitem__
    )
    return not is_pure and fallback.may_write(function, args, options)


def _movable(storage: Storage) -> MovableBuffer:
    assert isinstance(storage.buffer, MovableBuffer)
    return storage.buffer


class DeviceCall:
    """Sends arrays to another device under its own type, and takes results back as ours."""

    def __init__(self, prototype: Handle, site: Site, account: Account | None = None) -> None:
        self.prototype, self.site, self.account = prototype, site, account
        self._on_site: dict[Storage, Storage] = {}
        self._taken: dict[Storage, Storage] = {}
        self._has_written = False

    def call(self, function: Function, args: Args, options: Options, target: Storage | None) -> Any:
        """Run a function of the device's library, or return NotImplemented."""
        if target is not None:
            target.detach_readers()
        try:
            try:
                sent: list[Any] = []
                args, options = map_instances(partial(self._send, sent), (args, options), Handle)
                with config(fallback="allow"):  # the user has not chosen this device
                    result = registry.call(
                        function, self.site.backend.library, sent[0], args, options
                    )
                    return map_results(self.take, result)
            finally:
                if target is not None:
                    self._take_write(target)
        except self.site.faults as error:
            if self._has_written:
                raise
            if not isinstance(error, FallbackError):
                self.site.failed(error)
            return NotImplemented

    def _send(self, sent: list[Any], array: Handle) -> Any:
        storage, data = storage_of(array), view_of(array)
        if storage is None:
            return data
        if storage not in self._on_site:
            self._on_site[storage] = Storage(self.site.backend, _movable(storage).on(self.site))
        view = views.over_phantom(data, views.offset(data), storage.buffer.nbytes)
        sent.append(self.site.prototype._new_like(view, self._on_site[storage]))
        return sent[-1]

    def _take_write(self, target: Storage) -> None:
        remote = self._on_site.get(target)
        if remote is not None and remote.write_count:
            self._has_written = self.site.is_durable and remote.write_count > 1  # the last may wait
            remote.materialise()
            _movable(target).written_on(self.site, remote.buffer)
            self._has_written = True
            target.origin = target.buffer.memory

    def take(self, result: object) -> Any:
        """Return a result of the device's own type as one of ours, with its data where it is."""
        if not isinstance(result, Handle):
            return self.prototype._adopted(result) if type(result) is np.ndarray else result
        remote, data = storage_of(result), view_of(result)
        if remote is None:
            return self.prototype._new_like(data, None)
        if remote not in self._taken:
            remote.materialise()
            originals = {sent: original for original, sent in self._on_site.items()}
            self._taken[remote] = originals.get(remote) or self._storage_for(remote.buffer, data)
        return self.prototype._new_like(data, self._taken[remote])

    def _storage_for(self, copy: Buffer, data: NDArray[Any]) -> Storage:
        strides = views.element_strides(data)
        is_whole = strides is not None and data.flags.forc and data.nbytes == copy.nbytes
        layout = data.shape, strides or (), data.dtype
        buffer = MovableBuffer(copy.nbytes, layout if is_whole else None)
        buffer.account = self.account
        buffer.written_on(self.site, copy)
        return Storage(backend_of(self.prototype), buffer)
