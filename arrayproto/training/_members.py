"""What a worker does in each parallel mode."""

from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from arrayproto.autodiff.leaves import replace_value
from arrayproto.autodiff.tape import assigned
from arrayproto.autodiff.tracks import holder, value_of
from arrayproto.nn._context import GENERATOR, SHARE, Share
from arrayproto.nn._layers import Weighted
from arrayproto.nn._module import Sequential
from arrayproto.nn._operations import differentiable
from arrayproto.optim._clipping import squared_norm
from arrayproto.training._collectives import Group
from arrayproto.training._replica import Batch, Replica


def cut(length: int, pieces: int) -> list[slice]:
    """Return nearly equal slices that cover a length."""
    return [slice(length * k // pieces, length * (k + 1) // pieces) for k in range(pieces)]


def _like(model: Any, plain: Any) -> Any:
    return holder([model])._adopted(np.array(plain))


@differentiable(x=lambda g, group: _added_up(g, group))
def _added_up(x: Any, group: Group) -> Any:
    return _like(x, group.all_reduce(x))


@differentiable(x=lambda g, group: _added_up(g, group))
def _used_by_all(x: Any, group: Group) -> Any:
    return x.copy("K")


@differentiable(x=lambda g, axis, own: np.moveaxis(np.moveaxis(g, axis, 0)[own], 0, axis))
def _joined(x: Any, group: Group, axis: int, own: slice) -> Any:
    return _like(x, np.concatenate(group.all_gather(np.asarray(x)), axis))


class Member(Replica):
    """A worker's copy of the model."""

    def __init__(self, group: Group, model: Any, optimizer: Any, loss: Any) -> None:
        super().__init__(model, optimizer, loss)
        self.group = group

    def state(self) -> tuple[dict[str, Any], dict[int, Any]]:
        """Return the entries of the model's and the optimiser's state that it answers for."""
        return (self.model.state_dict(), self.optimizer.state) if not self.group.rank else ({}, {})

    def weights_of(self, target: Any, parts: list[slice]) -> list[float]:
        """Return the weight of each part's loss in the batch's, which ignored labels change."""
        counts = np.ones(len(target))
        if hasattr(self.loss, "ignore_index") and target.dtype.kind in "iu":
            labels, weight = np.asarray(target).reshape(len(target), -1), self.loss.weight
            is_used = labels != np.int64(self.loss.ignore_index)
            counts = (
                is_used * (1 if weight is None else np.asarray(weight)[labels * is_used])
            ).sum(1)
        return [self.share_of(counts[part].sum(), counts.sum()) for part in parts]


class DataMember(Member):
    """Has the whole model, and some rows of each batch."""

    def backpropagate(self, batch: Any, factor: float) -> tuple[Any, Any]:
        """Take its own rows, and the whole target, which says how much they weigh."""
        group, (*inputs, target) = self.group, batch
        # With too few rows to go round, each member has them all.
        parts = (
            cut(len(target), group.size) if len(target) >= group.size else [slice(0, len(target))]
        )
        own, weights = parts[group.rank % len(parts)], self.weights_of(target, parts)
        weight = weights[group.rank] if parts[1:] else 1 / group.size
        share = Share(own.start, own.stop - own.start, len(target), lambda x: _added_up(x, group))
        with assigned(SHARE, share if parts[1:] else None):
            loss, output = super().backpropagate((*inputs, target[own]), factor * weight)
        total = group.all_reduce(float(loss) * weight if weight else 0.0)
        return total, output if parts[1:] or not group.rank else None

    def combine_gradients(self) -> None:
        """Add up the members' gradients, all in one message."""
        parameters = list(self.model.parameters())
        is_used = self.group.all_reduce([x.grad is not None for x in parameters])
        used = [x for x, wanted in zip(parameters, is_used, strict=True) if wanted]
        flat = [
            np.zeros(x.size, x.dtype) if x.grad is None else np.ravel(np.asarray(x.grad))
            for x in used
        ]
        totals = np.split(
            self.group.all_reduce(np.concatenate(flat)), list(accumulate(map(len, flat)))
        )
        for parameter, total in zip(used, totals, strict=False):
            parameter.grad = _like(
                parameter, total.reshape(parameter.shape).astype(parameter.dtype)
            )


class ModelMember(Member):
    """Has every batch whole, and some of the output channels of each layer with weights."""

    def __init__(self, group: Group, model: Any, optimizer: Any, loss: Any) -> None:
        super().__init__(group, model, optimizer, loss)
        self._sharded: set[int] = set()
        uses = [id(array) for _, array, _ in model._arrays()]
        states = {
            id(x): optimizer.state.get(at, {}) for at, (_, x) in enumerate(optimizer._members())
        }
        for layer in model.modules():
            if not isinstance(layer, Weighted) or getattr(layer, "groups", 1) > 1:
                continue
            if (
                len(layer.weight) < group.size
                or uses.count(id(layer.weight)) > 1
                or layer.weight.dtype.kind != "f"
            ):
                continue
            own = cut(len(layer.weight), group.size)[group.rank]
            for parameter in (x for x in (layer.weight, layer.bias) if x is not None):
                replace_value(parameter, value_of(parameter)[own].copy())
                state = states.get(id(parameter), {})
                state.update({k: x[own].copy() for k, x in state.items() if hasattr(x, "shape")})
                self._sharded.add(id(parameter))
            vars(layer)["forward"] = partial(self._forward, layer, own)

    def _forward(self, layer: Any, own: slice, input: Any) -> Any:
        part = type(layer).forward(layer, _used_by_all(input, self.group))
        return _joined(part, self.group, layer._channel_axis, own)

    def backpropagate(self, batch: Batch, factor: float) -> tuple[Any, Any]:
        """Do as a single process does. Only one member reports the output."""
        loss, output = super().backpropagate(batch, factor)
        return loss, None if self.group.rank else output

    def squared_norm(self) -> float:
        """Count the shards of all members, and the other parameters once."""
        own = (x for x in self.model.parameters() if id(x) in self._sharded or not self.group.rank)
        return float(self.group.all_reduce(squared_norm(own)))

    def state(self) -> tuple[dict[str, Any], dict[int, Any]]:
        """Put the shards together."""

        def whole(value: Any, parameter: Any) -> Any:
            if id(parameter) not in self._sharded or not hasattr(value, "shape"):
                return value_of(value)
            return np.concatenate(self.group.all_gather(np.asarray(value_of(value))))

        weights = {key: whole(array, array) for key, array, _ in self.model._arrays()}
        parameters = [parameter for _, parameter in self.optimizer._members()]
        kept = self.optimizer.state.items()
        states = {at: {k: whole(x, parameters[at]) for k, x in state.items()} for at, state in kept}
        return ({}, {}) if self.group.rank else (weights, states)


def stages_of(model: Any, count: int) -> list[slice]:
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
        self, group: Group, model: Any, optimizer: Any, loss: Any, micro_batches: int
    ) -> None:
        own = stages_of(model, group.size)[group.rank]
        super().__init__(group, model[own], optimizer, loss)
        self._micro_batches, self._first = micro_batches, own.start
        ours = set(map(id, self.model.parameters()))
        for at, (_, parameter) in enumerate(optimizer._members()):
            if id(parameter) not in ours:  # let go of the other stages' memory
                replace_value(parameter, _like(parameter, np.empty(0, parameter.dtype)))
                optimizer.state.pop(at, None)

    def _forward(self, input: Any, random_state: Any) -> tuple[Any, Any]:
        """Take a micro-batch through. Dropout goes on from where the stage before has left it."""
        group = self.group
        if group.rank:
            plain, random_state = group.receive(group.rank - 1)
            input = self.model._wrapped(plain).requires_grad_(plain.dtype.kind == "f")
        GENERATOR.bit_generator.state = random_state
        output = self.model(input)
        if group.rank < group.size - 1:
            group.send(
                group.rank + 1, (np.asarray(value_of(output)), GENERATOR.bit_generator.state)
            )
        return input, output

    def backpropagate(self, batch: Batch, factor: float) -> tuple[Any, Any]:
        """Take all the micro-batches forwards, and then all backwards."""
        group, (inputs, target), last = self.group, batch, self.group.size - 1
        parts, passes = cut(len(target), min(self._micro_batches, len(target))), []
        random_state, total = GENERATOR.bit_generator.state, 0.0
        for part in parts:
            share = Share(part.start, part.stop - part.start, len(target), None)
            with assigned(SHARE, share if parts[1:] else None):
                passes.append(self._forward(None if group.rank else inputs[part], random_state))
        outputs = [np.asarray(value_of(out)) for _, out in passes] if group.rank == last else None
        for part, weight in zip(parts, self.weights_of(target, parts), strict=True):
            input, output = passes.pop(0)
            if group.rank == last:
                loss = self.loss_of(output, target[part])
                (loss * (factor * weight)).backward()
                total += loss.item() * weight if weight else 0
            elif (gradient := group.receive(group.rank + 1)) is not None and output.requires_grad:
                output.backward(gradient)
            if group.rank:
                group.send(group.rank - 1, None if input.grad is None else np.asarray(input.grad))
        total, GENERATOR.bit_generator.state = group.broadcast(
            (total, GENERATOR.bit_generator.state), last
        )
        return total, outputs and np.concatenate(outputs)

    def squared_norm(self) -> float:
        """Count all the stages."""
        return float(self.group.all_reduce(super().squared_norm()))

    def state(self) -> tuple[dict[str, Any], dict[int, Any]]:
        """Return its own layers' entries, under their keys in the whole model."""
        split = ((key.partition("."), array) for key, array in self.model.state_dict().items())
        weights = {
            f"{int(number) + self._first}.{rest}": array for (number, _, rest), array in split
        }
        return weights, self.optimizer.state
