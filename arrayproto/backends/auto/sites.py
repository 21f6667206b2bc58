"""The devices that work can be sent to, and their speeds."""

import json
import math
import os
import platform
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from glob import glob
from importlib.util import find_spec
from time import monotonic
from typing import Any
from weakref import WeakSet

import numpy as np

from arrayproto.backends.auto.calibration import Curve, measure
from arrayproto.common import devices, hooks, limits
from arrayproto.common.caching import cached_attribute
from arrayproto.common.errors import ArrayProtoError, BackendUnavailableError
from arrayproto.common.locking import LOCK, acquire_for_fork, exclusively
from arrayproto.common.settings import setting
from arrayproto.core.handle import backend_of
from arrayproto.jit import cache as disk
from arrayproto.jit.ir.ops import DType
from arrayproto.runtime import gpu
from arrayproto.runtime.base import Scope
from arrayproto.runtime.dask import active_client
from arrayproto.runtime.gpu.cuda import runtime

DOUBLE = np.dtype(np.float64)

# Stands for the first real GPU, among the kinds below in their order.
ANY_GPU = "gpu"

# By kind of GPU, the package that it needs.
GPU_PACKAGES = {
    **{"cuda": "cupy", "rocm": "cupy", "opencl": "pyopencl"},
    **{"webgpu": "wgpu", "metal": "wgpu"},
}

# On Linux every GPU has one of these in /dev. With none, it is not worth the second that starting
# OpenCL and WebGPU takes to find only their imitations.
_GPU_FILES = "dri/*", "nvidia*", "nvmap", "kfd", "dxg", "mali*", "kgsl*", "galcore"


def _may_have_a_gpu() -> bool:
    return sys.platform != "linux" or any(glob(name, root_dir="/dev") for name in _GPU_FILES)


class Site:
    """A device.

    Attributes
    ----------
    prototype : Array
        An empty array of the device's own type.
    compile_seconds : float
        What a new kernel takes there, beyond what it would on the CPU.
    is_durable : bool
        Whether it can be trusted with the only copy of some data. A cluster can be closed.
    is_software : bool
        Whether it only imitates a GPU on the CPU, which our own kernels use better.
    may_fall_back : bool
        Whether it can lack a whole kernel.
    faults : tuple
        The errors after which work goes to the CPU instead.
    residents : WeakSet
        The buffers that have a copy there.
    """

    def __init__(
        self, name: str, hardware: Callable[[Any], str] | None = None, compile_seconds: float = 0
    ) -> None:
        """Open a device. Its speeds are kept on disk if `hardware(backend)` can describe it."""
        self.prototype = devices.prototype(name)
        self.backend = backend_of(self.prototype)
        self.name = self.backend.device
        self.compile_seconds = compile_seconds
        self.is_durable = self.backend.location == self.name
        self.is_software = self.backend.is_software
        self.may_fall_back = Scope.PORTABLE in self.backend.library
        self.faults = (MemoryError, ArrayProtoError) if self.is_durable else (Exception,)
        self.residents: WeakSet[Any] = WeakSet()
        self._hardware = hardware and hardware(self.backend)
        self._curves: dict[tuple[str, DType, int], Curve] = {}
        self._trouble, self._rests_until = "", 0.0

    def seconds(self, kind: str, amount: float, dtype: DType = DOUBLE) -> float:
        """Return the time for an amount of work. Each kind is measured when it is first needed."""
        if not amount:
            return 0.0
        curve = self._curves.get(key := (kind, dtype, setting("threads")))
        if curve is None:
            if self.trouble:
                return math.inf
            try:
                with hooks.span("compile", "measuring speeds", self.name) as span:
                    if span is not None:
                        span.hides_inner = True
                    curve = self._curves[key] = self._calibrated(*key)
            except self.faults as error:
                self.failed(error)
                return math.inf
        return curve.at(amount)

    def _calibrated(self, kind: str, dtype: DType, threads: int) -> Curve:
        if not (self._hardware and setting("use_cache")):
            return exclusively(measure, self.prototype, kind, dtype)
        machine = platform.node(), platform.machine(), threads, np.__version__
        key = f"speeds 1: {kind} of {dtype} on {self._hardware} in {machine}"
        if (saved := disk.load(key)) is not None:
            return Curve(*json.loads(saved))
        curve = exclusively(measure, self.prototype, kind, dtype)
        disk.save(key, json.dumps(curve).encode())
        return curve

    @property
    def trouble(self) -> str | None:
        """What has lately gone wrong there, if anything."""
        return self._trouble if monotonic() < self._rests_until else None

    def failed(self, error: Exception) -> None:
        """Send no work here for a while."""
        is_full = isinstance(error, MemoryError)
        self._trouble = "out of memory" if is_full else f"it has failed: {error}"
        self._rests_until = monotonic() + (limits.FULL_SECONDS if is_full else limits.FAULT_SECONDS)
        self.drop_spare_copies()

    def drop_spare_copies(self) -> None:
        """Free the copies of what main memory has too."""
        with LOCK:
            for buffer in list(self.residents):
                if not buffer.is_on_device:
                    buffer.forget_copy()


@cache
def host() -> Site:
    """Return the CPU."""
    return Site("cpu", lambda backend: "cpu")


class _Gpus:
    """The GPUs that have been tried, by name."""

    def __init__(self) -> None:
        self.opened: dict[str, Site | None] = {}
        has_package = any(p in sys.modules or find_spec(p) for p in {*GPU_PACKAGES.values()})
        # This module may be first imported in the child of a fork, too late for the hooks below.
        self.is_possible = has_package and gpu.started_by in (None, os.getpid())
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(
                before=self._move_all_to_host,
                after_in_parent=LOCK.release,
                after_in_child=self._give_up,
            )

    def find(self, name: str) -> Site | None:
        if name not in self.opened:
            self.opened[name] = self._first_real() if name == ANY_GPU else self._open(name)
        return self.opened[name]

    @cached_attribute
    def may_be_real(self) -> bool:
        """Whether there is any sign of hardware. Without one, no work needs an estimate."""
        return _may_have_a_gpu() or any(map(runtime.has_driver, ["cuda", "rocm"]))

    def _first_real(self) -> Site | None:
        kinds = (kind for kind, by in GPU_PACKAGES.items() if by == "cupy" or _may_have_a_gpu())
        sites = map(self.find, kinds)
        return next((site for site in sites if site and not site.is_software), None)

    def _open(self, name: str) -> Site | None:
        kind, _, number = name.partition(":")
        if not number:
            return self.find(f"{kind}:0")
        if GPU_PACKAGES[kind] == "cupy" and not runtime.has_driver(kind):
            return None
        try:
            site = Site(name, self._describe, limits.GPU_COMPILE_SECONDS)
        except (BackendUnavailableError, RuntimeError, MemoryError):
            return None  # The device may be in use by another process.
        gpu.ON_SHORTAGE.append(site.drop_spare_copies)
        return site

    @staticmethod
    def _describe(backend: Any) -> str:
        return f"{backend.device}, {backend.gpu.description}, {backend.pool.limit} bytes"

    def _residents(self) -> list[Any]:
        return [buffer for site in {*self.opened.values()} if site for buffer in site.residents]

    def _move_all_to_host(self) -> None:
        """Save what a forked child could not reach, since no GPU works there."""
        acquire_for_fork()  # before the hooks of thread pools, which an evaluation may wait for
        for buffer in self._residents():
            buffer.on_host()

    def _give_up(self) -> None:
        for buffer in self._residents():
            buffer.forget_copy()
        self.is_possible &= not (gpu.started_by or self.opened)
        LOCK.release()


_gpus = _Gpus()


class _Cluster:
    """The cluster of the latest client."""

    def __init__(self) -> None:
        self._client: Any = None
        self._site: Site | None = None
        self._next_try = 0.0

    def find(self) -> Site | None:
        client = active_client()
        # A task would wait for the very thread that it is using.
        if client is not None and _is_in_a_task():
            return None
        if client is not self._client or (self._site is None and monotonic() >= self._next_try):
            if self._site is not None:
                self._site.drop_spare_copies()
            self._client, self._site = client, None
            with suppress(BackendUnavailableError):
                self._site = Site("distributed")
            self._next_try = monotonic() + limits.FAULT_SECONDS
        return self._site


def _is_in_a_task() -> bool:
    with suppress(ValueError):
        return sys.modules["distributed"].get_worker() is not None
    return False


_cluster = _Cluster()


def may_exist(names: Sequence[str] | None) -> list[str]:
    """Return those of some devices, or by default of all, that are worth looking for."""
    if names is None:
        may_have_gpu = _gpus.is_possible and _gpus.opened.get(ANY_GPU, _gpus.may_be_real)
        return [ANY_GPU] * bool(may_have_gpu) + ["distributed"] * (active_client() is not None)
    return [n for n in names if n == "distributed" or (n != "cpu" and _gpus.is_possible)]


def find(name: str) -> Site | None:
    """Return a device other than the CPU, or None if it cannot be used."""
    return _cluster.find() if name == "distributed" else _gpus.find(name)


def opened_gpus() -> list[str]:
    """Return the names of the GPUs that work can have gone to."""
    return [site.name for site in _gpus.opened.values() if site]


def start_seconds(name: str) -> float:
    """Return about what it takes to get a device ready."""
    return limits.GPU_START_SECONDS if name != "distributed" and not gpu.started_by else 0


def calibration_seconds(name: str) -> float:
    """Return about what it takes to measure a kind of work on a device."""
    is_cluster = name == "distributed" and active_client() is not None
    return limits.CLUSTER_CALIBRATION_SECONDS if is_cluster else limits.CALIBRATION_SECONDS
