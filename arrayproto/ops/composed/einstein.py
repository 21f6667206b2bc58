"""``einsum``, as matrix products where it has them, and otherwise as sums that fuse."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import combinations
from string import ascii_letters
from typing import Any

import numpy as np

from arrayproto.common.errors import DeclinedError
from arrayproto.core.handle import Duck, Handle
from arrayproto.jit.ir import layout
from arrayproto.ops.arguments import as_owner, decline_if, declining, in_order, on_device
from arrayproto.ops.composed.dry_runs import dry_run
from arrayproto.ops.register import fused

# An operand, and a label for each of its axes. Those under an ellipsis are negative numbers.
Label = str | int
Labels = list[Label]
_Term = tuple[Duck, Labels]

_SMALLEST_PRODUCT = 8  # rows, columns and terms from which BLAS beats a kernel


def as_subscripts(args: Sequence[Any]) -> tuple[str, list[Any]]:
    """Return the subscripts and the operands of a call with a string, or with lists of labels."""
    if isinstance(args[0], str):
        return args[0], list(args[1:])
    alphabet = ascii_letters.swapcase()

    def spelled(labels: Iterable[Any]) -> str:
        return "".join("..." if label is Ellipsis else alphabet[label] for label in labels)

    output = "->" + spelled(args[-1]) if len(args) % 2 else ""
    return ",".join(map(spelled, args[1::2])) + output, list(args[: len(args) // 2 * 2 : 2])


def _labels(text: str, ndim: int) -> Labels:
    before, _, after = text.partition("...")
    return [*before, *range(len(before + after) - ndim, 0), *after]


def parsed(subscripts: str, ndims: list[int]) -> tuple[list[Labels], Labels]:
    """Return the labels of each operand and of the result, for subscripts that NumPy takes."""
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    labels = [_labels(text, ndim) for text, ndim in zip(inputs.split(","), ndims, strict=True)]
    counts = Counter(label for own in labels for label in own)
    hidden = sum(type(label) is int for label in counts)
    if not arrow:
        output = "..." + "".join(sorted(k for k, n in counts.items() if n == 1 and type(k) is str))
    return labels, _labels(output, len(output.replace("...", "")) + hidden)


def _without_repeats(array: Duck, labels: Labels) -> _Term:
    for label in [label for label, count in Counter(labels).items() for _ in range(count - 1)]:
        first, second, *_ = (axis for axis, other in enumerate(labels) if other == label)
        decline_if(array.shape[first] != array.shape[second])
        array = array.diagonal(0, first, second)
        labels = [*(k for axis, k in enumerate(labels) if axis not in (first, second)), label]
    return array, labels


def _aligned(term: _Term, wanted: Labels) -> Duck:
    """Return an operand with its axes in another order, and axes of one for the missing labels."""
    array, labels = term
    ordered = array.transpose([labels.index(label) for label in wanted if label in labels])
    return ordered[(*(slice(None) if label in labels else None for label in wanted), ...)]


def _summed(term: _Term, kept: Labels) -> _Term:
    array, labels = term
    axes = tuple(axis for axis, label in enumerate(labels) if label not in kept)
    if not axes:
        return term
    total = array.sum(axes, array.dtype, keepdims=True).squeeze(axes)
    return total, [label for label in labels if label in kept]


def _contracted(left: _Term, right: _Term, kept: Labels, extents: dict[Label, int]) -> _Term:
    left, right = _summed(left, kept + right[1]), _summed(right, kept + left[1])
    shared = [label for label in left[1] if label in right[1]]
    stack, inner = [k for k in shared if k in kept], [k for k in shared if k not in kept]
    rows, columns = ([k for k in term[1] if k not in shared] for term in (left, right))
    m, k, n = (math.prod(extents[k] for k in group) for group in (rows, inner, columns))
    if min(m, k, n) < _SMALLEST_PRODUCT or left[0].dtype.kind not in "fc":
        labels = stack + rows + columns + inner
        return _summed((_aligned(left, labels) * _aligned(right, labels), labels), kept)

    def matrices(term: _Term, inside: Labels, *sides: int) -> Duck:
        labels = stack + inside
        full = np.broadcast_to(_aligned(term, labels), [extents[label] for label in labels])
        return full.reshape(-1, *sides) if stack else full.reshape(sides)

    product = matrices(left, rows + inner, m, k) @ matrices(right, inner + columns, k, n)
    labels = stack + rows + columns
    return product.reshape([extents[label] for label in labels]), labels


def contract(operands: list[Duck], inputs: list[Labels], output: Labels) -> Duck:
    """Return the sum of products of arrays of one dtype, contracting two at a time."""
    terms = [_without_repeats(*term) for term in zip(operands, inputs, strict=True)]
    extents: dict[Label, int] = {}
    for array, labels in terms:
        for label, extent in zip(labels, array.shape, strict=True):
            decline_if(extent != 1 and extents.get(label, 1) not in (1, extent))
            extents[label] = extents.get(label, 1) if extent == 1 else extent
    while terms[1:]:
        left, right = _cheapest_pair(terms, output, extents)
        pair = terms.pop(right), terms.pop(left)
        kept = output + [label for _, labels in terms for label in labels]
        terms.append(_contracted(pair[1], pair[0], kept, extents))
    return _aligned(_summed(terms[0], output), output)


def _cheapest_pair(
    terms: list[_Term], output: Labels, extents: dict[Label, int]
) -> tuple[int, int]:
    """Return the two operands that contract to the smallest result, with the least work."""

    def price(pair: tuple[int, int]) -> tuple[int, int]:
        own = {label for at in pair for label in terms[at][1]}
        others = {k for at, term in enumerate(terms) if at not in pair for k in term[1]}
        kept = own & {*others, *output}
        return math.prod(map(extents.__getitem__, kept)), math.prod(map(extents.__getitem__, own))

    return min(combinations(range(len(terms)), 2), key=price)


@fused(np.einsum)
def _einsum(
    prototype: Handle, /, *args: object, optimize: object = False, **options: object
) -> object:
    if options or not (isinstance(args[0], str) or all(type(x) is list for x in args[1::2])):
        raise DeclinedError
    with declining(IndexError, TypeError):
        subscripts, operands = as_subscripts(args)
    operands = [on_device(prototype, operand) for operand in operands]
    model = dry_run(np.einsum, (subscripts, *operands), {"optimize": optimize})
    # With more than two operands NumPy makes no intermediate array, and ours could be huge.
    decline_if(model.dtype == np.half or (len(operands) > 2 and not optimize))
    labels = parsed(subscripts, [operand.ndim for operand in operands])
    with np.errstate(all="ignore"):  # NumPy's einsum reports no floating-point errors
        result = contract([x.astype(model.dtype, copy=False) for x in operands], *labels)
    if not model.ndim:
        return result[()]
    result = result.astype(model.dtype, copy=False)
    return as_owner(in_order(result, layout.stride_order(model.strides)))
