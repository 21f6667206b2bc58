"""Wrap an array and keep calling NumPy: the work runs as fused kernels.

>>> import numpy as np
>>> import arrayproto as ap
>>> x = ap.wrap(np.zeros((2, 3)))
>>> np.asarray(np.exp(-x * x).sum(axis=1))
array([3., 3.])
"""

import sys
from importlib import import_module
from typing import TYPE_CHECKING

from arrayproto import jit
from arrayproto.common import VERSION, providers
from arrayproto.common.devices import KINDS
from arrayproto.common.settings import config

if TYPE_CHECKING:
    from arrayproto.autodiff.checking import check_grad
    from arrayproto.autodiff.checkpoints import checkpoint
    from arrayproto.autodiff.jacobians import hessian, hvp, jacobian
    from arrayproto.autodiff.tape import no_grad
    from arrayproto.autodiff.torch_bridge import torch_layer
    from arrayproto.autodiff.transforms import grad, jvp, value_and_grad, vjp
    from arrayproto.backends.api import evaluate, from_dlpack, wrap
    from arrayproto.backends.auto.array import AutoDevice, AutoDeviceConfig
    from arrayproto.backends.cpu import JITConfig, JITEnabledArray
    from arrayproto.backends.distributed import DistributedConfig, DistributedNdarray
    from arrayproto.backends.gpu import GPUConfig, GPUNdarray
    from arrayproto.backends.interface.array import Array
    from arrayproto.backends.mixed.config import MixedPrecisionConfig
    from arrayproto.backends.mixed_precision import MixedPrecisionArray
    from arrayproto.common.devices import devices
    from arrayproto.common.errors import (
        ArrayProtoError,
        BackendUnavailableError,
        DeviceMismatchError,
        FallbackError,
        FallbackWarning,
        GradientError,
        PrecisionWarning,
    )
    from arrayproto.frontend.acceleration import accelerate
    from arrayproto.frontend.catalogue import registered_functions
    from arrayproto.frontend.explanation import explain
    from arrayproto.frontend.profiling.report import profile
    from arrayproto.nn._onnx import export_onnx
    from arrayproto.nn._persistence import load, save
    from arrayproto.nn._quantization import quantize
    from arrayproto.protocol import array_function, implements

__version__ = VERSION

__all__ = [
    "Array",
    "ArrayProtoError",
    "AutoDevice",
    "AutoDeviceConfig",
    "BackendUnavailableError",
    "DeviceMismatchError",
    "DistributedConfig",
    "DistributedNdarray",
    "FallbackError",
    "FallbackWarning",
    "GPUConfig",
    "GPUNdarray",
    "GradientError",
    "JITConfig",
    "JITEnabledArray",
    "MixedPrecisionArray",
    "MixedPrecisionConfig",
    "PrecisionWarning",
    "accelerate",
    "array_function",
    "check_grad",
    "checkpoint",
    "config",
    "devices",
    "evaluate",
    "explain",
    "export_onnx",
    "from_dlpack",
    "grad",
    "hessian",
    "hvp",
    "implements",
    "jacobian",
    "jit",
    "jvp",
    "load",
    "no_grad",
    "profile",
    "quantize",
    "registered_functions",
    "save",
    "torch_layer",
    "value_and_grad",
    "vjp",
    "wrap",
]

# By module, the names that it gives this one. A module is imported when one of them is first used.
# Those that `__all__` lacks are private, and pickles find them here.
_NAMES = {
    "autodiff.checking": "check_grad",
    "autodiff.checkpoints": "checkpoint",
    "autodiff.jacobians": "hessian hvp jacobian",
    "autodiff.tape": "no_grad",
    "autodiff.torch_bridge": "torch_layer",
    "autodiff.torch_bridge.layers": "NumpyLayer",
    "autodiff.transforms": "grad jvp value_and_grad vjp",
    "backends.api": "evaluate from_dlpack wrap",
    "backends.auto.array": "AutoDevice AutoDeviceConfig",
    "backends.cpu": "JITEnabledArray JITConfig",
    "backends.distributed": "DistributedConfig DistributedNdarray",
    "backends.gpu": "GPUConfig GPUNdarray",
    "backends.interface.array": "Array",
    "backends.mixed.config": "MixedPrecisionConfig",
    "backends.mixed_precision": "MixedPrecisionArray",
    "common.devices": "devices",
    "common.display": "Text",
    "common.errors": """ArrayProtoError BackendUnavailableError DeviceMismatchError
        FallbackError FallbackWarning GradientError PrecisionWarning""",
    "common.hooks": "Event",
    "common.settings": "Settings",
    "frontend.acceleration": "accelerate",
    "frontend.catalogue": "registered_functions Registration",
    "frontend.explanation": "explain",
    "frontend.expressions.parsing": "ExpressionError",
    "frontend.profiling.report": "profile",
    "frontend.source.compiling": "new_site",
    "nn._onnx": "export_onnx",
    "nn._onnx.graph": "ExportError",
    "nn._persistence": "load save CheckpointError",
    "nn._quantization": "quantize QuantizedArray",
    "numpy._generators": "_Shuffle _Threaded",
    "numpy._makers": "Maker _Conversion _Indexer",
    "protocol": "array_function implements",
}
_MODULE_OF = {name: module for module, names in _NAMES.items() for name in names.split()}

# Lower layers reach higher ones only through these two tables.
KINDS.update(
    dict.fromkeys(["cpu", "wasm"], "arrayproto.backends.cpu")
    | dict.fromkeys(["cuda", "rocm", "opencl", "webgpu", "metal"], "arrayproto.backends.gpu"),
    auto="arrayproto.backends.auto.array",
    distributed="arrayproto.backends.distributed",
)
providers.ROLES.update(
    array_api="arrayproto.array_api",
    expressions="arrayproto.frontend.expressions",
    plugins="arrayproto.backends.plugged",
    torch="arrayproto.autodiff.torch_bridge.operators",
    tracking="arrayproto.autodiff.tracked",
)

_SUBPACKAGES = "array_api", "nn", "optim", "plugins", "training"

# Stored pickles name these modules, which have moved. Whatever they name there is found here.
_MOVED = """acceleration api array backends.auto_device catalogue display errors explanation
    expressions expressions.parsing jit.array onnx_export onnx_export.graph persistence placement
    profiling profiling.events profiling.report quantization settings torch_bridge
    torch_bridge.layers"""
_ALIASES = {f"arrayproto.{old}": "arrayproto" for old in _MOVED.split()}
_ALIASES["arrayproto.cli"] = "arrayproto.frontend.cli"  # for the launcher of an editable install
sys.meta_path.insert(0, providers.ModuleAliases(_ALIASES.get))

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in _SUBPACKAGES:
            return import_module(f"arrayproto.{name}")
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'arrayproto' has no attribute {name!r}")
        globals()[name] = getattr(import_module(f"arrayproto.{_MODULE_OF[name]}"), name)
        return globals()[name]


def load_ipython_extension(shell: object) -> None:
    """Do for a notebook's later cells what ``arrayproto run`` does for a script."""
    import_module("arrayproto.frontend.notebook").load(shell)


def unload_ipython_extension(shell: object) -> None:
    """Give later cells NumPy's own module again."""
    import_module("arrayproto.frontend.notebook").unload(shell)


def __dir__() -> list[str]:
    return [*__all__, *_SUBPACKAGES, *(name for name in globals() if name.startswith("__"))]
