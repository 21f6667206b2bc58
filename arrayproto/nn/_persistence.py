"""`save` and `load`, on safetensors.

Version 1: each array is a tensor, named by its path with dots. The metadata has ``arrayproto``, the
version; ``structure``, JSON for all else; and ``random``, JSON for the layers' random state. In
``structure``, a dict, list or tuple is ``{"dict": [[key, value], ...]}`` and so on, and an array is
``{"array": name}``, or ``{"quantized": [codes, scale]}``.
"""

import json
import os
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from arrayproto.autodiff.tracks import value_of
from arrayproto.backends.interface.array import Array
from arrayproto.common.errors import ArrayProtoError
from arrayproto.common.providers import public
from arrayproto.nn._context import GENERATOR
from arrayproto.nn._module import Module, placed
from arrayproto.nn._quantization import QuantizedArray

_VERSION = 1
_SEQUENCES = {"list": list, "tuple": tuple, "quantized": tuple}
_Path = str | os.PathLike[str]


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


def _decoded(structure: object, tensors: Mapping[str, Any]) -> Any:
    if not isinstance(structure, dict):
        return structure
    ((kind, content),) = structure.items()
    if kind == "array":
        return tensors[content]
    if kind == "dict":
        return {key: _decoded(item, tensors) for key, item in content}
    parts = _SEQUENCES[kind](_decoded(item, tensors) for item in content)
    return QuantizedArray(*parts) if kind == "quantized" else parts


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
    """
    tensors: dict[str, Any] = {}
    structure, random = _encoded(obj, "", tensors), GENERATOR.bit_generator.state
    metadata = {"arrayproto": _VERSION, "structure": structure, "random": random}
    with replacing(path) as draft:
        try:
            texts = {name: json.dumps(value) for name, value in metadata.items()}
            import_module("safetensors.numpy").save_file(tensors, draft, texts)
        except import_module("safetensors").SafetensorError as error:
            raise CheckpointError(f"cannot save {path}: {error}") from None


@contextmanager
def replacing(path: _Path) -> Iterator[Path]:
    """Yield a temporary path to write. Its file then replaces `path` atomically."""
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: there is no folder {target.parent}")
    if target.is_dir():
        raise IsADirectoryError(f"cannot write {path}: it is a folder")
    draft = target.with_name(f".{target.name}.{uuid.uuid4().hex}.draft")
    try:
        draft.touch()
        mode = (target if target.exists() else draft).stat().st_mode
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.chmod(mode)  # safetensors lets only the owner read
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _read(path: _Path, convert: Callable[[Any], Any]) -> tuple[Any, Any]:
    """Return a file's contents, and its random state or None."""
    safetensors = import_module("safetensors")
    with suppress(ImportError):
        import_module("ml_dtypes")  # which teaches NumPy the name bfloat16
    open(path, "rb").close()  # for Python's own errors
    try:
        with safetensors.safe_open(path, "np") as file:
            metadata = file.metadata() or {}
            tensors = {name: convert(file.get_tensor(name)) for name in file.keys()}  # noqa: SIM118
        if "arrayproto" not in metadata:
            return tensors, None
        if int(metadata["arrayproto"]) <= _VERSION:
            structure, random = json.loads(metadata["structure"]), json.loads(metadata["random"])
            return _decoded(structure, tensors), random
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise CheckpointError(f"{path} is cut short, or is no safetensors file: {error}") from None
    raise CheckpointError(f"{path} was saved by a later arrayproto; upgrade to load it")


def loader_of(target: Any, state: object) -> Callable[[], None]:
    """Return the function that loads a state into a target. Our own classes check it first."""
    if not isinstance(state, dict):
        raise ValueError(f"it holds no state of a {type(target).__name__}")
    if type(target).load_state_dict.__module__.startswith("arrayproto."):
        load: Callable[[], None] = target._loader(state)
        return load
    return partial(target.load_state_dict, state)


def _loaders(target: object, state: Any) -> list[tuple[object, Callable[[], None]]]:
    """Check the state of each object in a target, and return the functions that load them."""
    if hasattr(target, "load_state_dict"):
        return [(target, loader_of(target, state))]
    if isinstance(target, Mapping | list | tuple):
        keys = target.keys() if isinstance(target, Mapping) else range(len(target))
        return [pair for key in keys for pair in _loaders(target[key], state[key])]
    raise ValueError(f"the {type(target).__name__} to load into has no load_state_dict")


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
        If the file is damaged or does not fit. Nothing has then been changed.
    """
    state, random = _read(path, placed if into is None else np.asarray)
    if into is None:
        return state
    try:
        loaders = _loaders(into, state)
    except (LookupError, TypeError, ValueError) as error:
        fault = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise CheckpointError(f"{path} does not fit: {fault}") from None
    for _, restore in loaders:
        restore()
    if random is not None and not all(isinstance(target, Module) for target, _ in loaders):
        GENERATOR.bit_generator.state = random
    return into
