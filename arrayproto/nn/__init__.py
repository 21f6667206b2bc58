"""Layers and losses, with PyTorch's conventions. They are NumPy code, and run anywhere."""

from arrayproto.common.providers import publish as _publish
from arrayproto.nn import functional
from arrayproto.nn._context import manual_seed
from arrayproto.nn._layers import (
    BatchNorm,
    Conv2D,
    Embedding,
    LayerNorm,
    Linear,
    MultiHeadAttention,
)
from arrayproto.nn._module import Module, Parameter, Sequential
from arrayproto.nn._stateless import (
    GELU,
    AvgPool2D,
    CrossEntropyLoss,
    Dropout,
    Flatten,
    LeakyReLU,
    MaxPool2D,
    MSELoss,
    ReLU,
    Sigmoid,
    Softmax,
    Tanh,
)

__all__ = [
    "GELU",
    "AvgPool2D",
    "BatchNorm",
    "Conv2D",
    "CrossEntropyLoss",
    "Dropout",
    "Embedding",
    "Flatten",
    "LayerNorm",
    "LeakyReLU",
    "Linear",
    "MSELoss",
    "MaxPool2D",
    "Module",
    "MultiHeadAttention",
    "Parameter",
    "ReLU",
    "Sequential",
    "Sigmoid",
    "Softmax",
    "Tanh",
    "functional",
    "manual_seed",
]
_publish(globals())
