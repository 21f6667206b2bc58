"""The training loop."""

import math
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import nullcontext
from itertools import islice
from typing import Any

from arrayproto.autodiff.tape import no_grad
from arrayproto.nn import _persistence
from arrayproto.nn._module import Module, Restorable, without_torch
from arrayproto.optim._optimizers import Optimizer
from arrayproto.runtime.dask.progress import Progress
from arrayproto.training._callbacks import EarlyStopping
from arrayproto.training._data import ArrayDataset, DataLoader, whole_number
from arrayproto.training._parallel import Parallel, RemoteReplica
from arrayproto.training._replica import Batch, Metric, Replica, StepOptions, is_summed, loss_of

_FIRST_SCALE, _STEPS_TO_GROW = 2.0**16, 2000
_PROGRESS = "epoch", "history", "loss_scale", "_steady_steps", "_sums"


class Trainer(Restorable):
    """Trains a model on batches whose last array is the target, and whose others are its inputs.

    Parameters
    ----------
    model : Module
    optimizer : Optimizer
    loss : callable
        Takes the model's output and the target, and returns a mean over the batch. If it is a sum,
        it must say so by an attribute ``reduction``, and the history has it for each sample.
    metrics : dict or sequence of callable, optional
        Each takes the same two, and returns a mean.
    callbacks : sequence of Callback, optional
    scheduler : schedule, optional
        Takes a step after each epoch.
    accumulate : int, default 1
        The batches whose gradients make one step.
    clip_norm : float, optional
        The limit on the joint norm of the gradients of the optimiser's parameters.
    mixed_precision : {"float16", "bfloat16"}, optional
        What the operands of the layers' products are rounded to, in both passes. With float16 the
        loss is scaled, and a step that overflows is skipped and halves the scale.
    parallel : DataParallel, ModelParallel or PipelineParallel, optional
        How to use a cluster. The model here is then brought up to date after each epoch.
    progress : bool, default True
        Whether a terminal shows a bar during a long epoch.

    Attributes
    ----------
    history : dict
        For ``"loss"`` and each metric, and the same with ``"val_"``, a figure for each epoch.
    epoch : int
        The epochs that are done.
    should_stop : bool
        A callback may set it.
    loss_scale : float
    """

    def __init__(
        self,
        model: Module,
        optimizer: Optimizer,
        loss: Metric,
        *,
        metrics: Mapping[str, Metric] | Sequence[Metric] = (),
        callbacks: Iterable[Any] = (),
        scheduler: Any = None,
        accumulate: int = 1,
        clip_norm: float | None = None,
        mixed_precision: str | None = None,
        parallel: Parallel | None = None,
        progress: bool = True,
    ) -> None:
        if mixed_precision not in (None, "float16", "bfloat16"):
            given = mixed_precision
            raise ValueError(f"mixed_precision must be 'float16' or 'bfloat16', not {given!r}")
        if clip_norm is not None and not clip_norm > 0:
            raise ValueError(f"clip_norm must be positive, not {clip_norm!r}")
        if parallel is not None and not isinstance(parallel, Parallel):
            raise TypeError(f"parallel must be like DataParallel(client), not {parallel!r}")
        if isinstance(loss, type) or not callable(loss):
            raise TypeError(f"loss must be a function or an object such as MSELoss(), not {loss!r}")
        self.model, self.optimizer, self.loss, self.scheduler = model, optimizer, loss, scheduler
        self.metrics, self.callbacks = _by_name(metrics), list(callbacks)
        for callback in self.callbacks:
            if isinstance(callback, type) or not hasattr(callback, "on_epoch_end"):
                raise TypeError(f"a callback must be an instance of Callback, not {callback!r}")
        self.accumulate, self.clip_norm = whole_number("accumulate", accumulate), clip_norm
        self.mixed_precision, self.parallel, self.progress = mixed_precision, parallel, progress
        self.history: dict[str, list[float]] = {}
        self.epoch, self.should_stop, self._steady_steps = 0, False, 0
        self.loss_scale = _FIRST_SCALE if mixed_precision == "float16" else 1.0
        self._sums: dict[str, float] = {}  # over the rows of the epoch under way

    def fit(
        self,
        loader: Iterable[Batch],
        epochs: int = 1,
        val_loader: Iterable[Batch] | None = None,
        *,
        checkpoint: str | os.PathLike[str] | None = None,
    ) -> dict[str, list[float]]:
        """Train for some epochs more, and return the `history`.

        Parameters
        ----------
        loader : DataLoader or sequence of batches
        epochs : int, default 1
            With a `checkpoint`, those that it has seen already count too.
        val_loader : DataLoader or sequence of batches, optional
            Is evaluated after each epoch.
        checkpoint : path-like, optional
            A file that is written after each epoch and on stopping. If it exists, training resumes
            from it, exactly as it would have gone on. Only a `DataLoader` can resume within an
            epoch; with other loaders the file stays at the last whole one.

        Raises
        ------
        FloatingPointError
            If a loss is not finite. The optimiser has not taken that step.
        """
        epochs = whole_number("epochs", epochs, 0)
        state = {"trainer": self} | ({"loader": loader} if isinstance(loader, DataLoader) else {})
        self.should_stop = False
        if checkpoint is None:
            epochs += self.epoch
        elif os.path.exists(checkpoint):
            _persistence.load(checkpoint, state)
            stoppers = (each for each in self.callbacks if isinstance(each, EarlyStopping))
            self.should_stop = any(each._waited(self.history) >= each.patience for each in stoppers)
        else:
            _persistence.save(state, checkpoint)  # so that a bad path fails before any work
        while self.epoch < epochs and not self.should_stop:
            if is_complete := self._train(loader):
                self._end_epoch(val_loader)
            if checkpoint is not None and (is_complete or "loader" in state):
                _persistence.save(state, checkpoint)
        return self.history

    def _train(self, loader: Iterable[Batch]) -> bool:
        """Take the steps of an epoch, and tell whether it is complete."""
        if not (isinstance(loader, DataLoader) and loader._resumes and loader._position):
            self._sums = {}
        replica, count = Replica(self.model.train(), self.optimizer, self.loss), 0
        if set(map(id, replica.trained)).isdisjoint(map(id, self.model.parameters())):
            raise ValueError("the optimiser has none of the model's parameters; make a new one")
        total = len(loader) if isinstance(loader, Sized) else 0
        batches = _batches(loader)
        stepping = self.parallel._remote(replica) if self.parallel else nullcontext(replica)
        with stepping as stepper, Progress(total) as bar:
            while not self.should_stop and (group := list(islice(batches, self.accumulate))):
                logs = self._step(stepper, group)
                count += len(group)
                if self.progress and total:
                    bar.show(count, f"batches of epoch {self.epoch + 1}, loss {logs['loss']:.4g}")
                for callback in self.callbacks:
                    callback.on_batch_end(self, logs)
        if isinstance(loader, DataLoader):
            return not loader._position
        return not self.should_stop or count == total

    def _step(self, stepper: Replica | RemoteReplica, batches: list[Batch]) -> dict[str, float]:
        options = self.mixed_precision, self.loss_scale, self.clip_norm, bool(self.metrics)
        losses, outputs, has_stepped = stepper.step(batches, StepOptions(*options))
        is_finite = all(map(math.isfinite, losses))
        if not has_stepped and not (is_finite and self.loss_scale > 1):
            what = "a gradient is not finite" if is_finite else f"the loss is {sum(losses)}"
            raise FloatingPointError(
                f"{what} in epoch {self.epoch + 1}, so the step was not taken; look for NaN in the "
                "data, or lower the learning rate"
            )
        if self.mixed_precision == "float16":
            self._steady_steps = (self._steady_steps + 1) % _STEPS_TO_GROW if has_stepped else 0
            self.loss_scale *= 0.5 if not has_stepped else 1 if self._steady_steps else 2
        sums: dict[str, float] = defaultdict(float)
        for batch, loss, output in zip(batches, losses, outputs, strict=True):
            self._add(sums, loss, output, batch[-1])
        self._sums = {name: self._sums.get(name, 0) + value for name, value in sums.items()}
        return _means(sums)

    def _add(self, sums: dict[str, float], loss: float, output: object, target: Sized) -> None:
        figures = {name: float(metric(output, target)) for name, metric in self.metrics.items()}
        loss = loss / len(target) if is_summed(self.loss) else loss
        for name, figure in {"": 1, "loss": loss, **figures}.items():
            sums[name] += figure * len(target)

    def _end_epoch(self, val_loader: Iterable[Batch] | None) -> None:
        logs, self._sums = _means(self._sums), {}
        if val_loader is not None:
            logs |= {f"val_{name}": figure for name, figure in self.evaluate(val_loader).items()}
        for name, figure in logs.items():
            self.history.setdefault(name, []).append(figure)
        self.epoch += 1
        if self.scheduler is not None:
            self.scheduler.step()
        for callback in self.callbacks:
            callback.on_epoch_end(self, logs)

    def evaluate(self, loader: Iterable[Batch]) -> dict[str, float]:
        """Return the mean loss and metrics over some batches, with the model in evaluation mode."""
        sums: dict[str, float] = defaultdict(float)
        modes = [(module, module.training) for module in self.model.modules()]
        self.model.eval()
        try:
            with no_grad():
                for *inputs, target in _batches(loader):
                    output = self.model(*inputs)
                    self._add(sums, float(loss_of(self.loss, output, target)), output, target)
        finally:
            for module, mode in modes:
                module.training = mode
        return _means(sums)

    def _parts(self) -> dict[str, Any]:
        parts = {"model": self.model, "optimizer": self.optimizer, "scheduler": self.scheduler}
        parts |= {f"callback_{at}": callback for at, callback in enumerate(self.callbacks)}
        return {name: part for name, part in parts.items() if hasattr(part, "state_dict")}

    def state_dict(self) -> dict[str, Any]:
        """Return the state of the model, the optimiser, the schedule, callbacks and progress."""
        parts = {name: part.state_dict() for name, part in self._parts().items()}
        return parts | {name.lstrip("_"): getattr(self, name) for name in _PROGRESS}

    def _loader(self, state: dict[str, Any]) -> Callable[[], None]:
        # A callback may have been added since.
        parts = {k: x for k, x in self._parts().items() if k in state or "callback" not in k}
        loads = [_persistence.loader_of(part, state[name]) for name, part in parts.items()]
        progress = {name: state[name.lstrip("_")] for name in _PROGRESS}

        def load() -> None:
            for each in loads:
                each()
            vars(self).update(progress)

        return load


def _by_name(metrics: Mapping[str, Metric] | Sequence[Metric]) -> dict[str, Metric]:
    if isinstance(metrics, Mapping):
        named = dict(metrics)
    else:
        named = {getattr(metric, "__name__", ""): metric for metric in metrics}
    if len(named) < len(metrics) or named.keys() & {"", "loss"}:
        raise ValueError("each metric needs a name of its own, other than 'loss'; pass a dict")
    return named


def _batches(loader: Iterable[Batch]) -> Iterator[Batch]:
    """Yield a loader's batches, with arrays in place of tensors. There must be some."""
    if isinstance(loader, ArrayDataset):
        raise TypeError("a dataset gives no batches; pass DataLoader(dataset, batch_size)")
    batch = None
    for batch in loader:
        if not isinstance(batch, tuple | list) or len(batch) < 2:
            raise TypeError("a batch must be a tuple of inputs and a target, as in [(x, y)]")
        yield *map(without_torch, batch[:-1]), without_torch(batch[-1])
    if batch is None:
        raise ValueError("a loader gave no batch; it must be iterable once for each epoch")


def _means(sums: dict[str, float]) -> dict[str, float]:
    """Divide sums by the count of rows, which has the empty name."""
    return {name: total / sums[""] for name, total in sums.items() if name}
