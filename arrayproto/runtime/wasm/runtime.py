"""Compile WebAssembly text with wasmtime, which is imported at first use."""

import ctypes
import re
import weakref
from contextlib import suppress
from functools import cache
from importlib import import_module, metadata, util
from pathlib import Path
from string import Template
from types import ModuleType
from typing import TYPE_CHECKING

from arrayproto.common import hooks
from arrayproto.common.errors import BackendUnavailableError
from arrayproto.jit import cache as disk
from arrayproto.jit.render.wasm.builder import MEMORY_BYTES, ORIGIN
from arrayproto.runtime.cpu import llvm
from arrayproto.runtime.cpu.ufunc_loops import status_function

if TYPE_CHECKING:
    from wasmtime import Engine, Linker, Module

FAILED = 2**16  # in a kernel's status: wasmtime could not run it to its end

_OLDEST_VERSION = 51  # earlier ones ask for their memory through another signature
_FIX = "pip install 'arrayproto[wasm]'"
_OPTIONS = {
    "wasm_memory64": True,
    "wasm_relaxed_simd": True,  # only for the processor's own casts of floats to integers
    "parallel_compilation": False,  # its threads would not survive a fork
    "macos_use_mach_ports": False,  # nor would these
    "memory_init_cow": False,
    "memory_may_move": False,
    "memory_guard_size": 2**31,  # lets neighbouring loads share a check of their bounds
    "native_unwind_info": False,
}


def is_installed() -> bool:
    """Tell, without importing it, whether there is a wasmtime that can be used."""
    return util.find_spec("wasmtime") is not None and _version() >= _OLDEST_VERSION


@cache
def _version() -> int:
    try:
        return int(metadata.version("wasmtime").partition(".")[0])
    except metadata.PackageNotFoundError:
        return 0


def package() -> ModuleType:
    """Return wasmtime, or raise `BackendUnavailableError`."""
    if not is_installed():
        raise BackendUnavailableError(f"'wasm' needs wasmtime {_OLDEST_VERSION} or later: {_FIX}")
    try:
        return import_module("wasmtime")
    except (ImportError, OSError, RuntimeError) as error:
        raise BackendUnavailableError(f"wasmtime does not load ({error}): {_FIX}") from error


def _address(pointer: "ctypes._CData") -> int:
    return ctypes.cast(pointer, ctypes.c_void_p).value or 0


class Runtime:
    """An engine whose modules see the process's memory, and can call NumPy's loops."""

    @hooks.compiling("loading wasmtime", "wasm")
    def __init__(self, use_cache: bool) -> None:
        self._wasmtime, self._use_cache = package(), use_cache
        self._bridge = self._load_bridge()
        table = (ctypes.c_ssize_t * 3).from_address(self._bridge.address)
        self._run_box, call_numpy, new_memory = table
        self._engine = self._new_engine(new_memory)
        self._linker = self._new_linker(call_numpy)
        self._identity = f"wasmtime {metadata.version('wasmtime')} {llvm.toolchain().identity}"
        # It stays for good: kernels may run during shutdown, when wasmtime's destructors fail.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))

    def _load_bridge(self) -> llvm.Code:
        text = Template(Path(__file__).with_name("bridge.ll").read_text())
        source = text.substitute(FAILED=FAILED, MEMORY_BYTES=MEMORY_BYTES, ORIGIN=ORIGIN)
        library = self._wasmtime._ffi.dll
        names = re.findall(r"declare \w+ @(\w+)", source)
        imports = [(name, _address(library[name])) for name in names]
        return llvm.toolchain().load(source, self._use_cache, imports)

    def _new_engine(self, new_memory: int) -> "Engine":
        config, ffi = self._wasmtime.Config(), self._wasmtime._ffi
        for name, value in _OPTIONS.items():
            setattr(config, name, value)
        # The kernels are our own, so nothing needs to be hidden from them.
        config.cranelift_flag_set("enable_heap_access_spectre_mitigation", "false")
        creator = ffi.wasmtime_memory_creator_t()
        creator.new_memory = ffi.wasmtime_new_memory_callback_t(new_memory)
        ffi.wasmtime_config_host_memory_creator_set(config.ptr(), ctypes.byref(creator))
        return self._wasmtime.Engine(config)

    def _new_linker(self, call_numpy: int) -> "Linker":
        wasmtime, ffi = self._wasmtime, self._wasmtime._ffi
        linker, word = wasmtime.Linker(self._engine), wasmtime.ValType.i64
        signature = wasmtime.FuncType([word() for _ in range(4)], [word()])
        callback = ffi.wasmtime_func_unchecked_callback_t(call_numpy)
        no_finalizer = ctypes.CFUNCTYPE(None, ctypes.c_void_p)()
        name = b"numpy", len("numpy"), b"loop", len("loop")
        ffi.wasmtime_linker_define_func_unchecked(
            linker.ptr(), *name, signature.ptr(), callback, status_function(), no_finalizer
        )
        return linker

    @hooks.compiling("Cranelift", "wasm")
    def load(self, source: str) -> tuple[llvm.Code, tuple[int, int]]:
        """Return a function for the driver that runs a module, and the words to start its frame."""
        linked = self._linker.instantiate_pre(self._module(source))
        pointer, delete = linked._consume(), self._wasmtime._ffi.wasmtime_instance_pre_delete
        weakref.finalize(linked, delete, pointer).atexit = False
        return llvm.Code(self._run_box, linked), (_address(self._engine.ptr()), _address(pointer))

    def _module(self, source: str) -> "Module":
        wasmtime, key = self._wasmtime, self._identity + source
        if self._use_cache and (saved := disk.load(key)) is not None:
            with suppress(wasmtime.WasmtimeError):  # the engine had other options
                return wasmtime.Module.deserialize(self._engine, saved)
        module = wasmtime.Module(self._engine, source)
        if self._use_cache:
            disk.save(key, bytes(module.serialize()))
        return module


@cache
def runtime(use_cache: bool) -> Runtime:
    """Return the process's runtime that keeps its code on disk, or the one that does not."""
    return Runtime(use_cache)
