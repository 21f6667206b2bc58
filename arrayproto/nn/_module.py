"""The base of all layers: finding their arrays, and moving, saving and loading those."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from arrayproto.autodiff.leaves import replace_value
from arrayproto.autodiff.tape import no_grad
from arrayproto.autodiff.tracks import copied_to, holder, value_of
from arrayproto.backends.interface.array import Array
from arrayproto.common import devices
from arrayproto.common.settings import setting
from arrayproto.common.trees import map_instances


def placed(data: object) -> Any:
    """Return a copy of some values on the configured device."""
    return devices.find(setting("device")).make(data)


def Parameter(data: ArrayLike) -> Array:
    """Return a copy of some floats that tracks its gradient, for an attribute of a `Module`."""
    copy: Array = value_of(data).copy() if isinstance(data, Array) else placed(data)
    return copy.requires_grad_()


def check_fit(key: str, target: Array, given: Any) -> None:
    """Raise an error unless an array of a saved state can be loaded into the `target`."""
    if not hasattr(given, "shape") or tuple(given.shape) != target.shape:
        shape = tuple(getattr(given, "shape", ()))
        raise ValueError(f"{key!r} has the shape {shape}, but must have {target.shape}")
    if given.dtype.kind not in "biufV" or (given.dtype.kind in "fV") != (target.dtype.kind == "f"):
        raise ValueError(f"{key!r} is of {given.dtype}, but must be like {target.dtype}")


def _found(kind: type, items: Iterable[tuple[object, object]]) -> Iterator[tuple[str, Any]]:
    """Yield the objects of a kind with their dotted names, also from lists, tuples and dicts."""
    for name, value in items:
        if isinstance(value, kind):
            yield str(name), value
        elif isinstance(value, (list, tuple, dict)):
            inside = value.items() if isinstance(value, dict) else enumerate(value)
            yield from ((f"{name}.{key}", x) for key, x in _found(kind, inside))


class Restorable:
    """The base of what is saved beside a model: optimisers, schedules, loaders and trainers."""

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Resume from what `state_dict` gave.

        If that does not fit, raise an error and change nothing.
        """
        self._loader(state_dict)()

    def _loader(self, state: dict[str, Any], /) -> Callable[[], None]:
        """Check a state, and return the function that loads it."""
        raise NotImplementedError


class Module:
    """A layer or a model. A subclass sets its attributes, and defines ``forward``.

    An attribute that is one of our arrays is a parameter, unless `register_buffer` has set it or it
    is a tracked result. One that is a module is a part of this one. Either may also be inside
    lists, tuples and dicts.

    Attributes
    ----------
    training : bool
        Whether dropout and batch normalisation act as in training.
    """

    training = True
    _buffers: tuple[str, ...] = ()

    def forward(self, *args: Any, **options: Any) -> Any:
        """Return the result for some inputs."""
        raise NotImplementedError(f"{type(self).__name__} has to define forward")

    def __call__(self, *args: object, **options: object) -> Any:
        """Call `forward`, with any ndarrays wrapped on the device of the parameters."""
        if any(type(x) is np.ndarray for x in (*args, *options.values())):
            args, options = map_instances(self._wrapped, (args, options), np.ndarray)
        return self.forward(*args, **options)

    def _wrapped(self, plain: NDArray[Any]) -> Any:
        prototype = holder([next((array for _, array, _ in self._arrays()), None)])
        return placed(plain) if prototype is None else copied_to(prototype, plain)

    def register_buffer(self, name: str, data: ArrayLike | None) -> None:
        """Set an attribute to an array that is saved and moved, but not trained."""
        self._buffers = *self._buffers, name
        setattr(self, name, data if data is None or isinstance(data, Array) else placed(data))

    def named_children(self) -> Iterator[tuple[str, "Module"]]:
        """Yield the modules directly inside this one, with their names."""
        return _found(Module, vars(self).items())

    def named_modules(self, prefix: str = "") -> Iterator[tuple[str, "Module"]]:
        """Yield this module and all inside it, with their dotted names."""
        yield prefix, self
        for name, child in self.named_children():
            yield from child.named_modules(f"{prefix}.{name}" if prefix else name)

    def modules(self) -> Iterator["Module"]:
        """Yield this module and all inside it, once each."""
        yield from {id(module): module for _, module in self.named_modules()}.values()

    def _arrays(self) -> Iterator[tuple[str, Array, bool]]:
        """Yield each array with its key, and whether it is a buffer."""
        for prefix, module in self.named_modules():
            for name, array in _found(Array, vars(module).items()):
                is_buffer = name in module._buffers
                if is_buffer or array.is_leaf:
                    yield f"{prefix}.{name}" if prefix else name, array, is_buffer

    def named_parameters(self) -> Iterator[tuple[str, Array]]:
        """Yield the parameters with their keys. One that is shared comes once."""
        seen = set()
        for key, array, is_buffer in self._arrays():
            if not is_buffer and id(array) not in seen:
                seen.add(id(array))
                yield key, array

    def parameters(self) -> Iterator[Array]:
        """Yield the parameters, for an optimiser."""
        return (array for _, array in self.named_parameters())

    def state_dict(self) -> dict[str, Any]:
        """Return the parameters and buffers by PyTorch's keys, as views that are not tracked."""
        return {key: array.detach() for key, array, _ in self._arrays()}

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True) -> None:
        """Copy in arrays or tensors. If any does not fit, raise an error and change nothing.

        Parameters
        ----------
        state_dict : mapping
            As `state_dict` gives it.
        strict : bool, default True
            Whether a missing or a surplus key is an error.
        """
        self._loader(state_dict, strict)()

    def _loader(self, state: Mapping[str, Any], strict: bool = True) -> Callable[[], None]:
        """Check a state, and return the function that loads it."""
        own = {key: array for key, array, _ in self._arrays()}
        if strict and (missing := own.keys() - state.keys()):
            raise ValueError(f"the state lacks {_listed(missing)}")
        if strict and (surplus := state.keys() - own.keys()):
            raise ValueError(f"the model has no use for {_listed(surplus)}")
        given = {key: np.array(without_torch(value_of(state[key]))) for key in own if key in state}
        for key, values in given.items():
            check_fit(key, own[key], values)

        def load() -> None:
            with no_grad():
                for key, values in given.items():
                    own[key][...] = values.astype(own[key].dtype, copy=False)

        return load

    def _convert(self, convert: Callable[[Array], Array]) -> Self:
        for array in {id(array): array for _, array, _ in self._arrays()}.values():
            replace_value(array, convert(value_of(array)))
        return self

    def to_device(self, device: str) -> Self:
        """Move the parameters and buffers, and return the module. An optimiser follows."""
        devices.find(device)
        return self._convert(lambda x: x.to_device(device))

    def astype(self, dtype: DTypeLike) -> Self:
        """Convert the floats among the parameters and buffers, and return the module."""
        if np.dtype(dtype).kind != "f":
            raise TypeError(f"a module holds floats, not {np.dtype(dtype)}; see quantize")
        return self._convert(lambda x: x.astype(dtype, copy=False) if x.dtype.kind == "f" else x)

    def train(self, mode: bool = True) -> Self:
        """Set `training` here and in all parts, and return the module."""
        self.training = mode
        for _, child in self.named_children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        """Do ``train(False)``."""
        return self.train(False)

    def zero_grad(self) -> None:
        """Forget the gradients of the parameters."""
        for parameter in self.parameters():
            parameter.grad = None

    def __repr__(self) -> str:
        public = {k: v for k, v in vars(self).items() if k[0] != "_" and k != "training"}
        simple = int, float, str, tuple
        options = (f"{k}={v!r}" for k, v in public.items() if isinstance(v, simple))
        parts = "".join(f"\n({name}): {child!r}" for name, child in self.named_children())
        inside = ", ".join(options) + parts.replace("\n", "\n  ") + "\n" * bool(parts)
        return f"{type(self).__name__}({inside})"


def _listed(keys: Iterable[str]) -> str:
    return ", ".join(sorted(map(repr, keys)))


def without_torch(value: object) -> Any:
    """Return a tensor of PyTorch's as an ndarray, and anything else as it is."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(value, torch.Tensor):
        return value
    return (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)


def _as_layer(module: Module) -> Module:
    if not isinstance(module, Module):
        raise TypeError(f"Sequential takes modules, as separate arguments, not {module!r}")
    return module


class Sequential(Module):
    """Modules that each take the result of the one before. Their names are their positions."""

    def __init__(self, *modules: Module) -> None:
        for module in modules:
            self.append(module)

    def append(self, module: Module) -> Self:
        """Add a module at the end."""
        setattr(self, str(len(self)), _as_layer(module))
        return self

    def _layers(self) -> dict[str, Module]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Module)}

    def __iter__(self) -> Iterator[Module]:
        return iter(self._layers().values())

    def __len__(self) -> int:
        return len(self._layers())

    def __getitem__(self, key: int | slice) -> Any:
        return Sequential(*list(self)[key]) if isinstance(key, slice) else list(self)[key]

    def __setitem__(self, position: int, module: Module) -> None:
        setattr(self, list(self._layers())[position], _as_layer(module))

    def forward(self, input: Any) -> Any:
        """Pass an input through all the modules."""
        for module in self:
            input = module(input)
        return input
