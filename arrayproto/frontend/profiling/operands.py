"""The arrays in the expression that a frame is evaluating, by the names that its source gives."""

import ast
import linecache
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from inspect import getattr_static
from itertools import islice
from types import CodeType, FrameType, MemberDescriptorType
from typing import Any

import numpy as np

from arrayproto.common import limits
from arrayproto.core.handle import Handle, storage_of

_MISSING = object()
_OPERATIONS = ast.BinOp, ast.UnaryOp, ast.Compare, ast.Call, ast.Subscript, ast.AugAssign


@lru_cache(maxsize=32)
def _nodes_in(source: str) -> dict[tuple[int | None, ...], ast.AST]:
    """Return the operations in some source by position. A target leads to its statement."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, RecursionError):
        return {}
    found: dict[tuple[int | None, ...], ast.AST] = {}
    for node in ast.walk(tree):
        parts = (
            node.targets if isinstance(node, ast.Assign) else [getattr(node, "target", node), node]
        )
        for part in (part for part in parts if isinstance(part, _OPERATIONS)):
            found.setdefault(
                (part.end_lineno, part.end_col_offset, part.lineno, part.col_offset), node
            )
            if isinstance(
                part, ast.Call
            ):  # A method's call may start at its name, on a later line.
                found.setdefault((part.end_lineno, part.end_col_offset), node)
    return found


@lru_cache(maxsize=1024)
def operation_at(code: CodeType, filename: str, offset: int) -> ast.AST | None:
    """Return the part of the source that an instruction carries out, if it is an operation."""
    line, end_line, column, end_column = next(islice(code.co_positions(), offset // 2, None))
    nodes = _nodes_in("".join(linecache.getlines(filename)))
    return nodes.get((end_line, end_column, line, column)) or nodes.get((end_line, end_column))


def value_of(node: ast.AST, frame: FrameType) -> object:
    """Return what a name, an attribute or an item refers to, without running any of their code."""
    if isinstance(node, ast.Name):
        return frame.f_locals.get(node.id, frame.f_globals.get(node.id, _MISSING))
    if isinstance(node, ast.Attribute):
        owner = value_of(node.value, frame)
        found = getattr_static(owner, node.attr, _MISSING)
        with suppress(AttributeError):
            return found.__get__(owner) if type(found) is MemberDescriptorType else found
    if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant | ast.Name):
        owner = value_of(node.value, frame)
        key = (
            node.slice.value
            if isinstance(node.slice, ast.Constant)
            else value_of(node.slice, frame)
        )
        if isinstance(owner, dict | list | tuple) and type(key) in (int, str):
            base: Any = next(kind for kind in (dict, list, tuple) if isinstance(owner, kind))
            with suppress(LookupError, TypeError):
                return base.__getitem__(owner, key)
    return _MISSING


def arrays_in(node: ast.AST, frame: FrameType) -> Iterator[tuple[str, object]]:
    """Yield the named arrays in part of the source, each with its name as it is written."""
    value = value_of(node, frame)
    if isinstance(value, np.ndarray | Handle):
        yield ast.unparse(node), value
    elif not (isinstance(node, ast.Attribute) and node.attr in ("shape", "size", "dtype", "ndim")):
        for child in ast.iter_child_nodes(node):
            yield from arrays_in(child, frame)


def is_large_and_plain(value: object) -> bool:
    """Tell whether a value is an ndarray on which kernels would gain."""
    is_numeric = type(value) is np.ndarray and value.dtype.kind in "biufc"
    return is_numeric and value.size >= limits.LAZY_SIZE  # type: ignore[attr-defined]


def cure_for_plain(names: list[str]) -> str:
    """Return what to do about some plain ndarrays."""
    quoted = [f"`{name}`" for name in dict.fromkeys(names)]
    if len(quoted) == 1:
        return f"{quoted[0]} is a plain ndarray: wrap it"
    return f"{', '.join(quoted[:-1])} and {quoted[-1]} are plain ndarrays: wrap them"


def why_it_cannot_wait(frame: FrameType) -> str | None:
    """Name the operand that other code can write, in the operation that a frame is carrying out."""
    node = operation_at(frame.f_code, frame.f_code.co_filename, frame.f_lasti)
    arrays = list(arrays_in(node, frame)) if node else []
    if plain := [name for name, value in arrays if is_large_and_plain(value)]:
        return cure_for_plain(plain)
    for name, value in arrays:
        if isinstance(value, Handle) and (storage := storage_of(value)) and storage.is_shared:
            return f"`{name}` shares its memory with an ndarray: free that, or use a copy"
    return None
