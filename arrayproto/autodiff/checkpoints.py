"""Trade time for memory: forget what a function has saved, and run it again when that is needed."""

from collections.abc import Sequence
from functools import wraps
from typing import Any

import numpy as np

from arrayproto.autodiff import interception, tape, tracks
from arrayproto.autodiff.backward import ORIGIN, pull_back
from arrayproto.autodiff.gradients import Gradient
from arrayproto.autodiff.tape import IS_RECORDING, TapeNode, Variable, assigned
from arrayproto.autodiff.traces import stand_in_for
from arrayproto.autodiff.tracks import packed, track_of, unpacked, value_of, variable_of
from arrayproto.backends.api import storages_in
from arrayproto.common.errors import GradientError, name_of
from arrayproto.common.providers import public
from arrayproto.common.trees import leaves_of, rebuilt
from arrayproto.core.handle import Duck, Tracer
from arrayproto.core.recording import KEEPS_ARRAYS
from arrayproto.core.registry import Function
from arrayproto.core.storage import materialise_together


class _Run:
    """One call of the function.

    Attributes
    ----------
    arguments : list
        The leaves of what it was given, with a stand-in for each tracked array.
    outputs : list
        The leaves of its result, and then the stand-ins that it has written.
    ends : list
        The variables from before the call that the outputs depend on, arguments or not.
    """

    def __init__(self, function: Function, structure: object, leaves: list[Any]) -> None:
        self.start = next(tape.NUMBERS)
        self.arguments = [stand_in_for(x) if isinstance(x, Tracer) else x for x in leaves]
        args, options = rebuilt(structure, self.arguments)
        with assigned(tape.WRITABLE_FROM, self.start):
            self.result = function(*args, **options)
        versions = (isinstance(x, Tracer) and track_of(x).version for x in self.arguments)
        self.written = [at for at, version in enumerate(versions) if version]
        owners = [track_of(x).owner if isinstance(x, Tracer) else None for x in leaves]
        if any(owners.count(owners[at]) > 1 for at in self.written):
            raise GradientError(
                f"under checkpoint, {name_of(function)} writes an argument that shares memory with "
                "another; pass a copy"
            )
        self.outputs = leaves_of(self.result) + [self.arguments[at] for at in self.written]
        self.variables = list(map(variable_of, self.outputs))
        reached = list(dict.fromkeys(filter(None, self.variables)))
        seen = set(reached)
        for variable in reached:
            if not self.is_earlier(variable.node):
                new = [v for v in dict.fromkeys(variable.node.inputs) if v and v not in seen]
                seen.update(new)
                reached += new
        self.ends = [variable for variable in reached if self.is_earlier(variable.node)]

    def is_earlier(self, node: TapeNode) -> bool:
        return node.number < self.start


def _fingerprint(array: Duck) -> tuple[Duck, Duck]:
    """Return the sum of an array's magnitudes, and a checksum that depends on signs and order."""
    values = np.nan_to_num(value_of(array).ravel(), nan=0, posinf=0, neginf=0)
    weights = np.arange(values.size, like=tracks.holder([array])) * 0.618 % 1 - 0.5
    with np.errstate(all="ignore"):
        size = abs(values).sum(dtype=float)
        return size, size + (values * weights).sum()


def _call(function: Function, args: tuple[object, ...], options: dict[str, object]) -> object:
    leaves = leaves_of((args, options))
    structure, saved = rebuilt((args, options), [0] * len(leaves)), packed(leaves)
    run = _Run(function, structure, leaves)
    live = [at for at, variable in enumerate(run.variables) if variable]
    values, ends = [value_of(run.outputs[at]) for at in live], run.ends
    result, outputs, written = run.result, run.outputs, run.written
    are_borrowed = [track_of(outputs[at]).owner.is_borrowed for at in live]
    returned = {id(x): leaf for x, leaf in zip(run.arguments, leaves, strict=True)}
    own = [returned.get(id(x)) for x in leaves_of(result)]
    del run

    def pull(gradients: list[Gradient | None], _: object, wanted: list[bool]) -> Sequence[object]:
        records, origin = IS_RECORDING.get(), ORIGIN.get()
        with origin.reopened(), assigned(IS_RECORDING, True), assigned(KEEPS_ARRAYS, False):
            with interception.holding():  # The pullback of `vjp` runs after its trace has ended.
                again = _Run(function, structure, unpacked(saved, None))
            prints = [_fingerprint(again.outputs[at]) for at in live if at < len(again.outputs)]
        is_same = len(prints) == len(live) and np.allclose(prints, fingerprints, 1e-4, 0)
        if not is_same or not set(again.ends) <= set(ends):
            raise GradientError(
                f"{name_of(function)} gave another result when checkpoint ran it again; draw its "
                "random numbers outside, and pass in any array that changes later"
            )
        pairs = zip(live, gradients, strict=True)
        seeds = [(v, g.value) for at, g in pairs if g and (v := again.variables[at])]
        found = pull_back(seeds, origin, again.is_earlier, records, records)
        materialise_together(storages_in(total.value for total in found.values()))
        return [found.get(end) for end in ends]

    node = TapeNode(name_of(function), pull, ends, values)
    for position, (at, value) in enumerate(zip(live, values, strict=True)):
        is_alone = outputs[at].base is None and not are_borrowed[position]
        output = tracks.tracked(value if is_alone else value.copy("K"), Variable(node, position))
        track_of(output).is_scalar = track_of(outputs[at]).is_scalar
        outputs[at] = output
    materialise_together(storages_in(outputs))
    fingerprints = [_fingerprint(outputs[at]) for at in live]
    for at, new in zip(written, outputs[len(outputs) - len(written) :], strict=True):
        leaves[at][...] = new
    return rebuilt(result, (new if x is None else x for x, new in zip(own, outputs, strict=False)))


@public
def checkpoint(function: Function) -> Function:
    """Return a function that saves only its arguments, and runs again in the backward pass.

    Parameters
    ----------
    function : callable
        NumPy code, which must give the same result both times. It may write into its tracked
        arguments, and read tracked arrays that are not arguments.

    Examples
    --------
    >>> import arrayproto as ap
    >>> twice = checkpoint(lambda x: np.sin(np.sin(x)))
    >>> ap.grad(lambda x: twice(twice(x)))(0.0)
    np.float64(1.0)
    """
    if not callable(function):
        raise TypeError(f"checkpoint takes a function, not {type(function).__name__}")

    @wraps(function, updated=())
    def checkpointed(*args: object, **options: object) -> object:
        return _call(function, args, options) if IS_RECORDING.get() else function(*args, **options)

    return checkpointed
