"""Schedules. All but `LambdaLR` change the rate that they find, so several can be combined."""

import math
from collections.abc import Callable

from arrayproto.nn._module import Restorable
from arrayproto.optim._optimizers import Optimizer


class _Schedule(Restorable):
    def __init__(self, optimizer: Optimizer) -> None:
        self.optimizer, self.last_epoch = optimizer, -1
        for group in optimizer.param_groups:
            group.setdefault("initial_lr", group["lr"])
        self.step()

    def _rate(self, last: float, initial: float, count: int) -> float:
        raise NotImplementedError

    def step(self) -> None:
        """Go on to the next rate."""
        self.last_epoch += 1
        for group in self.optimizer.param_groups:
            group["lr"] = self._rate(group["lr"], group["initial_lr"], self.last_epoch)

    def get_last_lr(self) -> list[float]:
        """Return the rate of each group."""
        return [group["lr"] for group in self.optimizer.param_groups]

    def state_dict(self) -> dict[str, int]:
        """Return the number of steps taken. The rates are part of the optimiser's state."""
        return {"last_epoch": self.last_epoch}

    def _loader(self, state: dict[str, int]) -> Callable[[], None]:
        count = int(state["last_epoch"])
        return lambda: setattr(self, "last_epoch", count)


def _positive(name: str, count: int) -> int:
    if not count > 0:
        raise ValueError(f"{name} must be positive, not {count!r}")
    return count


class LambdaLR(_Schedule):
    """Multiplies the first rate by ``lr_lambda(steps)``."""

    def __init__(self, optimizer: Optimizer, lr_lambda: Callable[[int], float]) -> None:
        self.lr_lambda = lr_lambda
        super().__init__(optimizer)

    def _rate(self, last: float, initial: float, count: int) -> float:
        return initial * self.lr_lambda(count)


class StepLR(_Schedule):
    """Multiplies the rate by `gamma` after every `step_size` steps."""

    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1) -> None:
        self.step_size, self.gamma = _positive("step_size", step_size), gamma
        super().__init__(optimizer)

    def _rate(self, last: float, initial: float, count: int) -> float:
        return last * self.gamma if count and not count % self.step_size else last


class ExponentialLR(StepLR):
    """Multiplies the rate by `gamma` at each step."""

    def __init__(self, optimizer: Optimizer, gamma: float) -> None:
        super().__init__(optimizer, 1, gamma)


class LinearLR(_Schedule):
    """Takes the rate from one multiple of the first to another in `total_iters` steps."""

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
    ) -> None:
        if not (start_factor > 0 and end_factor >= 0):
            raise ValueError("start_factor must be positive, and end_factor not negative")
        self.start_factor, self.end_factor = start_factor, end_factor
        self.total_iters = _positive("total_iters", total_iters)
        super().__init__(optimizer)

    def _factor(self, count: int) -> float:
        return self.start_factor + (self.end_factor - self.start_factor) * count / self.total_iters

    def _rate(self, last: float, initial: float, count: int) -> float:
        if count > self.total_iters:
            return last
        return last * self._factor(count) / (self._factor(count - 1) if count else 1)


class CosineAnnealingLR(_Schedule):
    """Lowers the rate to `eta_min` along half a cosine, in `T_max` steps."""

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0) -> None:
        self.T_max, self.eta_min = _positive("T_max", T_max), eta_min
        super().__init__(optimizer)

    def _height(self, count: int) -> float:
        return (1 + math.cos(math.pi * count / self.T_max)) / 2

    def _rate(self, last: float, initial: float, count: int) -> float:
        if not count:
            return last
        if (count - 1) % (2 * self.T_max) == self.T_max:  # no ratio leads up from the bottom
            return last + (initial - self.eta_min) * self._height(count)
        return self.eta_min + (last - self.eta_min) * self._height(count) / self._height(count - 1)
