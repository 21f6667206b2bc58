"""Nested lists, tuples and dicts, taken apart into their leaves and put together again."""

from collections.abc import Iterable, Iterator
from typing import Any


def leaves_of(tree: Any) -> list[Any]:
    """Return the leaves in order. None is an empty branch."""
    if isinstance(tree, dict | list | tuple):
        branches = tree.values() if isinstance(tree, dict) else tree
        return [leaf for branch in branches for leaf in leaves_of(branch)]
    return [] if tree is None else [tree]


def rebuilt(tree: Any, leaves: Iterable[Any]) -> Any:
    """Return a tree of the same structure with other leaves."""
    return _rebuilt(tree, iter(leaves))


def _rebuilt(tree: Any, leaves: Iterator[Any]) -> Any:
    if isinstance(tree, dict):
        copy = tree.copy()
        copy.update({key: _rebuilt(branch, leaves) for key, branch in tree.items()})
        return copy
    if isinstance(tree, list | tuple):
        return getattr(tree, "_make", type(tree))([_rebuilt(branch, leaves) for branch in tree])
    return None if tree is None else next(leaves)


def leaves_like(model: Any, tree: Any, name: str) -> list[Any]:
    """Return what a tree has at the leaves of a `model`, or raise an error that names it."""
    if isinstance(model, dict) and isinstance(tree, dict) and model.keys() == tree.keys():
        return [leaf for key in model for leaf in leaves_like(model[key], tree[key], name)]
    if (
        isinstance(model, list | tuple)
        and isinstance(tree, list | tuple)
        and len(model) == len(tree)
    ):
        return [leaf for pair in zip(model, tree, strict=True) for leaf in leaves_like(*pair, name)]
    if isinstance(model, dict | list | tuple):
        raise TypeError(f"the {name} must be nested as the {type(model).__name__} that it is for")
    return [] if model is None else [tree]
