"""What a worker does in each parallel mode."""

import copy
from itertools import accumulate, compress
from typing import Any, TypeGuard

import numpy as np

from arrayproto.autodiff.leaves import replace_value
from arrayproto.autodiff.tape import assigned
from arrayproto.autodiff.tracks import holder, value_of
from arrayproto.core.handle import Duck
from arrayproto.nn._context import GENERATOR, SHARD, Shard
from arrayproto.nn._layers import Conv2D, Linear
from arrayproto.nn._module import Module, Sequential
from arrayproto.nn._operations import differentiable
from arrayproto.nn._stateless import CrossEntropyLoss
from arrayproto.nn.functional import cross_entropy
from arrayproto.optim._clipping import squared_norm
from arrayproto.optim._optimizers import Optimizer
from arrayproto.training._collectives import Group
from arrayproto.training._replica import Batch, Metric, Replica, loss_of


def even_slices(length: int, pieces: int) -> list[slice]:
    """Return nearly equal slices that cover a length."""
    return [slice(length * k // pieces, length * (k + 1) // pieces) for k in range(pieces)]


def _wrapped_like(prototype: object, plain: object) -> Any:
    """Return a copy of some values, as an array on the device of the `prototype`."""
    return holder([prototype])._adopted(np.array(plain))


@differentiable(x=lambda g, group: _added_up(g, group))
def _added_up(x: Duck, group: Group) -> Any:
    return _wrapped_like(x, group.all_reduce(x))


@differentiable(x=lambda g, group: _added_up(g, group))
def _used_by_all(x: Duck, group: Group) -> Duck:
    return x.copy("K")


@differentiable(x=lambda g, axis, own: np.moveaxis(np.moveaxis(g, axis, 0)[own], 0, axis))
def _joined(x: Duck, group: Group, axis: int, own: slice) -> Any:
    return _wrapped_like(x, np.concatenate(group.all_gather(np.asarray(x)), axis))


class Member(Replica):
    """A worker's copy of the model."""

    loss: Any  # it may have the options of a `CrossEntropyLoss`

    def __init__(self, group: Group, model: Module, optimizer: Optimizer, loss: Metric) -> None:
        # Unlike the function, the object tells `weights_of` which labels it ignores.
        super().__init__(model, optimizer, CrossEntropyLoss() if loss is cross_entropy else loss)
        self.group = group

    def state(self) -> tuple[dict[str, Any], dict[int, Any]]:
        """Return the entries of the model's and the optimiser's state that this member reports."""
        return (self.model.state_dict(), self.optimizer.state) if not self.group.rank else ({}, {})

    def weights_of(self, target: Duck, parts: list[slice]) -> list[float]:
        """Return the weight of each part's loss in the batch's, which ignored labels change."""
        counts = np.ones(len(target))
        if hasattr(self.loss, "ignore_index") and target.dtype.kind in "iu":
            labels, weight = np.asarray(target).reshape(len(target), -1), self.loss.weight
            is_used = labels != np.int64(self.loss.ignore_index)
            weights = 1 if weight is None else np.asarray(weight)[labels * is_used]
            counts = (is_used * weights).sum(1)
        return [self.weight_of_rows(counts[part].sum(), counts.sum()) for part in parts]


class DataMember(Member):
    """Has the whole model, and some rows of each batch."""

    def backpropagate(self, batch: Batch, factor: float) -> tuple[Any, Any]:
        """Take this member's rows of the inputs, and the whole target to weigh them by."""
        group, (*inputs, target) = self.group, batch
        # With too few rows to go round, each member has them all.
        parts = even_slices(len(target), group.size if len(target) >= group.size else 1)
        own, weights = parts[group.rank % len(parts)], self.weights_of(target, parts)
        weight = weights[group.rank] if parts[1:] else 1 / group.size
        shard = Shard(own.start, own.stop - own.start, len(target), lambda x: _added_up(x, group))
        with assigned(SHARD, shard if parts[1:] else None):
            loss, output = super().backpropagate((*inputs, target[own]), factor * weight)
        total = group.all_reduce(float(loss) * weight if weight else 0.0)
        return total, output if parts[1:] or not group.rank else None

    def combine_gradients(self) -> None:
        """Add up the members' gradients, all in one message."""
        is_used = self.group.all_reduce([x.grad is not None for x in self.trained])
        used = list(compress(self.trained, is_used))
        if not used:
            return
        own = (np.zeros(x.shape, x.dtype) if x.grad is None else np.asarray(x.grad) for x in used)
        flat = self.group.all_reduce(np.concatenate([gradient.ravel() for gradient in own]))
        totals = np.split(flat, list(accumulate(x.size for x in used[:-1])))
        for x, total in zip(used, totals, strict=True):
            x.grad = _wrapped_like(x, total.reshape(x.shape).astype(x.dtype))


def _can_shard(layer: Module, count: int) -> TypeGuard[Linear | Conv2D]:
    # A subclass may do something that needs all the channels.
    if type(layer) not in (Linear, Conv2D) or getattr(layer, "groups", 1) > 1:
        return False
    return "weight" in vars(layer) and len(vars(layer)["weight"]) >= count


def _present_as_whole(layer: Linear | Conv2D, group: Group, own: slice) -> None:
    """Make a layer that has some of its channels look whole, also to code that reads its arrays."""
    shard = copy.copy(layer)

    def forward(_: object, input: Duck) -> Duck:
        return _joined(shard.forward(_used_by_all(input, group)), group, shard._channel_axis, own)

    def whole(part: object) -> property:
        return property(lambda _: None if part is None else _joined(part, group, 0, own))

    members = {"forward": forward, "weight": whole(shard.weight), "bias": whole(shard.bias)}
    layer.__class__ = type(type(layer).__name__, (type(layer),), members)


class ModelMember(Member):
    """Has every batch whole, and some of the output channels of each layer with weights."""

    def __init__(self, group: Group, model: Module, optimizer: Optimizer, loss: Metric) -> None:
        super().__init__(group, model, optimizer, loss)
        self._sharded: set[int] = set()
        uses = [id(array) for _, array, _ in model._arrays()]
        states = {id(x): optimizer.state.get(at, {}) for at, x in enumerate(self.trained)}
        for layer in model.modules():
            if not _can_shard(layer, group.size) or uses.count(id(layer.weight)) > 1:
                continue
            own = even_slices(len(layer.weight), group.size)[group.rank]
            for parameter in (x for x in (layer.weight, layer.bias) if x is not None):
                replace_value(parameter, value_of(parameter)[own].copy())
                state = states.get(id(parameter), {})
                state.update({k: x[own].copy() for k, x in state.items() if hasattr(x, "shape")})
                self._sharded.add(id(parameter))
            _present_as_whole(layer, group, own)

    def backpropagate(self, batch: Batch, factor: float) -> tuple[Any, Any]:
        """Do as a single process does. Only one member reports the output."""
        loss, output = super().backpropagate(batch, factor)
        return loss, None if self.group.rank else output

    def squared_norm(self) -> float:
        """Count the shards of all members, and the other parameters once."""
        own = (x for x in self.trained if id(x) in self._sharded or not self.group.rank)
        return float(self.group.all_reduce(squared_norm(own)))

    def state(self) -> tuple[dict[str, Any], dict[int, Any]]:
        """Put the shards together."""

        def whole(value: Any, parameter: object) -> object:
            if id(parameter) not in self._sharded or not hasattr(value, "shape"):
                return value_of(value)
            return np.concatenate(self.group.all_gather(np.asarray(value_of(value))))

        weights = {key: whole(array, array) for key, array, _ in self.model._arrays()}
        parameters, kept = self.trained, self.optimizer.state.items()
        states = {at: {k: whole(x, parameters[at]) for k, x in state.items()} for at, state in kept}
        return ({}, {}) if self.group.rank else (weights, states)


def stages_of(model: Module, count: int) -> list[slice]:
    """Cut a `Sequential` into runs of layers with about as many parameters each."""
    if not isinstance(model, Sequential) or len(model) < count:
        raise ValueError(f"a pipeline of {count} workers needs a Sequential of that many layers")
    totals = list(accumulate(sum(x.size for x in layer.parameters()) for layer in model))
    if totals[-1] != sum(x.size for x in model.parameters()):
        raise ValueError("the layers of a pipeline cannot share parameters")
    edges = [0]
    for stage in range(1, count):
        allowed = range(edges[-1] + 1, len(model) - (count - stage) + 1)
        edges.append(min(allowed, key=lambda at: abs(totals[at - 1] - totals[-1] * stage / count)))
    return list(map(slice, edges, [*edges[1:], len(model)]))


class PipelineMember(Member):
    """Has a run of layers, and passes each micro-batch on while it starts the next."""

    def __init__(
        self,
        group: Group,
        model: Sequential,
        optimizer: Optimizer,
        loss: Metric,
        micro_batches: int,
    ) -> None:
        own = stages_of(model, group.size)[group.rank]
        super().__init__(group, model[own], optimizer, loss)
        self._micro_batches, self._names = micro_batches, list(model._layers())[own]
        ours = set(map(id, self.model.parameters()))
        for at, parameter in enumerate(self.trained):
            if id(parameter) not in ours:  # let go of the other stages' memory
                replace_value(parameter, _wrapped_like(parameter, np.empty(0, parameter.dtype)))
                optimizer.state.pop(at, None)

    def _forward(self, input: Any, random_state: Any) -> tuple[Any, Any]:
        """Run one micro-batch forwards. Dropout continues the previous stage's random state."""
        group = self.group
        if group.rank:
            plain, random_state = group.receive(group.rank - 1)
            input = self.model._wrapped(plain).requires_grad_(plain.dtype.kind == "f")
        GENERATOR.bit_generator.state = random_state
        output = self.model(input)
        if not hasattr(output, "shape"):
            raise TypeError(f"a pipeline's stage must give one array, not {type(output).__name__}")
        if group.rank < group.size - 1:
            message = np.asarray(value_of(output)), GENERATOR.bit_generator.state
            group.send(group.rank + 1, message)
        return input, output

    def backpropagate(self, batch: Batch, factor: float) -> tuple[Any, Any]:
        """Take all the micro-batches forwards, and then all backwards."""
        group, (inputs, target), last = self.group, batch, self.group.size - 1
        parts, passes = even_slices(len(target), min(self._micro_batches, len(target))), []
        random_state, total = GENERATOR.bit_generator.state, 0.0
        for part in parts:
            shard = Shard(part.start, part.stop - part.start, len(target), None)
            with assigned(SHARD, shard if parts[1:] else None):
                passes.append(self._forward(None if group.rank else inputs[part], random_state))
        outputs = [np.asarray(value_of(out)) for _, out in passes] if group.rank == last else None
        for part, weight in zip(parts, self.weights_of(target, parts), strict=True):
            input, output = passes.pop(0)
            if group.rank == last:
                loss = loss_of(self.loss, output, target[part])
                (loss * (factor * weight)).backward()
                total += loss.item() * weight if weight else 0
            elif (gradient := group.receive(group.rank + 1)) is not None and output.requires_grad:
                output.backward(gradient)
            if group.rank:
                group.send(group.rank - 1, None if input.grad is None else np.asarray(input.grad))
        message = total, GENERATOR.bit_generator.state
        total, GENERATOR.bit_generator.state = group.broadcast(message, last)
        return total, outputs and np.concatenate(outputs)

    def squared_norm(self) -> float:
        """Count all the stages."""
        return float(self.group.all_reduce(super().squared_norm()))

    def state(self) -> tuple[dict[str, Any], dict[int, Any]]:
        """Return its own layers' entries, under their keys in the whole model."""
        split = ((key.partition("."), array) for key, array in self.model.state_dict().items())
        weights = {f"{self._names[int(at)]}.{rest}": array for (at, _, rest), array in split}
        return weights, self.optimizer.state
