"""Differentiation. A tracked array holds an ordinary one, and notes each operation on a tape."""

from arrayproto.autodiff import rules, tracked
from arrayproto.autodiff.checking import check_grad
from arrayproto.autodiff.checkpoints import checkpoint
from arrayproto.autodiff.tape import no_grad
from arrayproto.autodiff.transforms import grad, jvp, value_and_grad, vjp

__all__ = [
    "check_grad",
    "checkpoint",
    "grad",
    "jvp",
    "no_grad",
    "rules",
    "tracked",
    "value_and_grad",
    "vjp",
]
