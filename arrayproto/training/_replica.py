"""One step of training, as a single process takes it. Each parallel mode overrides a part."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from arrayproto.autodiff.tape import assigned
from arrayproto.autodiff.tracks import holder, value_of
from arrayproto.backends.mixed.formats import FORMATS
from arrayproto.nn._context import NARROW
from arrayproto.nn._layers import BatchNorm
from arrayproto.nn._module import Module
from arrayproto.optim._clipping import clipping_factor, scale_gradients, squared_norm
from arrayproto.optim._optimizers import Optimizer

Batch = tuple[Any, ...]
Metric = Callable[[Any, Any], Any]  # takes a model's output and the target, as a loss does too


class StepOptions(NamedTuple):
    """How to take a step.

    Attributes
    ----------
    narrow : str or None
        The type that the operands of products are rounded to.
    scale : float
        What the loss is multiplied by for the backward pass.
    max_norm : float or None
        The limit on the gradients.
    keeps_outputs : bool
        Whether the result includes the model's outputs.
    """

    narrow: str | None
    scale: float
    max_norm: float | None
    keeps_outputs: bool


class StepResult(NamedTuple):
    """For each batch its loss and its outputs, and whether the optimiser has taken the step."""

    losses: list[float]
    outputs: list[Any]
    has_stepped: bool


def is_summed(loss: Metric) -> bool:
    """Tell whether a loss is a sum over its batch, and not a mean."""
    return getattr(loss, "reduction", "mean") == "sum"


def loss_of(function: Metric, output: object, target: object) -> Any:
    """Return the loss, once it is known to be a scalar."""
    if type(target) is np.ndarray:
        target = holder([output])._adopted(target.copy())
    loss = function(output, target)
    if np.shape(loss):
        raise ValueError(f"the loss must be a scalar, not of shape {np.shape(loss)}")
    return loss


class Replica:
    """A model with its optimiser and its loss."""

    def __init__(self, model: Module, optimizer: Optimizer, loss: Metric) -> None:
        self.model, self.optimizer, self.loss = model, optimizer, loss
        self.trained = [x for group in optimizer.param_groups for x in group["params"]]
        # The optimiser does not forget the gradients of parameters that it has not been given.
        ours = set(map(id, self.trained))
        self._untrained = [x for x in model.parameters() if id(x) not in ours]
        norms = (layer for layer in model.modules() if isinstance(layer, BatchNorm))
        self._statistics = [getattr(layer, name) for layer in norms for name in layer._buffers]

    def weight_of_rows(self, rows: int, total: int) -> float:
        """Return the weight of the loss over some rows in that over all of them."""
        return 1.0 if is_summed(self.loss) else rows / total

    def backpropagate(self, batch: Batch, factor: float) -> tuple[Any, Any]:
        """Add `factor` times a batch's gradients to the parameters'. Return its loss and output."""
        output = self.model(*batch[:-1])
        loss = loss_of(self.loss, output, batch[-1])
        (loss if factor == 1 else loss * factor).backward()
        return value_of(loss), output

    def combine_gradients(self) -> None:
        """Complete the gradients, after the last batch of a step."""

    def squared_norm(self) -> float:
        """Return the sum of the squares of all the optimiser's gradients."""
        return squared_norm(self.trained)

    def step(self, batches: list[Batch], options: StepOptions) -> StepResult:
        """Take one step for some batches together, unless a loss or a gradient is not finite."""
        self.optimizer.zero_grad()
        statistics = [array.copy() for array in self._statistics]
        total, losses, outputs = sum(len(batch[-1]) for batch in batches), [], []
        narrow = FORMATS[options.narrow] if options.narrow else None
        with assigned(NARROW, narrow), np.errstate(all="ignore"):
            for batch in batches:
                factor = options.scale * self.weight_of_rows(len(batch[-1]), total)
                loss, output = self.backpropagate(batch, factor)
                losses.append(loss)
                outputs.append(value_of(output) if options.keeps_outputs else None)
            self.combine_gradients()
            is_checked = options.scale != 1 or options.max_norm is not None
            norm = math.sqrt(self.squared_norm()) / options.scale if is_checked else 0.0
        for parameter in self._untrained:
            parameter.grad = None
        losses = list(map(float, losses))
        if not all(map(math.isfinite, losses)):
            for array, before in zip(self._statistics, statistics, strict=True):
                array[...] = before
        if not all(map(math.isfinite, [norm, *losses])):
            return StepResult(losses, outputs, has_stepped=False)
        factor = 1.0 if options.max_norm is None else clipping_factor(norm, options.max_norm)
        scale_gradients(self.trained, factor / options.scale)
        self.optimizer.step()
        return StepResult(losses, outputs, has_stepped=True)
