"""Optimisers, schedules and clipping, with PyTorch's formulas and order of arguments."""

from arrayproto.common.providers import publish as _publish
from arrayproto.optim._clipping import clip_grad_norm_, clip_grad_value_
from arrayproto.optim._optimizers import SGD, Adam, AdamW, Optimizer
from arrayproto.optim._schedules import CosineAnnealingLR, ExponentialLR, LambdaLR, LinearLR, StepLR

__all__ = [
    "SGD",
    "Adam",
    "AdamW",
    "CosineAnnealingLR",
    "ExponentialLR",
    "LambdaLR",
    "LinearLR",
    "Optimizer",
    "StepLR",
    "clip_grad_norm_",
    "clip_grad_value_",
]
_publish(globals())
