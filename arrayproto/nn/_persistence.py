"""`save` and `load`, on safetensors.

Version 1: each array is a tensor, named by its path with dots. The metadata has ``arrayproto``, the
version; ``structure``, JSON for all else; and ``random``, JSON for the layers' random state. In
``structure``, a dict, list or tuple is ``{"dict": [[key, value], ...]}`` and so on, and an array is
``{"array": name}``, or ``{"quantized": [codes, scale]}``.
"""

import json
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from arrayproto.autodiff.tracks import value_of
from arrayproto.backends.interface.array import Array
from arrayproto.common.drafts import draft_beside
from arrayproto.common.errors import ArrayProtoError
from arrayproto.common.providers import public
from arrayproto.nn._context import GENERATOR
from arrayproto.nn._module import Module, placed
from arrayproto.nn._quantization import QuantizedArray

_VERSION = 1
_FRAMES_PER_LEVEL = 3
_Path = str | os.PathLike[str]

_NUMPY_DTYPES = {
    "BOOL": "bool",
    "C64": "complex64",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}
# F6_E2M3 and F6_E3M2 are left out, as the format does not say how their bits are packed.
_ML_DTYPES = {
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
    "F4": "float4_e2m1fn",
}


@public
class CheckpointError(ArrayProtoError, ValueError):
    """A file is damaged, or does not fit what it is loaded into."""


def _encoded(value: Any, path: str, tensors: dict[str, Any]) -> object:
    value = value.state_dict() if hasattr(value, "state_dict") else value

    def inside(key: str | int, item: object) -> object:
        return _encoded(item, f"{path}.{key}" if path else str(key), tensors)

    if isinstance(value, Mapping) and all(type(key) in (str, int) for key in value):
        return {"dict": [[key, inside(key, item)] for key, item in value.items()]}
    if isinstance(value, QuantizedArray):
        return {"quantized": [inside("codes", value.codes), inside("scale", value.scale)]}
    if type(value) in (list, tuple):
        return {type(value).__name__: [inside(*pair) for pair in enumerate(value)]}
    if isinstance(value, Array | np.ndarray) and not isinstance(value, np.ma.MaskedArray):
        name = path or "array"
        while name in tensors or name == "__metadata__":
            name += "_"
        # safetensors ignores strides and byte order.
        tensors[name] = np.asarray(value_of(value), value.dtype.newbyteorder("="), order="C")
        return {"array": name}
    value = value.item() if isinstance(value, np.generic) else value
    if value is None or type(value) in (bool, int, float, str):
        return value
    raise TypeError(
        f"cannot save the {type(value).__name__} at {path!r}: only arrays, numbers, strings, "
        "objects with a state_dict, and lists and dicts of those"
    )


def _decoded(node: object, tensors: Mapping[str, Any]) -> Any:
    if not isinstance(node, dict | list):
        return node
    match list(node.items()) if isinstance(node, dict) else None:
        case [("array", str(name))]:
            return tensors[name]
        case [("list" | "tuple" as kind, list(items))]:
            return (list if kind == "list" else tuple)([_decoded(x, tensors) for x in items])
        case [("dict", list(pairs))] if all(map(_is_entry, pairs)):
            return {key: _decoded(item, tensors) for key, item in pairs}
        case [("quantized", [codes, scale])]:
            result = QuantizedArray(_decoded(codes, tensors), _decoded(scale, tensors))
            arrays = Array | np.ndarray
            if isinstance(result.codes, arrays) and isinstance(result.scale, arrays | float | int):
                np.broadcast_shapes(result.codes.shape, getattr(result.scale, "shape", ()))
                return result
    raise ValueError(f"{json.dumps(node):.80} is no dict, list, tuple, array or quantised array")


def _is_entry(pair: object) -> bool:
    return isinstance(pair, list) and len(pair) == 2 and type(pair[0]) in (str, int)


def _too_deep() -> str:
    levels = sys.getrecursionlimit() // _FRAMES_PER_LEVEL
    return f"it is nested too deeply; Python's recursion limit allows about {levels} levels"


@public
def save(obj: object, path: _Path) -> None:
    """Write a safetensors file, which appears or is replaced only once it is complete.

    Parameters
    ----------
    obj : object
        An array, module, optimiser, schedule, loader or trainer; or nested dicts and lists of
        those, numbers and strings. A module alone gives just the keys of its ``state_dict``.
    path : path-like
        The file.

    Raises
    ------
    ValueError
        If `obj` contains itself, or is nested more deeply than Python's recursion limit allows,
        which by default is about 300 levels. Nothing has then been written.
    """
    tensors: dict[str, Any] = {}
    try:
        structure = json.dumps(_encoded(obj, "", tensors))
    except RecursionError:
        raise CheckpointError(f"cannot save {path}: it contains itself, or {_too_deep()}") from None
    random = json.dumps(GENERATOR.bit_generator.state)
    metadata = {"arrayproto": str(_VERSION), "structure": structure, "random": random}
    with replacing(path) as draft:
        try:
            _write(tensors, draft, metadata)
        except import_module("safetensors").SafetensorError as error:
            raise CheckpointError(f"cannot save {path}: {error}") from None


def _write(tensors: dict[str, Any], path: Path, metadata: dict[str, str]) -> None:
    if tensors:
        import_module("safetensors.numpy").save_file(tensors, path, metadata)
    else:  # Early releases of safetensors 0.4 would write a header that is not JSON.
        header = json.dumps({"__metadata__": metadata}).encode()
        path.write_bytes(len(header).to_bytes(8, "little") + header)


@contextmanager
def replacing(path: _Path) -> Iterator[Path]:
    """Yield a temporary path to write. Its file then replaces `path` atomically."""
    target = Path(os.path.realpath(path))
    if target.is_dir():
        raise IsADirectoryError(f"cannot write {path}: it is a folder")
    with draft_beside(target) as draft:
        draft.touch()
        mode = (target if target.exists() else draft).stat().st_mode
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.chmod(mode)  # safetensors lets only the owner read
        draft.replace(target)


@contextmanager
def _reported_as(fault: str, *others: type[Exception]) -> Iterator[None]:
    """Turn the errors that data of the wrong form can cause into a `CheckpointError`."""
    usual = AttributeError, LookupError, OverflowError, TypeError, ValueError
    try:
        yield
    except RecursionError:
        raise CheckpointError(f"{fault}: {_too_deep()}") from None
    except usual + others as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise CheckpointError(f"{fault}: {cause}") from None


def _dtype(code: str) -> np.dtype[Any]:
    if code in _NUMPY_DTYPES:
        return np.dtype(_NUMPY_DTYPES[code])
    if code not in _ML_DTYPES:
        raise ValueError(f"the dtype {code} is not supported")
    try:
        dtype: np.dtype[Any] = np.dtype(getattr(import_module("ml_dtypes"), _ML_DTYPES[code]))
    except (ImportError, AttributeError):
        advice = "install it with `pip install 'arrayproto[bfloat16]'`"
        raise ValueError(f"the dtype {code} needs ml_dtypes 0.5 or later; {advice}") from None
    return dtype


def _tensor(file: BinaryIO, origin: int, entry: dict[str, Any]) -> NDArray[Any]:
    """Read the tensor of an entry in the header. safetensors cannot give NumPy all the dtypes."""
    dtype, (start, stop) = _dtype(entry["dtype"]), entry["data_offsets"]
    file.seek(origin + start)
    data = np.fromfile(file, np.uint8, stop - start)
    if entry["dtype"] == "F4":  # A byte has two values, with the first in its low bits.
        data = np.stack([data & 15, data >> 4], axis=1)
    values = data.view(dtype).reshape(entry["shape"])
    return values if sys.byteorder == "little" else values.byteswap()


def _read(path: _Path, convert: Callable[[Any], Any]) -> tuple[Any, Any]:
    """Return a file's contents, and its random state or None."""
    safetensors, tensors = import_module("safetensors"), {}
    # Everything is read through one handle, since a save may replace the file meanwhile.
    with open(path, "rb") as file:
        reader = f"safetensors {safetensors.__version__}"  # An early one refuses later dtypes.
        fault = f"{path} is cut short, or is no safetensors file that {reader} can read"
        with _reported_as(fault, safetensors.SafetensorError), safetensors.safe_open(path, "np"):
            header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        metadata, origin = header.pop("__metadata__", None) or {}, file.tell()
        for name in sorted(header):
            with _reported_as(f"cannot load {name!r} from {path}"):
                tensors[name] = convert(_tensor(file, origin, header[name]))
    if "arrayproto" not in metadata:
        return tensors, None
    with _reported_as(f"cannot read the version of {path}"):
        version = int(metadata["arrayproto"])
    if version > _VERSION:
        raise CheckpointError(f"{path} was saved by a later arrayproto; upgrade to load it")
    with _reported_as(f"cannot read the structure of {path}"):
        state = _decoded(json.loads(metadata["structure"]), tensors)
    with _reported_as(f"cannot read the random state of {path}"):
        if (random := json.loads(metadata["random"])) is not None:
            np.random.PCG64(0).state = random  # A bad one must fail before anything is restored.
    return state, random


def loader_of(target: Any, state: object) -> Callable[[], None]:
    """Return the function that loads a state into a target. Our own classes check it first."""
    if not isinstance(state, dict):
        raise ValueError(f"it holds no state of a {type(target).__name__}")
    if type(target).load_state_dict.__module__.startswith("arrayproto."):
        load: Callable[[], None] = target._loader(state)
        return load
    return partial(target.load_state_dict, state)


def _loaders(into: object, saved: object) -> list[tuple[object, Callable[[], None]]]:
    """Check the state of each object in a target, and return the functions that load them."""
    loaders: list[tuple[object, Callable[[], None]]] = []
    stack = [(into, saved)]
    while stack:
        target, state = stack.pop()
        if hasattr(target, "load_state_dict"):
            loaders.append((target, loader_of(target, state)))
        elif not isinstance(target, Mapping | list | tuple):
            raise ValueError(f"the {type(target).__name__} to load into has no load_state_dict")
        elif target:
            if not isinstance(state, dict | list | tuple):
                raise ValueError(f"it holds no state of a {type(target).__name__}")
            keys = list(target if isinstance(target, Mapping) else range(len(target)))
            stack += [(target[key], state[key]) for key in reversed(keys)]
    return loaders


@public
def load(path: _Path, into: Any = None) -> Any:
    """Read a safetensors file, ours or any other. Nothing in it is unpickled.

    Parameters
    ----------
    path : path-like
        The file.
    into : object, optional
        What was saved, or some of the entries of its dict, to restore in place. If anything but
        modules is among them, so is the state of the layers' random numbers.

    Returns
    -------
    object
        `into`; or without it, what was saved, with a state in place of each object that has one.
        The arrays are on the configured device.

    Raises
    ------
    ValueError
        If the file is damaged, does not fit, has a dtype that cannot be loaded, or is nested more
        deeply than `save` allows. Nothing has then been changed.
    """
    state, random = _read(path, placed if into is None else np.asarray)
    if into is None:
        return state
    with _reported_as(f"{path} does not fit"):
        loaders = _loaders(into, state)
    for _, restore in loaders:
        restore()
    if random is not None and not all(isinstance(target, Module) for target, _ in loaders):
        GENERATOR.bit_generator.state = random
    return into
