"""PyTorch's operators on our arrays, and NumPy code in its models. Its modules import PyTorch."""

from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from arrayproto.common.errors import BackendUnavailableError
from arrayproto.common.providers import public


@public
def torch_layer(function: Callable[..., Any]) -> Any:
    """Return a ``torch.nn.Module`` that runs NumPy code, through which PyTorch's gradients flow.

    Parameters
    ----------
    function : callable
        It gets a wrapped copy of each tensor among the module's arguments, on the tensor's device.
        The arrays in its result become tensors.
    """
    if not callable(function):
        raise TypeError(f"torch_layer takes a function, not {type(function).__name__}")
    if find_spec("torch") is None:
        raise BackendUnavailableError("this needs PyTorch; `pip install 'arrayproto[torch]'`")
    return import_module("arrayproto.autodiff.torch_bridge.layers").NumpyLayer(function)
