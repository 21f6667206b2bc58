"""The layers that have parameters. These are initialised as in PyTorch, in float32."""

import math
from typing import Any

import numpy as np

from arrayproto.backends.interface.array import Array
from arrayproto.nn import _byte_products, _heads
from arrayproto.nn import functional as F
from arrayproto.nn._context import GENERATOR, NARROW
from arrayproto.nn._integers import Quantizable
from arrayproto.nn._module import Module, Parameter
from arrayproto.nn._operations import Tensor, product
from arrayproto.nn._windows import Size, as_pair, channels_first, channels_last


def _uniform(bound: float, *shape: int) -> Array:
    return Parameter(GENERATOR.uniform(-bound, bound, shape).astype(np.float32))


def _filled(value: float, shape: Size) -> Any:
    return Parameter(np.full(shape, value, np.float32))


def _check_sizes(**sizes: object) -> None:
    for name, size in sizes.items():
        if not isinstance(size, int | np.integer) or size < 1:
            raise ValueError(f"{name} must be a positive integer, not {size!r}")


def _linear(layer: Quantizable, input: Tensor, bias: Any, rows: slice | None = None) -> Any:
    """Apply a layer's weights, or some of their rows."""

    def chosen(weights: Any) -> Any:
        return weights if rows is None else weights[rows]

    codes, scale = layer._integers()
    if (
        input.ndim
        and _byte_products.serves(input, codes, scale)
        and input.shape[-1] == codes.shape[1]
    ):
        result = _byte_products.multiplied(input, chosen(codes), chosen(scale))
        return result if bias is None else result + bias
    input, weight = layer._operands(input)
    return F.linear(input, chosen(weight), bias)


class Weighted(Quantizable):
    """A layer with one weight and one bias."""

    weight: Array
    bias: Any = None
    _channel_axis = -1

    def _initialize(self, bias: bool, *shape: int) -> None:
        bound = 1 / math.sqrt(math.prod(shape[1:]))
        self.weight = _uniform(bound, *shape)
        self.bias = _uniform(bound, shape[0]) if bias else None


class Linear(Weighted):
    """``input @ weight.T + bias``, over the last axis.

    Parameters
    ----------
    in_features, out_features : int
        The length of that axis before and after.
    bias : bool, default True
        Whether there is a bias.
    """

    def __init__(self, in_features: int, out_features: int, bias: bool = True) -> None:
        _check_sizes(in_features=in_features, out_features=out_features)
        self.in_features, self.out_features = in_features, out_features
        self._initialize(bias, out_features, in_features)

    def forward(self, input: Tensor) -> Any:
        """Apply the layer."""
        return _linear(self, input, self.bias)


class Conv2D(Weighted):
    """A convolution over NCHW images.

    Parameters
    ----------
    in_channels, out_channels : int
        The channels before and after.
    kernel_size, stride, padding, dilation : int or pair
        The window. `padding` may also be ``"same"`` or ``"valid"``.
    groups : int, default 1
        Into how many separate convolutions the channels are divided.
    bias : bool, default True
        Whether there is a bias.
    """

    _channel_axis = 1

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size | str = 0,
        dilation: Size = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        _check_sizes(in_channels=in_channels, out_channels=out_channels, groups=groups)
        if in_channels % groups or out_channels % groups:
            raise ValueError(f"groups={groups} must divide both numbers of channels")
        F._window(kernel_size, stride, padding, dilation)
        self.in_channels, self.out_channels = in_channels, out_channels
        self.kernel_size = as_pair(kernel_size, "kernel_size")
        self.stride, self.padding, self.dilation, self.groups = stride, padding, dilation, groups
        self._initialize(bias, out_channels, in_channels // groups, *self.kernel_size)

    def forward(self, input: Tensor) -> Any:
        """Apply the layer."""
        (codes, scale), options = self._integers(), (self.stride, self.padding, self.dilation)
        if not _byte_products.serves(input, codes, scale):
            x, weight = self._operands(input)
            return F.conv2d(x, weight, self.bias, *options, self.groups)
        F._check_images(input, codes.shape[1] * self.groups)
        window = F._window(codes.shape[2:], *options)
        result = _byte_products.convolved(channels_last(input), codes, scale, window, self.groups)
        return channels_first(result if self.bias is None else result + self.bias)


class BatchNorm(Module):
    """Normalises each channel over the batch and any further axes, as ``BatchNorm2d`` does.

    Parameters
    ----------
    num_features : int
        The channels, which are on axis 1.
    eps : float, default 1e-5
        The constant that is added to the variance.
    momentum : float, default 0.1
        The weight of each batch in the running statistics, which evaluation uses.
    affine : bool, default True
        Whether a weight and a bias follow.
    """

    running_mean: Array
    running_var: Array
    num_batches_tracked: Array

    def __init__(
        self, num_features: int, eps: float = 1e-5, momentum: float = 0.1, affine: bool = True
    ) -> None:
        _check_sizes(num_features=num_features)
        self.num_features, self.eps, self.momentum = num_features, eps, float(momentum)
        self.weight, self.bias = (_filled(x, num_features) if affine else None for x in (1, 0))
        self.register_buffer("running_mean", np.zeros(num_features, np.float32))
        self.register_buffer("running_var", np.ones(num_features, np.float32))
        self.register_buffer("num_batches_tracked", np.zeros((), np.int64))

    def forward(self, input: Tensor) -> Any:
        """Apply the layer."""
        arrays = self.running_mean, self.running_var, self.weight, self.bias
        result = F.batch_norm(input, *arrays, self.training, self.momentum, self.eps)
        if self.training:
            count = self.num_batches_tracked.reshape(1)
            count += 1
        return result


class LayerNorm(Module):
    """Normalises over the last axes.

    Parameters
    ----------
    normalized_shape : int or tuple
        The shape of those axes.
    eps : float, default 1e-5
        The constant that is added to the variance.
    elementwise_affine, bias : bool, default True
        Whether a weight follows, and with it a bias.
    """

    def __init__(
        self,
        normalized_shape: Size,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
    ) -> None:
        self.normalized_shape, self.eps = normalized_shape, eps
        self.weight = _filled(1, normalized_shape) if elementwise_affine else None
        self.bias = _filled(0, normalized_shape) if elementwise_affine and bias else None

    def forward(self, input: Tensor) -> Any:
        """Apply the layer."""
        return F.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


class Embedding(Module):
    """A table with a vector for each integer.

    Parameters
    ----------
    num_embeddings, embedding_dim : int
        Its rows and columns.
    padding_idx : int, optional
        A row that starts as zeros, and is not trained.
    """

    def __init__(
        self, num_embeddings: int, embedding_dim: int, padding_idx: int | None = None
    ) -> None:
        _check_sizes(num_embeddings=num_embeddings, embedding_dim=embedding_dim)
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        table = GENERATOR.standard_normal((num_embeddings, embedding_dim), np.float32)
        table[[] if padding_idx is None else padding_idx] = 0
        self.weight, self.padding_idx = Parameter(table), padding_idx

    def forward(self, input: Tensor) -> Any:
        """Apply the layer."""
        return F.embedding(input, self.weight, self.padding_idx)


class MultiHeadAttention(Quantizable):
    """Attention with several heads, as PyTorch's ``MultiheadAttention``.

    Parameters
    ----------
    embed_dim, num_heads : int
        The features, and how many heads divide them.
    dropout : float, default 0
        The probability of dropping each attention weight, in training.
    bias : bool, default True
        Whether the projections have biases.
    batch_first : bool, default False
        Whether inputs are (batch, position, feature) instead of (position, batch, feature).
    """

    _weight_name = "in_proj_weight"

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        *,
        batch_first: bool = False,
    ) -> None:
        _check_sizes(embed_dim=embed_dim, num_heads=num_heads)
        if embed_dim % num_heads:
            raise ValueError(f"num_heads={num_heads} must divide embed_dim={embed_dim}")
        self.embed_dim, self.num_heads = embed_dim, num_heads
        self.dropout, self.batch_first = dropout, batch_first
        self.in_proj_weight = _uniform(math.sqrt(1.5 / embed_dim), 3 * embed_dim, embed_dim)
        self.in_proj_bias = _filled(0, 3 * embed_dim) if bias else None
        self.out_proj = Linear(embed_dim, embed_dim, bias=False)
        self.out_proj.bias = _filled(0, embed_dim) if bias else None

    @property
    def _order(self) -> tuple[int, ...]:
        """The order that makes a split input (batch, head, position, feature)."""
        return (0, 2, 1, 3) if self.batch_first else (1, 2, 0, 3)

    def _projection(self, input: Tensor, number: int) -> Any:
        """Return a projection as (batch, head, position, feature)."""
        rows = slice(number * self.embed_dim, (number + 1) * self.embed_dim)
        bias = None if self.in_proj_bias is None else self.in_proj_bias[rows]
        return _heads.split(_linear(self, input, bias, rows), self.num_heads, self._order)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Any, Any]:
        """Return the result, and the weights or None. A boolean mask is True where not to look."""
        if {query.ndim, key.ndim, value.ndim} != {3}:
            raise ValueError(f"attention takes arrays of three axes, not of shape {query.shape}")
        if query is key is value:  # One product is quicker than three.
            together = _linear(self, query, self.in_proj_bias)
            queries, keys, values = _heads.split_thirds(together, self.num_heads, self._order)
        else:
            queries, keys, values = map(self._projection, (query, key, value), range(3))
        masks = [] if key_padding_mask is None else [key_padding_mask[:, None, None]]
        if attn_mask is not None:
            by_head = (-1, self.num_heads, *attn_mask.shape[1:])
            masks.append(attn_mask if attn_mask.ndim == 2 else attn_mask.reshape(by_head))
        masks = [~mask if mask.dtype == bool else mask for mask in masks]
        weights = F._attention_weights(queries, keys, masks, is_causal, None)
        weights = F.dropout(weights, self.dropout, self.training)
        mixed = product(weights, values, NARROW.get())
        result = self.out_proj(_heads.joined(mixed, self._order))
        if not need_weights:
            return result, None
        return result, weights.mean(1) if average_attn_weights else weights
