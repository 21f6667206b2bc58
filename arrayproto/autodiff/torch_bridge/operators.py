"""``__torch_function__``: call an operator on tensors that stand for our arrays."""

from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from contextvars import ContextVar
from functools import partial
from typing import Any

import torch

from arrayproto.autodiff.backward import ORIGIN
from arrayproto.autodiff.tape import IS_RECORDING, LEAVES
from arrayproto.autodiff.torch_bridge import resident
from arrayproto.autodiff.torch_bridge.conversion import as_array, as_tensor, is_shareable, memory_of
from arrayproto.autodiff.tracked import TrackedArray
from arrayproto.autodiff.tracks import OURS, holder, record, tracked, value_of, variable_of
from arrayproto.backends.gpu import GPUNdarray
from arrayproto.common import compiled
from arrayproto.common.errors import GradientError
from arrayproto.common.locking import LOCK
from arrayproto.common.trees import flattened, instances_in, map_instances, map_results
from arrayproto.core.handle import Duck, Handle, view_of
from arrayproto.core.registry import Function
from arrayproto.frontend.boundary.openers import OPENERS
from arrayproto.jit.ir import layout

_Tensors = list[torch.Tensor]
_PLAIN = frozenset(
    [int, float, complex, bool, str, list, tuple, type(None), torch.dtype, torch.Size]
)

# The operators that have done well with borrowed tensors. The compiled core starts only these.
_LENT_TO: set[Function] = set()
compiled.link(lent_operators=_LENT_TO)

# Whether this runs inside a layer whose gradients PyTorch wants.
IN_LAYER: ContextVar[bool] = ContextVar("arrayproto_in_layer", default=False)


def _tensors_in(result: object) -> _Tensors:
    return [part for part in flattened([result]) if isinstance(part, torch.Tensor)]


def _replaced(result: object, by_id: dict[int, Any]) -> object:
    # A result without tensors stays as it is, since it may be a torch.Size.
    return map_results(lambda x: by_id.get(id(x), x), result) if _tensors_in(result) else result


def _arrays_for(outputs: _Tensors, inputs: _Tensors, prototype: Any, may_alias: bool) -> list[Duck]:
    memories = [memory_of(tensor) for tensor in (*inputs, *outputs)]
    arrays = []
    for tensor in outputs:
        is_alone = memories.count(memory_of(tensor)) == 1
        array = as_array(tensor, prototype, is_alone)
        arrays.append(array if is_alone or may_alias else array.copy("K"))
    return arrays


def _strided_copy(tensor: torch.Tensor) -> torch.Tensor:
    """Return a copy with the same strides, which some of PyTorch's derivatives look at."""
    plain = tensor.detach()
    if plain.layout != torch.strided or not plain.numel():
        return plain.clone()
    span = layout.reach(plain.shape, plain.stride())[1] + 1
    return plain.as_strided([span], [1]).clone().as_strided(plain.shape, plain.stride())


def _saving_copies() -> Any:
    """Have PyTorch's graph copy what it saves, since it would not notice our writes."""
    return torch.autograd.graph.saved_tensors_hooks(_strided_copy, lambda x: x)


def _linked(name: str, arrays: Any, leaves: _Tensors, outputs: _Tensors, seen: _Tensors) -> Any:
    """Put on our tape a part of PyTorch's graph, from `leaves` that stand for tracked `arrays`."""
    held = holder(arrays)
    prototype = held._new_like(view_of(held)[(slice(0),) * held.ndim or None].copy(), None)
    results = _arrays_for(outputs, seen, prototype, may_alias=False)
    inputs = [tracked(prototype, variable_of(array)) for array in arrays]
    return record(name, partial(_pull, name, inputs, leaves, outputs), inputs, results, tuple)


def _pull(
    name: str, inputs: list[Duck], leaves: _Tensors, outputs: _Tensors, gradients: Any, *_: object
) -> list[Duck | None]:
    pairs = [(x, g.value) for x, g in zip(outputs, gradients, strict=True) if g and x.requires_grad]
    if not pairs:
        return [None] * len(inputs)
    ends, given = map(list, zip(*pairs, strict=True))
    records = IS_RECORDING.get()
    seeds = [as_tensor(value_of(g).copy("K")).to(end.dtype) for end, g in pairs]
    seeds = [seed.requires_grad_(records) for seed in seeds]
    with _saving_copies():
        if ORIGIN.get() is LEAVES:  # then PyTorch's own parameters get theirs too
            torch.autograd.backward(ends, seeds, retain_graph=True)
            found = [leaf.grad for leaf in leaves]
            for leaf in leaves:
                leaf.grad = None
        if records or ORIGIN.get() is not LEAVES:
            options = {"retain_graph": True, "create_graph": records, "allow_unused": True}
            found = list(torch.autograd.grad(ends, leaves, seeds, **options))
    present = [each for each in found if each is not None]
    terms = iter(_linked(name, inputs + given, leaves + seeds, present, leaves + seeds))
    return [None if each is None else next(terms) for each in found]


def _with_tensors(values: Iterable[Any]) -> list[Any] | None:
    """Return arguments with borrowed tensors for our arrays, or None unless the rest are plain."""
    given = []
    for value in values:
        kind, converted = type(value), value
        if kind is GPUNdarray:
            converted = resident.borrowed(value)
        elif kind is list or kind is tuple:
            converted = (parts := _with_tensors(value)) and kind(parts)
        elif kind not in _PLAIN:
            return None
        if converted is None and value is not None:
            return None
        given.append(converted)
    return given


def _take_result(result: Any, args: Sequence[object], given: Sequence[object]) -> object:
    """Return the result of an operator on borrowed tensors, or NotImplemented if it is a view."""
    pairs = zip(flattened(given), flattened(args), strict=True)
    lent: dict[int, Any] = {id(tensor): x for tensor, x in pairs if isinstance(x, Handle)}
    memories, is_single = list(map(resident.give_back, lent.values())), type(result) is torch.Tensor
    found = (x for x in ([result] if is_single else _tensors_in(result)) if id(x) not in lent)
    outputs, prototype = list(found), next(iter(lent.values()))
    if any(x.layout != torch.strided or x.data_ptr() in at for x in outputs for at in memories):
        return NotImplemented  # It may share the memory, and making it again does no harm.
    if is_single and outputs and (array := resident.adopted(result, prototype)) is not None:
        return array
    has_own_graph = any(x.requires_grad for x in outputs)
    arrays = outputs if has_own_graph else _arrays_for(outputs, [], prototype, may_alias=True)
    return _replaced(result, lent | dict(zip(map(id, outputs), arrays, strict=True)))


def _call_on_gpu(function: Function, args: Sequence[object], options: dict[str, Any]) -> object:
    """Do as `call` does, with little delay before the operator starts, or return NotImplemented."""
    # An operator that works in place may give a tensor another shape, or other memory.
    if getattr(function, "__name__", "_")[-1] == "_":
        return NotImplemented
    if options and not _PLAIN.issuperset(map(type, flattened(options.values()))):
        return NotImplemented
    with LOCK:
        given = _with_tensors(args)
        if given is None or GPUNdarray not in map(type, flattened(args)):
            return NotImplemented
        try:
            returned = function(*given, **options)
        except BaseException:
            _take_result(None, args, given)  # It may have written an operand before it failed.
            raise
        result = _take_result(returned, args, given)
    if result is not NotImplemented:
        _LENT_TO.add(function)
    return result


@compiled.hook("operator", resident.current_stream, _take_result)
def call(function: Function, args: Sequence[object], options: dict[str, Any]) -> object:
    """Return the result of a PyTorch operator that has our arrays among its arguments."""
    if (result := _call_on_gpu(function, args, options)) is not NotImplemented:
        return result
    ours = list({id(x): x for x in instances_in((args, options), OURS)}.values())
    if not ours:
        return NotImplemented
    live = [x for x in ours if variable_of(x)] if IS_RECORDING.get() else []
    values = {
        id(x): value_of(x) if live or not isinstance(x, TrackedArray) else x.detach() for x in ours
    }
    tensors = {key: as_tensor(value) for key, value in values.items()}
    theirs = instances_in((args, options), torch.Tensor)
    has_own_graph = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in theirs)
    if has_own_graph and IN_LAYER.get():
        raise GradientError(
            "a torch_layer cannot reach a tensor with requires_grad from inside; pass it in"
        )
    args, options = map_instances(lambda x: tensors[id(x)], (args, options), OURS)
    name = f"torch's {getattr(function, '__name__', function)}"
    leaves = [tensors[id(x)].requires_grad_() for x in live]
    run = partial(_call_tracked, name, function) if live else function
    with _saving_copies() if live or has_own_graph else nullcontext():
        result = run(*args, **options)
    for x in ours:
        if tensors[id(x)]._version and not is_shareable(values[id(x)]):
            x[...] = as_array(tensors[id(x)], holder([x]), is_alone=False)
    given = {id(tensors[id(x)]): x for x in ours} | {id(tensor): tensor for tensor in theirs}
    outputs = [x for x in _tensors_in(result) if id(x) not in given and x.layout == torch.strided]
    seen = [*tensors.values(), *theirs]
    if live:
        arrays = _linked(name, live, leaves, outputs, seen)
    elif any(tensor.requires_grad for tensor in outputs):
        arrays = outputs  # they are part of PyTorch's own graph
    elif OPENERS and function is torch.Tensor.__getitem__ and isinstance(args[0], torch.Tensor):
        arrays = outputs  # The program took its index for an ndarray.
    else:
        arrays = _arrays_for(outputs, seen, holder(ours), may_alias=True)
    return _replaced(result, given | dict(zip(map(id, outputs), arrays, strict=True)))


def _call_tracked(name: str, function: Function, /, *args: object, **options: object) -> object:
    if not torch.is_grad_enabled():
        raise GradientError(
            f"{name} has a tracked array under torch.no_grad, or in a torch.autograd.Function, "
            "where its gradient would be wrong; use ap.no_grad(), or @ap.array_function and "
            ".derivative"
        )
    others = [x for x in instances_in((args, options), torch.Tensor) if not x.requires_grad]
    refusal = GradientError(
        f"{name} would write in place, where the gradient of a tracked array cannot follow; "
        "use its form that returns a new result"
    )
    try:
        result = function(*args, **options)
    except RuntimeError as error:
        if "in-place" in str(error) or "out=" in str(error):
            raise refusal from error
        raise
    if any(tensor.requires_grad for tensor in others):
        raise refusal
    return result
