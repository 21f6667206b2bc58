"""The layers and losses as functions, with PyTorch's names and order of arguments."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from arrayproto.autodiff.tape import no_grad
from arrayproto.autodiff.tracks import holder, value_of
from arrayproto.core.handle import Duck
from arrayproto.jit.ir.layout import Shape
from arrayproto.nn import _convolution, _operations, _pooling
from arrayproto.nn._context import GENERATOR, NARROW, SHARD
from arrayproto.nn._operations import Tensor, by_channel
from arrayproto.nn._windows import Size, Window2D, as_pair

__all__ = [
    "avg_pool2d",
    "batch_norm",
    "conv2d",
    "cross_entropy",
    "dropout",
    "embedding",
    "flatten",
    "gelu",
    "layer_norm",
    "leaky_relu",
    "linear",
    "log_softmax",
    "max_pool2d",
    "mse_loss",
    "relu",
    "scaled_dot_product_attention",
    "sigmoid",
    "softmax",
    "tanh",
]


def linear(input: Tensor, weight: Tensor, bias: ArrayLike | None = None) -> Any:
    """Return ``input @ weight.T + bias``."""
    if input.shape[-1:] != weight.shape[1:]:
        raise ValueError(f"the input needs {weight.shape[1]} features, not the shape {input.shape}")
    if input.ndim == 1:
        return linear(input[None], weight, bias)[0]
    result = _operations.projected(input, weight, NARROW.get())
    return result if bias is None else result + bias


def _shaped(x: Tensor, shape: Shape) -> Any:
    return x if x.shape == shape else x.reshape(shape)


def _as_vector(x: Tensor) -> Any:
    return _shaped(x, (x.size,))


def _check_images(input: Tensor, channels: int | None = None) -> None:
    if input.ndim != 4 or channels not in (None, input.shape[1]):
        expected = f"(N, {channels or 'C'}, H, W)"
        raise ValueError(f"images must have the shape {expected}, not {input.shape}")


def _window(size: object, stride: object, padding: object, dilation: object) -> Window2D:
    size, dilation = as_pair(size, "kernel_size"), as_pair(dilation, "dilation")
    stride = size if stride is None else as_pair(stride, "stride")
    if padding == "same" and stride == (1, 1):
        rows, columns = ((n - 1) * gap for n, gap in zip(size, dilation, strict=True))
    else:
        rows, columns = (2 * n for n in as_pair(0 if padding == "valid" else padding, "padding", 0))
    pads = (rows // 2, rows - rows // 2), (columns // 2, columns - columns // 2)
    return Window2D(size, stride, pads, dilation)


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Size = 1,
    padding: Size | str = 0,
    dilation: Size = 1,
    groups: int = 1,
) -> Any:
    """Return the cross-correlation of NCHW images with filters of shape (out, in / groups, H, W).

    `padding` may also be ``"valid"``, or with a stride of one, ``"same"``.
    """
    if weight.ndim != 4 or groups < 1 or len(weight) % groups:
        raise ValueError(f"filters of shape {weight.shape} do not make {groups} groups")
    _check_images(input, weight.shape[1] * groups)
    window = _window(weight.shape[2:], stride, padding, dilation)
    result = _convolution.convolution(input, weight, window, groups, NARROW.get())
    return result if bias is None else _operations.shifted(result, _as_vector(bias))


def _pooling_window(input: Tensor, *options: object) -> Window2D:
    _check_images(input)
    window = _window(*options)
    if any(2 * pad > n for (pad, _), n in zip(window.padding, window.size, strict=True)):
        raise ValueError("padding must be at most half of kernel_size")
    return window


def max_pool2d(
    input: Tensor,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    dilation: Size = 1,
) -> Any:
    """Return the maximum of each window of NCHW images. The default stride is the window's size."""
    window = _pooling_window(input, kernel_size, stride, padding, dilation)
    return _pooling.max_pooling(input, window)


def avg_pool2d(
    input: Tensor, kernel_size: Size, stride: Size | None = None, padding: Size = 0
) -> Any:
    """Return the mean of each window of NCHW images, with the padding as zeros."""
    return _pooling.average_pooling(input, _pooling_window(input, kernel_size, stride, padding, 1))


def _mean_and_variance(input: Tensor, axes: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    mean = input.mean(axes, keepdims=True)
    return mean, np.square(input - mean).mean(axes, keepdims=True)


def _moments(input: Tensor, axes: tuple[int, ...]) -> tuple[Tensor, Tensor, int]:
    """Return the mean, the variance and the count, over all the shards of a batch."""
    shard, count = SHARD.get(), input.size // input.shape[1]
    if shard is None:
        return *_mean_and_variance(input, axes), count
    if shard.add_up is None:
        raise ValueError("batch normalisation needs a whole batch; train with micro_batches=1")
    count = count // shard.rows * shard.total
    mean = shard.add_up(input.sum(axes, keepdims=True)) / count
    return mean, shard.add_up(np.square(input - mean).sum(axes, keepdims=True)) / count, count


def batch_norm(
    input: Tensor,
    running_mean: Any,
    running_var: Any,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Any:
    """Normalise each channel, on axis 1. In training that also updates the running statistics."""
    vectors = (x for x in (running_mean, weight) if x is not None)
    if input.ndim < 2 or any(len(x) != input.shape[1] for x in vectors):
        raise ValueError(f"the input's shape {input.shape} has the wrong channels on axis 1")
    axes = (0, *range(2, input.ndim))
    if training:
        mean, variance, count = _moments(input, axes)
        if count < 2:
            raise ValueError("training needs more than one value for each channel")
        with no_grad():
            unbiased = variance * (count / (count - 1))
            for running, new in (running_mean, mean), (running_var, unbiased):
                if running is not None:
                    running += momentum * (value_of(new).reshape(-1) - running)
    else:
        mean, variance = by_channel(running_mean, input.ndim), by_channel(running_var, input.ndim)
    gain = 1 / np.sqrt(variance + eps)
    if training and SHARD.get() is None:
        result = _operations.standardized(input, mean, gain, axes)
        result = result if weight is None else _operations.scaled(result, _as_vector(weight))
    else:
        gain = gain if weight is None else gain * by_channel(weight, input.ndim)
        result = (input - mean) * gain
    return result if bias is None else _operations.shifted(result, _as_vector(bias))


def layer_norm(
    input: Tensor,
    normalized_shape: Size,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Any:
    """Normalise over the last axes, which have `normalized_shape`."""
    shape = tuple(np.array(normalized_shape, ndmin=1).tolist())
    if input.shape[-len(shape) :] != shape:
        raise ValueError(f"the input's shape must end in {shape}, but is {input.shape}")
    axes = tuple(range(input.ndim - len(shape), input.ndim))
    mean, variance = _mean_and_variance(input, axes)
    gain = 1 / np.sqrt(variance + eps)
    result = _operations.standardized(input, mean, gain, axes)
    result = result if weight is None else result * _shaped(weight, shape)
    return result if bias is None else result + _shaped(bias, shape)


def _check_probability(p: float) -> None:
    if not 0 <= p <= 1:
        raise ValueError(f"p must be a chance from 0 to 1, not {p!r}")


def dropout(input: Tensor, p: float = 0.5, training: bool = True) -> Any:
    """Zero each element with probability `p`, and scale the others up."""
    _check_probability(p)
    if not training or not p:
        return input
    # A hash of each position fuses, takes no memory, and is the same on every device.
    shard, keys = SHARD.get(), GENERATOR.integers(2**32, size=2).tolist()
    start = 0 if shard is None else shard.start * input.size // shard.rows
    bits: Duck = np.arange(start, start + input.size, like=holder([input]))
    bits = bits.astype(np.uint32).reshape(input.shape)
    for key, factor, shift in zip(keys, (0x7FEB352D, 0x846CA68B), (15, 16), strict=True):
        bits = (bits ^ key) * factor
        bits = bits ^ (bits >> shift)
    is_kept = bits * 0x9E3779B1 >= min(round(p * 2**32), 2**32 - 1)
    return np.where(is_kept, input * (1 / (1 - p) if p < 1 else 0), 0)


def embedding(input: Tensor, weight: Tensor, padding_idx: int | None = None) -> Any:
    """Return the rows of `weight` at some positions. Row `padding_idx` gets no gradient."""
    rows = _operations.looked_up(weight, input)
    if padding_idx is None or not getattr(rows, "requires_grad", False):
        return rows
    return np.where((input == padding_idx % len(weight))[..., None], rows.detach(), rows)


def _attention_weights(
    query: Tensor, key: Tensor, masks: list[Tensor], is_causal: bool, scale: float | None
) -> Tensor:
    """Return the softmax of the scores. A mask is added to them, or is True where they count."""
    scores = _operations.product(query, key.mT, NARROW.get())
    scores = scores * (1 / math.sqrt(query.shape[-1]) if scale is None else scale)
    if is_causal:
        masks = [*masks, np.tri(*scores.shape[-2:], dtype=bool, like=holder([query]))]
    for mask in masks:
        scores = np.where(mask, scores, -math.inf) if mask.dtype == bool else scores + mask
    return _operations.softened(scores, -1)


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
) -> Any:
    """Return attention over the last two axes. A boolean mask is True where it may attend."""
    masks = [] if attn_mask is None else [attn_mask]
    weights = _attention_weights(query, key, masks, is_causal, scale)
    return _operations.product(dropout(weights, dropout_p), value, NARROW.get())


def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Any:
    """Return an array with a range of its axes merged into one."""
    start, stop = range(input.ndim)[start_dim], range(input.ndim)[end_dim] + 1
    shape = input.shape
    return input.reshape(*shape[:start], math.prod(shape[start:stop]), *shape[stop:])


def relu(input: ArrayLike) -> Any:
    """Return the positive part."""
    return _operations.rectified(input)


def leaky_relu(input: Tensor, negative_slope: float = 0.01) -> Any:
    """Return the input, scaled down where it is negative."""
    return np.where(input > 0, input, input * negative_slope)


def sigmoid(input: Tensor) -> Any:
    """Return the logistic function."""
    return _operations.logistic(input)


def tanh(input: ArrayLike) -> Any:
    """Return the hyperbolic tangent."""
    return np.tanh(input)


def gelu(input: Tensor, approximate: str = "none") -> Any:
    """Return the input times its normal distribution function, or a ``"tanh"`` estimate."""
    if approximate == "none":
        return _operations.gaussian_gate(input)
    if approximate != "tanh":
        raise ValueError(f"approximate must be 'none' or 'tanh', not {approximate!r}")
    return 0.5 * input * (1 + np.tanh(math.sqrt(2 / math.pi) * (input + 0.044715 * input**3)))


def softmax(input: Tensor, dim: int = -1) -> Any:
    """Return exponentials that add up to one along an axis."""
    return _operations.softened(input, dim)


def log_softmax(input: Tensor, dim: int = -1) -> Any:
    """Return the logarithm of `softmax`."""
    return _operations.log_softened(input, dim)


def _reduced(losses: Tensor, reduction: str, weights: Tensor | None = None) -> Any:
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction must be 'mean', 'sum' or 'none', not {reduction!r}")
    if reduction != "mean":
        return losses if reduction == "none" else losses.sum()
    return losses.mean() if weights is None else losses.sum() / weights.astype(losses.dtype).sum()


def mse_loss(input: Tensor, target: ArrayLike, reduction: str = "mean") -> Any:
    """Return the squared differences of two arrays of one shape."""
    if input.shape != (shape := np.shape(target)):
        raise ValueError(f"the input has the shape {input.shape}, and the target {shape}")
    return _reduced(np.square(input - target), reduction)


def cross_entropy(
    input: Tensor,
    target: Any,
    weight: ArrayLike | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Any:
    """Return the cross entropy of logits, whose classes are on axis 1, and their targets.

    The targets are labels or probabilities.
    """
    target = target if hasattr(target, "dtype") else np.asarray(target)
    if input.ndim < 2 or target.shape not in (input.shape, (len(input), *input.shape[2:])):
        raise ValueError(f"logits of shape {input.shape} do not fit a target of {target.shape}")
    count, costs = input.shape[1], -log_softmax(input, 1)
    if weight is not None:
        weight = by_channel(np.ravel(weight), input.ndim)
        costs = costs * weight
    if target.shape == input.shape:
        probabilities = target * (1 - label_smoothing) + label_smoothing / count
        return _reduced((costs * probabilities).sum(1), reduction)
    is_used = target != np.int64(ignore_index)
    classes = np.arange(count, like=holder([input, target]))
    is_label = target[:, None] == by_channel(classes, input.ndim)
    losses = np.where(is_label & is_used[:, None], costs, 0).sum(1)
    if label_smoothing:
        losses = (1 - label_smoothing) * losses + label_smoothing * (costs.mean(1) * is_used)
    weights = is_used if weight is None else (is_label * weight).sum(1) * is_used
    # This waits for a GPU, which has had the forward pass to do while the rest was recorded.
    _operations.check_range(np.where(is_used, target, 0), count, "the labels")
    return _reduced(losses, reduction, weights)
