"""Watching a training run, and ending it early."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from arrayproto.nn._module import Restorable
from arrayproto.nn._operations import Tensor


def accuracy(output: Tensor, target: ArrayLike) -> float:
    """Return the fraction of labels that have the highest score, along axis 1. It is a metric.

    As for the cross entropy, the target has labels or probabilities.
    """
    if output.ndim < 2 or output.shape[1] < 2:
        raise ValueError(f"accuracy needs scores for two classes or more, not {output.shape}")
    chosen = output.argmax(1)
    labels = np.argmax(target, 1) if np.shape(target) == output.shape else target
    if np.shape(labels) != chosen.shape:
        raise ValueError(f"scores of shape {output.shape} do not fit labels of {np.shape(labels)}")
    return float(np.mean(chosen == labels))


class Callback:
    """The base of what a `Trainer` calls. Either method may set ``trainer.should_stop``.

    One that has ``state_dict`` and ``load_state_dict`` is part of the trainer's state.
    """

    def on_batch_end(self, trainer: Any, logs: dict[str, float]) -> None:
        """Run after each step of the optimiser, with its loss and metrics."""

    def on_epoch_end(self, trainer: Any, logs: dict[str, float]) -> None:
        """Run after each epoch, whose figures are also the last in ``trainer.history``."""


class EarlyStopping(Callback, Restorable):
    """Stops once a figure has not improved for some epochs.

    Parameters
    ----------
    monitor : str, default "val_loss"
        Its name in the history.
    patience : int, default 3
        The number of those epochs.
    mode : {"min", "max"}, optional
        Which way is better. It may be left out for a loss.
    restore_best : bool, default False
        Whether stopping goes back to the best weights.
    """

    def __init__(
        self,
        monitor: str = "val_loss",
        patience: int = 3,
        mode: str | None = None,
        restore_best: bool = False,
    ) -> None:
        if mode is None and monitor.endswith("loss"):
            mode = "min"
        if mode not in ("min", "max"):
            raise ValueError(f"mode must be 'min' or 'max', to say which {monitor!r} is better")
        if patience < 1:
            raise ValueError(f"patience must be at least 1, not {patience!r}")
        self.monitor, self.patience, self.mode = monitor, patience, mode
        self.restore_best = restore_best
        self._best: dict[str, Any] | None = None

    def _waited(self, history: dict[str, list[float]]) -> int:
        """Return the epochs since the best."""
        sign = 1 if self.mode == "min" else -1
        figures = [math.inf if math.isnan(x) else sign * x for x in history.get(self.monitor, ())]
        return len(figures) - 1 - figures.index(min(figures)) if figures else 0

    def on_epoch_end(self, trainer: Any, logs: dict[str, float]) -> None:
        """Look at the history, so that a resumed run stops where it would have."""
        if self.monitor not in logs:
            raise ValueError(f"there is no {self.monitor!r} to monitor; use {', '.join(logs)}")
        waited = self._waited(trainer.history)
        if not waited and self.restore_best:
            self._best = {key: np.array(x) for key, x in trainer.model.state_dict().items()}
        if waited >= self.patience:
            trainer.should_stop = True
            if self._best is not None:
                trainer.model.load_state_dict(self._best)

    def state_dict(self) -> dict[str, Any]:
        """Return the best weights, if it keeps them."""
        return {"best": self._best}

    def _loader(self, state: dict[str, Any]) -> Callable[[], None]:
        best = state["best"] if self.restore_best else None
        return lambda: setattr(self, "_best", best)
