"""What an array that is not tracked has of the interface for gradients."""

from typing import Any, Self

from numpy.typing import ArrayLike

from arrayproto.common.errors import GradientError
from arrayproto.core.handle import Tracer


class Differentiable:
    """The base that lets an array start tracking gradients."""

    __slots__ = ()

    @property
    def requires_grad(self) -> bool:
        """Whether gradients are tracked. Set it, and `backward` on a result will fill in `grad`."""
        return False

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        if wanted:
            Tracer.concrete()._take_over(self)
            self.requires_grad = True

    def requires_grad_(self, wanted: bool = True) -> Self:
        """Set `requires_grad`, and return the array."""
        self.requires_grad = wanted
        return self

    @property
    def is_leaf(self) -> bool:
        """Whether the array is not the result of a tracked operation."""
        return True

    @property
    def grad(self) -> Any:
        """The sum of the gradients that `backward` has found, or None. Set it to None to reset."""
        return None

    @grad.setter
    def grad(self, gradient: ArrayLike | None) -> None:
        if gradient is not None:
            raise GradientError("only an array with requires_grad = True has a gradient")

    def backward(
        self,
        gradient: ArrayLike | None = None,
        retain_graph: bool | None = None,
        create_graph: bool = False,
    ) -> None:
        """Add this result's gradient to the `grad` of each array with `requires_grad`.

        Parameters
        ----------
        gradient : array_like, optional
            The gradient with respect to this array. A scalar needs none.
        retain_graph : bool, optional
            Whether to keep the saved values for another pass. The default is `create_graph`.
        create_graph : bool, default False
            Whether the gradients are tracked too.
        """
        raise GradientError("this result depends on no array with requires_grad = True")

    def detach(self) -> Any:
        """Return an array with the same memory, through which no gradient flows."""
        return self.view()  # type: ignore[attr-defined]
