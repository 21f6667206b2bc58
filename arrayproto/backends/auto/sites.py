"""The devices that work can be sent to, and their speeds."""

import json
import os
import platform
import sys
from collections.abc import Sequence
from functools import cache, lru_cache
from importlib.util import find_spec
from time import monotonic
from typing import Any
from weakref import WeakSet

import numpy as np

from arrayproto import limits, placement
from arrayproto.backends.auto.calibration import Curve, measure
from arrayproto.backends.cuda import runtime
from arrayproto.backends.distributed import active_client
from arrayproto.errors import BackendUnavailableError
from arrayproto.ir.ops import DType
from arrayproto.jit import cache as disk
from arrayproto.settings import setting

DOUBLE = np.dtype(np.float64)


class Site:
    """A device.

    Attributes
    ----------
    like : Array
        An empty array of the device's own type.
    kind : str
        Its name without a number.
    compile_seconds : float
        What a new kernel takes there, beyond what it would on the CPU.
    is_lasting : bool
        Whether it can be trusted with the only copy of some data. A cluster can be closed.
    residents : WeakSet
        The buffers that have a copy there.
    """

    def __init__(self, name: str, hardware: Any = None, compile_seconds: float = 0) -> None:
        """Open a device. Its speeds are kept on disk if `hardware(backend)` can describe it."""
        self.like = placement.find(name).make(np.empty(0))
        self.backend = self.like._backend
        self.name, self.kind = self.backend.device, name.partition(":")[0]
        self.compile_seconds = compile_seconds
        self.is_lasting = self.backend.location == self.name
        self.residents: WeakSet[Any] = WeakSet()
        self._hardware = hardware and hardware(self.backend)
        self._curves: dict[tuple[str, DType, int], Curve] = {}
        self._full_until = 0.0

    def seconds(self, kind: str, amount: float, dtype: DType = DOUBLE) -> float:
        """Return the time for an amount of work. Each kind is measured when it is first needed."""
        if not amount:
            return 0.0
        curve = self._curves.get(key := (kind, dtype, setting("threads")))
        if curve is None:
            curve = self._curves[key] = self._calibrated(*key)
        return curve.at(amount)

    def _calibrated(self, kind: str, dtype: DType, threads: int) -> Curve:
        if not (self._hardware and setting("use_cache")):
            return measure(self.like, kind, dtype)
        machine = platform.node(), platform.machine(), threads, np.__version__
        key = f"speeds 1: {kind} of {dtype} on {self._hardware} in {machine}"
        if (saved := disk.load(key)) is not None:
            return Curve(*json.loads(saved))
        curve = measure(self.like, kind, dtype)
        disk.save(key, json.dumps(curve).encode())
        return curve

    @property
    def is_full(self) -> bool:
        """Whether it has lately run out of memory."""
        return monotonic() < self._full_until

    def save_residents(self) -> None:
        """Copy home what only this device has, unless it is lasting."""
        for buffer in () if self.is_lasting else list(self.residents):
            buffer.on_host()

    def ran_out(self) -> None:
        """Keep work away for a while, and free the copies that main memory has too."""
        self._full_until = monotonic() + limits.FULL_SECONDS
        for buffer in list(self.residents):
            if not buffer.is_away:
                buffer.forget_copy()


@cache
def host() -> Site:
    """Return the CPU."""
    return Site("cpu", lambda backend: "cpu")


class _Gpus:
    """The GPUs that have been tried, by name."""

    def __init__(self) -> None:
        self.opened: dict[str, Site | None] = {}
        self.is_possible = "cupy" in sys.modules or find_spec("cupy") is not None
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(before=self._bring_all_home, after_in_child=self._give_up)

    def find(self, name: str) -> Site | None:
        name = name if ":" in name else "cuda:0"
        if name not in self.opened:
            try:
                self.opened[name] = Site(name, self._describe, limits.GPU_COMPILE_SECONDS)
            except BackendUnavailableError:
                self.opened[name] = None
        return self.opened[name]

    @staticmethod
    def _describe(backend: Any) -> str:
        return f"{backend.device}, sm_{backend.gpu.architecture}, {backend.pool.limit} bytes"

    def _residents(self) -> list[Any]:
        return [buffer for site in self.opened.values() if site for buffer in site.residents]

    def _bring_all_home(self) -> None:
        """Save what a forked child could not reach, since CUDA does not work there."""
        for buffer in self._residents():
            buffer.on_host()

    def _give_up(self) -> None:
        for buffer in self._residents():
            buffer.forget_copy()
        self.is_possible &= not runtime.is_started()


_gpus = _Gpus()


@lru_cache(maxsize=1)
def _cluster(client: Any) -> Site | None:
    try:
        return Site("distributed")
    except BackendUnavailableError:
        return None


def may_exist(names: Sequence[str] | None) -> list[str]:
    """Return those of some devices, or by default of all, that are worth looking for."""
    if names is None:
        return ["cuda"] * _gpus.is_possible + ["distributed"] * (active_client() is not None)
    return [n for n in names if n == "distributed" or (n != "cpu" and _gpus.is_possible)]


def find(name: str) -> Site | None:
    """Return a device other than the CPU, or None if it cannot be used."""
    return _cluster(active_client()) if name == "distributed" else _gpus.find(name)


def start_seconds(name: str) -> float:
    """Return about what it takes to get a device ready, and to measure it."""
    is_cold = name != "distributed" and not runtime.is_started()
    return limits.GPU_START_SECONDS if is_cold else limits.CALIBRATION_SECONDS
