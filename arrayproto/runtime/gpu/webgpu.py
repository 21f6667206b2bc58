"""The driver for WebGPU, on wgpu. Metal is one of the interfaces that wgpu drives."""

import atexit
import ctypes
import os
from collections.abc import Iterator, Sequence, Set
from contextlib import contextmanager, suppress
from functools import cache, lru_cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar
from weakref import WeakSet

import numpy as np
from numpy.typing import NDArray

from arrayproto.common import hooks
from arrayproto.common.errors import BackendUnavailableError, UnsupportedError
from arrayproto.jit.ir.layout import Shape
from arrayproto.jit.ir.ops import SCAN, DType
from arrayproto.jit.render.gpu.language import ENTRY_POINT, Signature
from arrayproto.jit.render.wgsl import bindings, dtypes, ops
from arrayproto.jit.render.wgsl.language import Wgsl
from arrayproto.runtime.gpu.gpu import Call, Capacity
from arrayproto.runtime.gpu.pool import Driver, import_driver
from arrayproto.runtime.gpu.tiles import ceiling

if TYPE_CHECKING:
    from wgpu import GPUAdapter, GPUBuffer, GPUDevice

_T = TypeVar("_T")

FEATURES = frozenset([dtypes.INT64, dtypes.FLOAT64])
_INTERFACES = "Metal", "Vulkan", "D3D12"  # best first
_HARDWARE = "DiscreteGPU", "IntegratedGPU", "Unknown", "CPU"
_WORD = 4  # bytes; every copy must be a whole number of words
_LARGEST_BYTES = 2**31 - 256  # so that kernels can count them in 32 bits
_ARGUMENT_BYTES = 2**14
_TRANSFER_BYTES = 2**24
_LLVMPIPE_LOOP_STEPS = 65_535  # after so many iterations in all, llvmpipe silently exits loops

_driver_objects: WeakSet[object] = WeakSet()
_is_started = _is_forked = False


def _after_fork() -> None:
    """Keep a child from using or freeing its parent's objects. The driver's threads are gone."""
    global _is_forked
    _is_forked = _is_started
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(list(_driver_objects)))
    if _is_forked and hasattr(libc := ctypes.CDLL(None), "on_exit"):
        # Skip the inherited exit handlers, since NVIDIA's would shut down the parent's device.
        libc.on_exit(libc._exit, None)
        libc["__cxa_atexit"](libc.fflush, None, None)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def _tracked(made: _T) -> _T:
    """Note an object of the driver's, so that a forked child never frees it."""
    _driver_objects.add(made)
    return made


def _refuse_after_a_fork() -> None:
    if _is_forked:
        raise BackendUnavailableError("WebGPU does not work after a fork; use 'spawn'")


_wgpu = cache(partial(import_driver, "wgpu", "WebGPU and Metal need wgpu", "webgpu"))


@contextmanager
def _quietly() -> Iterator[None]:
    """Give drivers a place to look for a Wayland display, or they complain on stderr."""
    is_missing = "XDG_RUNTIME_DIR" not in os.environ
    os.environ.setdefault("XDG_RUNTIME_DIR", os.devnull)
    try:
        yield
    finally:
        if is_missing:
            del os.environ["XDG_RUNTIME_DIR"]


def _leave_out_opengl() -> None:
    """Keep OpenGL unloaded: it repeats the same hardware, and crashes a forked child at exit."""
    from wgpu.backends.wgpu_native.extras import set_instance_extras

    with suppress(RuntimeError):  # the program has started wgpu in its own way
        set_instance_extras(backends=["Primary"])


@cache
def _all_adapters() -> list["GPUAdapter"]:
    """Return one adapter for each piece of hardware, with real GPUs first."""
    global _is_started
    wgpu, _is_started = _wgpu(), True
    with _quietly():
        _leave_out_opengl()
        found = list(map(_tracked, wgpu.gpu.enumerate_adapters_sync()))
    adapters: list[GPUAdapter] = []
    for interface in _INTERFACES:
        listed = set(map(_model, adapters))  # one interface can list several of a model
        offered = (adapter for adapter in found if adapter.info["backend_type"] == interface)
        adapters += (adapter for adapter in offered if _model(adapter) not in listed)
    return sorted(adapters, key=lambda adapter: _HARDWARE.index(adapter.info["adapter_type"]))


def _model(adapter: "GPUAdapter") -> tuple[int, int]:
    return adapter.info["vendor_id"], adapter.info["device_id"]


def _adapters(target: str) -> list["GPUAdapter"]:
    _refuse_after_a_fork()
    if target == "metal":
        adapters = [a for a in _all_adapters() if a.info["backend_type"] == "Metal"]
        fix = "Metal needs a Mac; on this machine use backend='webgpu'"
    else:
        adapters = _all_adapters()
        fix = (
            "WebGPU finds no adapter; install your GPU's Vulkan driver, or for the CPU, Mesa's "
            "(on Debian, libvulkan1 and mesa-vulkan-drivers)"
        )
    if not adapters:
        raise BackendUnavailableError(fix)
    return adapters


def device_count(target: str) -> int:
    """Return the number of devices, or raise an error that says why there are none."""
    return len(_adapters(target))


class _Pipeline(NamedTuple):
    compiled: object
    needs: bindings.Needs


class WebGpuDevice(Driver):
    """One device of "webgpu" or "metal", with as many of some features as its adapter has."""

    memory_bytes = None
    optional_ops = frozenset([SCAN])

    def __init__(self, target: str, number: int, features: Set[str] = FEATURES) -> None:
        super().__init__()
        adapter = _adapters(target)[number]
        self.name, self.description = f"{target}:{number}", adapter.info["device"]
        self.is_software = adapter.info["adapter_type"] == "CPU"
        self.features = features & adapter.features
        try:
            device = adapter.request_device_sync(required_features=[*self.features])
        except RuntimeError as error:
            raise BackendUnavailableError(f"{self.description} does not start: {error}") from None
        self._own_device, self.limits = _tracked(device), dict(device.limits)
        sizes = self.limits["max-storage-buffer-binding-size"], self.limits["max-buffer-size"]
        self.largest_bytes = min(*sizes, _LARGEST_BYTES) // 16 * 16
        if self.is_software:  # it takes far longer to compile unrolled code than it saves
            self.capacity = Capacity(pack_bytes=4, unrolled_cost=16)
        self._argument = self._buffer(_ARGUMENT_BYTES, "UNIFORM|COPY_DST")
        self._device.queue.write_buffer(self._argument, 0, bindings.TABLE)
        self._layout, self._group = cache(self._new_layout), lru_cache(256)(self._new_group)
        atexit.register(self._finish)

    @property
    def _device(self) -> "GPUDevice":
        _refuse_after_a_fork()
        return self._own_device

    def _finish(self) -> None:
        """Wait at exit, so that no kernel is running while the driver shuts down."""
        if not _is_forked:
            self.wait()

    def language(self, signature: Signature) -> Wgsl:
        """Return the code generator for a kernel."""
        return Wgsl(self.features, signature)

    def has_loop(self, ufunc: np.ufunc, inputs: tuple[DType, ...]) -> bool:
        """Tell whether its kernels have a ufunc's loop for the given dtypes."""
        has_dtypes = all(dtypes.features_for(dtype) <= self.features for dtype in inputs)
        return has_dtypes and ops.expression(ufunc, inputs) is not None

    @hooks.compiling("WGSL", "webgpu")
    def compile(self, source: str) -> _Pipeline:
        """Return a kernel."""
        needs, most = bindings.needs_of(source), self.limits["max-storage-buffers-per-shader-stage"]
        if len(needs.memories) > most:
            raise UnsupportedError(f"its kernels take {most} buffers at most")
        try:
            stage = {"module": self._device.create_shader_module(code=source)}
            layouts = [self._layout(len(needs.memories))]
            pipeline = self._device.create_compute_pipeline(
                layout=self._device.create_pipeline_layout(bind_group_layouts=layouts),
                compute={**stage, "entry_point": ENTRY_POINT},
            )
        except _wgpu().GPUError as error:
            raise self.compile_error(error) from None
        return _Pipeline(_tracked(pipeline), needs)

    def _new_layout(self, count: int) -> object:
        entries = [
            {"binding": binding, "visibility": "COMPUTE", "buffer": {"type": kind}}
            for binding, kind in enumerate(["uniform", *["storage"] * count])
        ]
        return _tracked(self._device.create_bind_group_layout(entries=entries))

    def _new_group(self, *handles: "GPUBuffer") -> object:
        entries = [{"binding": n, "resource": h} for n, h in enumerate([self._argument, *handles])]
        layout = self._layout(len(handles))
        return _tracked(self._device.create_bind_group(layout=layout, entries=entries))

    def check_iterations(self, kernel: _Pipeline, iterations: int) -> None:
        """Raise `UnsupportedError` if a thread cannot run so many iterations of a kernel."""
        steps = (iterations + 1) * kernel.needs.loop_steps
        if "llvmpipe" in self.description and steps >= _LLVMPIPE_LOOP_STEPS:
            raise UnsupportedError(f"its loops stop after {_LLVMPIPE_LOOP_STEPS:,} steps")

    def call(
        self, kernel: _Pipeline, grid: Shape, block: int, argument: bytes, buffers: Sequence[Any]
    ) -> Call:
        """Return the launch of a kernel. It must be the next to run, as they share a buffer."""
        device, most = self._device, self.limits["max-compute-workgroups-per-dimension"]
        blocks, parts = (*grid, 1)[:2]
        layers, given = ceiling(blocks, most), bindings.HEADER.pack(blocks) + argument
        if max(parts, layers) > most or len(bindings.TABLE) + len(given) > _ARGUMENT_BYTES:
            raise UnsupportedError("the launch is too large for it")
        group = self._group(*[buffers[number].handle for number in kernel.needs.memories])
        device.queue.write_buffer(self._argument, len(bindings.TABLE), given)
        encoder = device.create_command_encoder()
        work = encoder.begin_compute_pass()
        work.set_pipeline(kernel.compiled)
        work.set_bind_group(0, group)
        work.dispatch_workgroups(ceiling(blocks, layers or 1), parts, layers)
        work.end()
        return device.queue.submit, ([encoder.finish()],)

    def wait(self) -> None:
        """Wait for our own work."""
        self._device.queue.on_submitted_work_done_sync()

    def create(self, nbytes: int) -> "GPUBuffer":
        """Return new memory."""
        self._group.cache_clear()  # cached groups would keep alive what the pool has freed
        return self._buffer(nbytes, "STORAGE|COPY_SRC|COPY_DST")

    def _buffer(self, nbytes: int, usage: str) -> "GPUBuffer":
        try:
            return _tracked(self._device.create_buffer(size=nbytes, usage=usage))
        except _wgpu().GPUError as error:
            raise MemoryError(str(error)) from None

    def read(self, handle: "GPUBuffer", start: int, into: NDArray[np.uint8]) -> None:
        """Copy bytes to main memory."""
        device, skipped = self._device, start % _WORD
        staging_bytes = _whole_words(min(into.size, _TRANSFER_BYTES)) + _WORD
        staging = self._buffer(staging_bytes, "MAP_READ|COPY_DST")
        for done in range(0, into.size, _TRANSFER_BYTES):
            piece = into[done : done + _TRANSFER_BYTES]
            nbytes = _whole_words(skipped + piece.size)
            encoder = device.create_command_encoder()
            encoder.copy_buffer_to_buffer(handle, start + done - skipped, staging, 0, nbytes)
            device.queue.submit([encoder.finish()])
            staging.map_sync("READ", 0, nbytes)
            mapped = staging.read_mapped(copy=False)
            piece[...] = np.frombuffer(mapped, np.uint8, piece.size, skipped)
            staging.unmap()

    def write(self, handle: "GPUBuffer", start: int, data: NDArray[np.uint8]) -> None:
        """Copy bytes from main memory."""
        queue = self._device.queue
        while data.size:
            skipped, whole = start % _WORD, min(data.size // _WORD * _WORD, _TRANSFER_BYTES)
            if skipped or not whole:  # the rest of this word must stay as it is
                piece, words = data[: _WORD - skipped], np.empty(_WORD, np.uint8)
                self.read(handle, start - skipped, words)
                words[skipped : skipped + piece.size] = piece
            else:
                piece = words = data[:whole]
            queue.write_buffer(handle, start - skipped, words)
            queue.submit([])
            start, data = start + piece.size, data[piece.size :]


def _whole_words(nbytes: int) -> int:
    return ceiling(nbytes, _WORD) * _WORD
