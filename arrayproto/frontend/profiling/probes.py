"""What the profiler watches. A probe takes a function of the library, and then its arguments."""

from collections import Counter
from collections.abc import Callable
from functools import partial, wraps
from time import perf_counter
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from arrayproto import protocol
from arrayproto.backends.api import storages_in
from arrayproto.backends.auto.sites import Site
from arrayproto.backends.interface.indexing import Indexing
from arrayproto.backends.plugged import PluggedBackend
from arrayproto.common.callers import users_line
from arrayproto.common.errors import name_of
from arrayproto.core import evaluation
from arrayproto.core.fallback import HostCall
from arrayproto.core.handle import Handle
from arrayproto.frontend.explanation import operations_of
from arrayproto.frontend.profiling.causes import cause_of_evaluation
from arrayproto.frontend.profiling.events import THREAD, Line, Span, span
from arrayproto.jit import cache
from arrayproto.jit.ir.nodes import Node
from arrayproto.jit.ir.ops import traits
from arrayproto.jit.kernel import Step
from arrayproto.jit.schedule import ASKED_FOR
from arrayproto.numpy._makers import Maker
from arrayproto.ops.composed.register import arrays_in
from arrayproto.runtime.cpu.backend import CpuBackend
from arrayproto.runtime.cpu.llvm import Toolchain
from arrayproto.runtime.dask.backend import ClusterBackend
from arrayproto.runtime.dask.buffer import ChunkedBuffer
from arrayproto.runtime.gpu import on_host
from arrayproto.runtime.gpu.cuda import compiler, transfer
from arrayproto.runtime.gpu.cuda.backend import CudaBackend
from arrayproto.runtime.gpu.cuda.device import Device
from arrayproto.runtime.gpu.cuda.runtime import cupy
from arrayproto.runtime.gpu.opencl import OpenClDevice
from arrayproto.runtime.gpu.pool import PooledBuffer
from arrayproto.runtime.gpu.portable import PortableBackend
from arrayproto.runtime.gpu.webgpu import WebGpuDevice
from arrayproto.runtime.wasm.runtime import Runtime

_Function = Callable[..., Any]

_BRIEF_SECONDS = 1e-4  # NumPy's calls on small arrays would swamp the record
_origins: WeakKeyDictionary[Node, Line] = WeakKeyDictionary()


def _node(initialize: _Function, node: Node, *args: Any) -> None:
    initialize(node, *args)
    if node.args:
        _origins[node] = users_line()


def _shares(results: list[Node], stored: set[Node]) -> dict[Line, float]:
    """Return each line's share of the work for some results, down to what is `stored`."""
    costs: Counter[Line] = Counter()
    reached = list(results)
    for node in reached:
        if node in _origins:
            costs[_origins[node]] += traits(node.op).cost
        reached += (a for a in set(node.args) if a.args and a not in stored and a not in reached)
    return {line: cost / costs.total() for line, cost in costs.items() if cost}


def _plan(prepare: _Function, *args: Any) -> Any:
    backend, plan, _, receivers = prepared = prepare(*args)
    Span("break", cause_of_evaluation(), backend.device).emit()
    for step in plan.steps:
        THREAD.steps[step] = _shares([receivers[s] for s in step.reasons], {*receivers.values()})
        for slot, reason in step.reasons.items():
            if reason not in ASKED_FOR:
                Span("break", reason, backend.device).emit(line=_origins.get(receivers[slot]))
    return prepared


def _kernel(run: _Function, backend: Any, step: Step, arguments: Any, overwrite: Any) -> Any:
    sources = THREAD.steps.pop(step, None)
    if sources is None:  # it is part of a task, or of a step that is being timed already
        return run(backend, step, arguments, overwrite)
    buffers = {slot: arguments[slot][0] for slot in step.memory_slots}
    nbytes = sum(step.traffic(buffers))
    with span("kernel", operations_of(step.kernel), backend.device, nbytes) as current:
        current.sources = sources
        status = run(backend, step, arguments, overwrite)
        backend.flush()
        backend.synchronize(buffers[slot] for slot in step.reasons)
    return status


def _launch(call: _Function, *args: Any) -> Any:
    kernel, args = call(*args)
    is_timed = THREAD.spans and THREAD.spans[-1].kind == "kernel"
    return partial(_by_the_device, kernel) if is_timed else kernel, args


def _by_the_device(kernel: _Function, *args: Any) -> None:
    cuda, current = cupy().cuda, THREAD.spans[-1]
    start, stop = cuda.Event(), cuda.Event()
    start.record(cuda.Stream.null)
    kernel(*args)
    stop.record(cuda.Stream.null)
    stop.synchronize()
    seconds = cuda.get_elapsed_time(start, stop) / 1e3
    current.device_seconds = (current.device_seconds or 0) + seconds


def _library(call: _Function, prototype: Any, function: Any, args: Any, options: Any) -> Any:
    if function not in prototype._backend.library:
        return NotImplemented
    with span("library", name_of(function), prototype.device) as current:
        result = call(prototype, function, args, options)
        current.is_dropped = result is NotImplemented
        arrays = arrays_in(list(result) if isinstance(result, tuple) else result) or [prototype]
        done = [s.buffer for s in storages_in(arrays) if s.origin is not None or s.buffer]
        prototype._backend.synchronize(done)
        current.device = arrays[0].device
    return result


def _in_numpy(kind: str, name: str, is_large: bool, call: _Function, *args: Any) -> Any:
    with span(kind, name, "cpu") as current:
        try:
            return call(*args)
        finally:
            current.is_dropped = not is_large and perf_counter() - current.start < _BRIEF_SECONDS


def _host_call(run: _Function, call: HostCall, *args: Any) -> Any:
    if args[-1] in (Handle._geometry, Handle._materialised):  # it only makes a view
        return run(call, *args)
    prototype = call.prototype
    is_large = prototype._is_remote or prototype._needs_storage(prototype._view)
    return _in_numpy("fallback", name_of(call.cause), is_large, run, call, *args)


def _step_on_the_host(run: _Function, backend: Any, step: Step, *args: Any) -> Any:
    return _in_numpy("fallback", operations_of(step.kernel), True, run, backend, step, *args)


def _indexing(function: Any) -> _Function:
    def probe(call: _Function, array: Handle, *args: Any) -> Any:
        if array._is_remote or array._is_on_device():
            return call(array, *args)
        return _in_numpy("fallback", name_of(function), False, call, array, *args)

    return probe


def _making(call: _Function, maker: Maker, *args: Any) -> Any:
    return _in_numpy("library", name_of(maker._function), False, call, maker, *args)


def _compiling(name: str, device: str) -> _Function:
    def probe(call: _Function, *args: Any) -> Any:
        with span("compile", name, device):
            return call(*args)

    return probe


def _cached(load: _Function, key: str) -> Any:
    code = load(key)
    if code is not None and THREAD.spans and THREAD.spans[-1].kind == "compile":
        THREAD.spans[-1].name += ", from the cache"
    return code


def _calibration(measure: _Function, site: Site, *args: Any) -> Any:
    with span("compile", "measuring speeds", site.name) as current:
        current.hides_inner = True
        return measure(site, *args)


def _transfer(direction: str) -> _Function:
    def probe(move: _Function, owner: Any, *args: Any) -> Any:
        is_cluster = isinstance(owner, ChunkedBuffer)
        device = "distributed" if is_cluster else getattr(owner, "device", owner).name
        nbytes = next(x.nbytes for x in args if isinstance(x, np.ndarray))
        with span("transfer", direction, device, nbytes):
            return move(owner, *args)

    return probe


_PROBES: list[tuple[Any, str, _Function]] = [
    (Node, "__init__", _node),
    (evaluation, "_prepare", _plan),
    *((backend, "run", _kernel) for backend in (CpuBackend, CudaBackend, ClusterBackend)),
    *((backend, "run", _kernel) for backend in (PortableBackend, PluggedBackend)),
    (Device, "call", _launch),
    (protocol, "call_library", _library),
    (Maker, "_from_plain", _making),
    (HostCall, "run", _host_call),
    (Indexing, "_index_at_once", _indexing(np.ndarray.__getitem__)),
    (Indexing, "_assign_at_once", _indexing(np.ndarray.__setitem__)),
    (Toolchain, "__init__", _compiling("loading LLVM", "cpu")),
    (Toolchain, "load", _compiling("LLVM", "cpu")),
    (compiler, "compile_source", _compiling("NVRTC", "cuda")),
    (OpenClDevice, "compile", _compiling("OpenCL", "opencl")),
    (WebGpuDevice, "compile", _compiling("WGSL", "webgpu")),
    (Runtime, "__init__", _compiling("loading wasmtime", "wasm")),
    (Runtime, "load", _compiling("Cranelift", "wasm")),
    (cache, "load", _cached),
    (Site, "_calibrated", _calibration),
    (transfer, "upload", _transfer("to the device")),
    (transfer, "download", _transfer("to the host")),
    (PooledBuffer, "write", _transfer("to the device")),
    (PooledBuffer, "read", _transfer("to the host")),
    (on_host, "run", _step_on_the_host),
    (ChunkedBuffer, "write", _transfer("to the device")),
    (ChunkedBuffer, "_copy_into", _transfer("to the host")),
]


def _probed(function: _Function, probe: _Function) -> _Function:
    @wraps(function)
    def probed(*args: Any) -> Any:
        return probe(function, *args)

    return probed


def install() -> None:
    """Put each probe around its function."""
    for owner, name, probe in _PROBES:
        setattr(owner, name, _probed(getattr(owner, name), probe))


def remove() -> None:
    """Leave the library as it was."""
    for owner, name, _ in _PROBES:
        setattr(owner, name, getattr(owner, name).__wrapped__)
    _origins.clear()
