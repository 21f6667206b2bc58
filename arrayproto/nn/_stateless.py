"""The layers and losses that only call a function, with options that they keep as attributes."""

import inspect
from typing import Any, ClassVar

from arrayproto.core.registry import Function
from arrayproto.nn import functional as F
from arrayproto.nn._module import Module
from arrayproto.nn._operations import Tensor


class _Calls(Module):
    """A module whose options are the parameters of a function that follow its `operands`."""

    _function: ClassVar[Function]
    __signature__: ClassVar[inspect.Signature]

    def __init_subclass__(cls, function: Function | None = None, operands: int = 1) -> None:
        if function is not None:
            options = list(inspect.signature(function).parameters.values())[operands:]
            cls._function, cls.__signature__ = staticmethod(function), inspect.Signature(options)

    def __init__(self, *args: object, **options: object) -> None:
        try:
            bound = self.__signature__.bind(*args, **options)
        except TypeError as error:
            raise TypeError(f"{type(self).__name__}: {error}") from None
        bound.apply_defaults()
        vars(self).update(bound.arguments)

    def forward(self, *operands: object) -> Any:
        """Apply the function."""
        options = {name: getattr(self, name) for name in self.__signature__.parameters}
        return type(self)._function(*operands, **options)


class ReLU(_Calls, function=F.relu):
    """The positive part."""


class LeakyReLU(_Calls, function=F.leaky_relu):
    """The input, scaled by `negative_slope` where it is negative."""


class Sigmoid(_Calls, function=F.sigmoid):
    """The logistic function."""


class Tanh(_Calls, function=F.tanh):
    """The hyperbolic tangent."""


class GELU(_Calls, function=F.gelu):
    """The input times its normal distribution function. `approximate` may be ``"tanh"``."""


class Softmax(_Calls, function=F.softmax):
    """Exponentials that add up to one along the axis `dim`."""


class MaxPool2D(_Calls, function=F.max_pool2d):
    """The maximum of each window of NCHW images."""


class AvgPool2D(_Calls, function=F.avg_pool2d):
    """The mean of each window of NCHW images."""


class MSELoss(_Calls, function=F.mse_loss, operands=2):
    """The mean squared error."""


class CrossEntropyLoss(_Calls, function=F.cross_entropy, operands=2):
    """The cross entropy of logits, whose classes are on axis 1, with labels or probabilities."""


class Flatten(Module):
    """Merges the axes from `start_dim` to `end_dim` into one: by default, all but the batch."""

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, input: Tensor) -> Any:
        """Apply the layer."""
        return F.flatten(input, self.start_dim, self.end_dim)


class Dropout(Module):
    """In training, zeroes each element with probability `p`, and scales the others up."""

    def __init__(self, p: float = 0.5) -> None:
        F._check_probability(p)
        self.p = p

    def forward(self, input: Tensor) -> Any:
        """Apply the layer."""
        return F.dropout(input, self.p, self.training)
