"""Wrap an array and keep calling NumPy: the work runs as fused kernels.

>>> import numpy as np
>>> import arrayproto as ap
>>> x = ap.wrap(np.zeros((2, 3)))
>>> np.asarray(np.exp(-x * x).sum(axis=1))
array([3., 3.])
"""

from arrayproto import jit
from arrayproto.autodiff import check_grad, checkpoint, grad, jvp, no_grad, value_and_grad, vjp
from arrayproto.autodiff.torch_bridge import torch_layer
from arrayproto.backends import plugged as _plugged  # noqa: F401
from arrayproto.backends.api import evaluate, from_dlpack, wrap
from arrayproto.backends.auto.array import AutoDevice, AutoDeviceConfig
from arrayproto.backends.cpu import JITEnabledArray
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
from arrayproto.common.settings import config
from arrayproto.frontend.acceleration import accelerate
from arrayproto.frontend.catalogue import registered_functions
from arrayproto.frontend.explanation import explain
from arrayproto.frontend.profiling import profile
from arrayproto.nn._onnx import export_onnx
from arrayproto.nn._persistence import load, save
from arrayproto.nn._quantization import quantize
from arrayproto.protocol import array_function, implements
from arrayproto.runtime.cpu.backend import JITConfig

__version__ = "0.1.0"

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
    "implements",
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
