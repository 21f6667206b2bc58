"""Watching a training run, and ending it early."""

import math
from typing import Any

import numpy as np


def accuracy(output: Any, target: Any) -> float:
    """Return the share of labels that have the highest score, along axis 1. It is a metric."""
    return float(np.mean(output.argmax(1) == target))


class Callback:
    """The base of what a `Trainer` calls. Either method may set ``trainer.should_stop``."""

    def on_batch_end(self, trainer: Any, logs: dict[str, float]) -> None:
        """Take note of a step of the optimiser, with its loss and metrics."""

    def on_epoch_end(self, trainer: Any, logs: dict[str, float]) -> None:
        """Take note of an epoch, whose figures are also the last in ``trainer.history``."""


class EarlyStopping(Callback):
    """Stops once a figure has not improved for some epochs.

    Parameters
    ----------
    monitor : str, default "val_loss"
        Its name in the history.
    patience : int, default 3
        Those epochs.
    mode : {"min", "max"}
        Which way is better.
    restore_best : bool, default False
        Whether stopping goes back to the best weights that this object has seen.
    """

    def __init__(
        self,
        monitor: str = "val_loss",
        patience: int = 3,
        mode: str = "min",
        restore_best: bool = False,
    ) -> None:
        if mode not in ("min", "max") or patience < 1:
            raise ValueError("mode must be 'min' or 'max', and patience at least 1")
        self.monitor, self.patience, self.mode = monitor, patience, mode
        self.restore_best = restore_best
        self._best: dict[str, Any] | None = None

    def on_epoch_end(self, trainer: Any, logs: dict[str, float]) -> None:
        """Look at the history, so that a resumed run stops where it would have."""
        if self.monitor not in logs:
            raise ValueError(f"there is no {self.monitor!r} to monitor; use {', '.join(logs)}")
        sign = 1 if self.mode == "min" else -1
        figures = [math.inf if math.isnan(x) else sign * x for x in trainer.history[self.monitor]]
        waited = len(figures) - 1 - figures.index(min(figures))
        if not waited and self.restore_best:
            self._best = {key: np.array(x) for key, x in trainer.model.state_dict().items()}
        if waited >= self.patience:
            trainer.should_stop = True
            if self._best is not None:
                trainer.model.load_state_dict(self._best)
