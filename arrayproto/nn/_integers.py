"""Rounding to integers with a scale, which is symmetric about zero."""

from typing import Any

import numpy as np

from arrayproto.nn._module import Module
from arrayproto.nn._operations import Tensor, differentiable


def codes_and_scale(x: Tensor, dtype: str, over: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    """Return the integer codes, still as floats, and a scale that is shared along `over`."""
    largest = abs(x).max(over, keepdims=True)
    scale = np.where(largest == 0, 1, largest / int(np.iinfo(dtype).max))
    return np.rint(x / scale), scale


@differentiable(x=lambda g: g)
def _as_if_quantized(x: Tensor, dtype: str, over: tuple[int, ...]) -> Tensor:
    """Quantise an array and dequantise it again. The gradient passes straight through."""
    codes, scale = codes_and_scale(x, dtype, over)
    return codes * scale


class Quantizable(Module):
    """A layer that multiplies by weights, whose first axis is that of its output channels.

    Once the weights are integers, the buffers ``weight_codes`` and ``weight_scale`` hold them, and
    ``weight`` gives read-only floats.

    Attributes
    ----------
    quantized : str or None
        The integers that its weights and inputs are rounded to.
    """

    quantized: str | None = None
    _weight_name = "weight"

    def __getattr__(self, name: str) -> Any:
        own = vars(self)
        if name != self._weight_name or f"{name}_codes" not in own:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        floats = own[f"{name}_codes"] * own[f"{name}_scale"]
        floats.setflags(write=False)
        return floats

    def _integers(self) -> tuple[Any, Any]:
        """Return the codes of the weights and their scale. Both are None while those are floats."""
        own, name = vars(self), self._weight_name
        return own.get(f"{name}_codes"), own.get(f"{name}_scale")

    def _operands(self, input: Tensor) -> tuple[Tensor, Tensor]:
        """Return the input and the weights for the product, rounded if the layer is quantised."""
        weight = getattr(self, self._weight_name)
        if self.quantized is None:
            return input, weight
        # A scale for each vector or image keeps a result from depending on the rest of its batch.
        over = tuple(range(1 - weight.ndim, 0))
        if self._weight_name in vars(self):
            weight = _as_if_quantized(weight, self.quantized, over)
        return _as_if_quantized(input, self.quantized, over), weight
