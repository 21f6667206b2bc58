"""NumPy code as a layer of a PyTorch model."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from arrayproto.autodiff.tape import assigned
from arrayproto.autodiff.torch_bridge.conversion import as_tensor
from arrayproto.autodiff.torch_bridge.operators import IN_LAYER
from arrayproto.autodiff.tracks import OURS, as_array
from arrayproto.autodiff.transforms import vjp
from arrayproto.backends.api import from_dlpack
from arrayproto.common.providers import public
from arrayproto.common.trees import leaves_of, rebuilt
from arrayproto.core.handle import Duck

_Flat = Callable[..., list[Any]]  # from arrays to a list of arrays


def _copied(tensor: torch.Tensor) -> object:
    return from_dlpack(tensor.detach().resolve_conj().resolve_neg(), copy=True)


def _differentiated(function: _Flat, arrays: Sequence[object], wanted: Sequence[bool]) -> Any:
    """Return `vjp` of a function, by the `wanted` ones of its arguments."""

    def of_wanted(*varying: object) -> list[Duck]:
        given = iter(varying)
        with torch.enable_grad(), assigned(IN_LAYER, True):
            return function(*(next(given) if w else x for x, w in zip(arrays, wanted, strict=True)))

    return vjp(of_wanted, *(x for x, is_wanted in zip(arrays, wanted, strict=True) if is_wanted))


class _Call(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, function: _Flat, *tensors: torch.Tensor) -> tuple[Any, ...]:
        arrays, context.function = list(map(_copied, tensors)), function
        context.save_for_backward(*tensors)
        results, context.pullback = _differentiated(function, arrays, context.needs_input_grad[1:])
        return tuple(as_tensor(as_array(result, arrays)) for result in results)

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> tuple[Any, ...]:
        wanted, function = context.needs_input_grad[1:], context.function
        if torch.is_grad_enabled():  # for a higher derivative, this pass is itself a layer

            def pulled(*arrays: object) -> list[Any]:
                pullback = _differentiated(function, arrays[: len(wanted)], wanted)[1]
                return list(pullback(list(arrays[len(wanted) :])))

            found = iter(_Call.apply(pulled, *context.saved_tensors, *gradients))
        else:
            seeds = list(map(_copied, gradients))
            found = (as_tensor(as_array(each, seeds)) for each in context.pullback(seeds))
        return None, *(next(found) if is_wanted else None for is_wanted in wanted)


@public
class NumpyLayer(torch.nn.Module):  # type: ignore[misc]
    """What `torch_layer` returns."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *args: object, **options: object) -> Any:
        """Call the function."""
        leaves = leaves_of((args, options))
        tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
        if not tensors:
            raise TypeError("a torch_layer needs a tensor among its arguments")
        structure: object = None

        def flat(*arrays: object) -> list[Any]:
            nonlocal structure
            given = iter(arrays)
            wrapped = (next(given) if isinstance(x, torch.Tensor) else x for x in leaves)
            own_args, own_options = rebuilt((args, options), wrapped)
            result = self.function(*own_args, **own_options)
            parts = leaves_of(result)
            structure = rebuilt(result, [0] * len(parts))
            return [x if isinstance(x, OURS) else as_array(np.array(x), arrays) for x in parts]

        if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
            outputs = _Call.apply(flat, *tensors)
        else:
            outputs = list(map(as_tensor, flat(*map(_copied, tensors))))
        return rebuilt(structure, outputs)

    def extra_repr(self) -> str:
        """Name the function."""
        return str(getattr(self.function, "__name__", self.function))
