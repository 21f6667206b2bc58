"""Nested lists, tuples and dicts: finding what they hold, and building them again.

Which containers count as branches depends on whose they are. In a call's *arguments* only the
built-in ones and named tuples do, since a subclass may mean something else to NumPy. In a user's
*tree* of parameters every subclass does, and None is an empty branch.
"""

from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any

Kinds = type | tuple[type, ...]

_BRANCHING = list, tuple, dict
_BUILT_IN = frozenset(_BRANCHING)


def branches_of(container: Any) -> Iterable[Any]:
    """Return what a list, a tuple or a dict holds."""
    return container.values() if isinstance(container, dict) else container


def with_branches(container: Any, branches: Iterable[Any]) -> Any:
    """Return a container of the same type, and with the same keys, that holds other things."""
    if not isinstance(container, dict):
        return getattr(container, "_make", type(container))(list(branches))
    copy = container.copy()
    copy.update(dict(zip(container, branches, strict=True)))
    return copy


def is_argument_container(value: object) -> bool:
    """Tell whether a value is a branch of a call's arguments."""
    return type(value) in _BUILT_IN or (isinstance(value, tuple) and hasattr(value, "_make"))


def instances_in(arguments: object, kinds: Kinds) -> list[Any]:
    """Return the instances of some types among nested arguments."""
    if isinstance(arguments, kinds):
        return [arguments]
    branches = branches_of(arguments) if is_argument_container(arguments) else ()
    return [found for branch in branches for found in instances_in(branch, kinds)]


def map_instances(convert: Callable[[Any], Any], arguments: object, kinds: Kinds) -> Any:
    """Return nested arguments with the instances of some types converted."""
    if isinstance(arguments, kinds):
        return convert(arguments)
    if not is_argument_container(arguments):
        return arguments
    converted = [map_instances(convert, branch, kinds) for branch in branches_of(arguments)]
    return with_branches(arguments, converted)


def with_converted_arguments(
    function: Callable[..., Any], convert: Callable[[Any], Any], kinds: Kinds
) -> Callable[..., Any]:
    """Return a function that first does as `map_instances` does to its arguments."""

    @wraps(function)
    def convert_and_call(*args: object, **options: object) -> object:
        args, options = map_instances(convert, (args, options), kinds)
        return function(*args, **options)

    return convert_and_call


def map_results(convert: Callable[[Any], Any], result: object) -> Any:
    """Return a call's result converted, or each part of it if it is a list or a tuple."""
    if isinstance(result, tuple | list):
        return with_branches(result, [map_results(convert, part) for part in result])
    return convert(result)


def flattened(values: Iterable[Any]) -> list[Any]:
    """Return some values, and after each list or tuple, all that is inside it."""
    found = []
    for value in values:
        found.append(value)
        if isinstance(value, (list, tuple)):
            found += flattened(value)
    return found


def leaves_of(tree: object) -> list[Any]:
    """Return the leaves of a user's tree, in order."""
    leaves = []
    for branch in branches_of(tree) if isinstance(tree, _BRANCHING) else [tree]:
        if isinstance(branch, _BRANCHING):
            leaves += leaves_of(branch)
        elif branch is not None:
            leaves.append(branch)
    return leaves


def rebuilt(tree: object, leaves: Iterable[Any]) -> Any:
    """Return a user's tree of the same structure with other leaves."""
    leaves = iter(leaves)
    if isinstance(tree, dict | list | tuple):
        return with_branches(tree, [rebuilt(branch, leaves) for branch in branches_of(tree)])
    return None if tree is None else next(leaves)


def leaves_like(model: object, tree: Any, name: str) -> list[Any]:
    """Return what a tree has at the leaves of a `model`, or raise an error that names it."""
    if not isinstance(model, dict | list | tuple):
        return [] if model is None else [tree]
    if isinstance(model, dict):
        fits = isinstance(tree, dict) and model.keys() == tree.keys()
    else:
        fits = isinstance(tree, list | tuple) and len(model) == len(tree)
    if not fits:
        raise TypeError(f"the {name} must be nested as the {type(model).__name__} that it is for")
    keys = model if isinstance(model, dict) else range(len(model))
    return [leaf for key in keys for leaf in leaves_like(model[key], tree[key], name)]
