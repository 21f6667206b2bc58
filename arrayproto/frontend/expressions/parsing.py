"""From text to a list of steps. Python's parser reads it, but nothing of it is ever executed."""

import ast
import re
import warnings
from collections.abc import Callable
from difflib import get_close_matches
from functools import partial
from typing import Any, NamedTuple

from arrayproto.common.errors import ArrayProtoError
from arrayproto.common.providers import public
from arrayproto.frontend.expressions.vocabulary import ADVICE, CONSTANTS, FUNCTIONS, OPERATORS

MOST_CHARACTERS, MOST_LEVELS = 10_000, 200
_TOO_DEEP = f"the limit is {MOST_LEVELS} levels, where each operator of a chain is one"
_SHOWN_CHARACTERS = 60  # on each side of a fault


@public
class ExpressionError(ArrayProtoError, SyntaxError, ValueError):
    """An expression is malformed, or has something that is not allowed."""


class Step(NamedTuple):
    """Replaces the latest `operands` values on a stack by a result."""

    function: Callable[..., Any]
    operands: int


# A step, or what to put on the stack: a number, or the variable of some name.
Item = Step | complex | str


def parse(text: str) -> list[Item]:
    """Return an expression in postfix order."""
    return _Parser(text).parse()


class _Parser:
    def __init__(self, text: str) -> None:
        # With one line and no indent, a place in the tree is a place in the text.
        self.text = re.sub(r"\s", " ", text[: MOST_CHARACTERS + 1])
        self.line = self.text.lstrip()
        self.indent = len(self.text) - len(self.line)

    def _error(self, message: str, at: int) -> ExpressionError:
        start = max(at - _SHOWN_CHARACTERS, 0)
        place = "<expression>", 1, at - start + 1, self.text[start : at + _SHOWN_CHARACTERS]
        return ExpressionError(f"{message}, at character {at + 1}", place)

    def _error_in(self, node: Any, message: str) -> ExpressionError:
        before = self.line.encode()[: node.col_offset].decode()  # it counts bytes
        return self._error(message, self.indent + len(before))

    def parse(self) -> list[Item]:
        if len(self.text) > MOST_CHARACTERS:
            raise self._error(f"the limit is {MOST_CHARACTERS:,} characters", MOST_CHARACTERS)
        if found := re.search("[#\0\ud800-\udfff]", self.text):
            raise self._error(f"{found[0]!r} is not allowed", found.start())
        if not self.line:
            raise self._error("the expression is empty", 0)
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(self.line, mode="eval")
        except SyntaxError as error:
            at = self.indent + (error.offset or len(self.line) + 1) - 1
            raise self._error(error.msg.rstrip("."), at) from None
        except (RecursionError, MemoryError):  # how the parser says that it is too deep
            raise self._error(_TOO_DEEP, self.indent) from None
        return self._items(tree.body, 1)

    def _items(self, node: ast.expr, level: int) -> list[Item]:
        if level > MOST_LEVELS:
            raise self._error_in(node, _TOO_DEEP)
        match node:
            case ast.Constant(value=int() | float() | complex() as number):
                return [number]
            case ast.Name(id=name) if name not in CONSTANTS:
                return [name]
            case ast.Name() | ast.Attribute() if _name_of(node) in CONSTANTS:
                return [CONSTANTS[_name_of(node)]]
            case ast.Call():
                function, operands = self._call(node)
            case ast.UnaryOp(op=op, operand=operand) if type(op) in OPERATORS:
                function, operands = OPERATORS[type(op)], [operand]
            case (
                ast.BinOp(left=left, op=op, right=right)
                | ast.Compare(left=left, ops=[op], comparators=[right])
            ) if type(op) in OPERATORS:
                function, operands = OPERATORS[type(op)], [left, right]
            case _:
                advice = "only numbers, variables, operators and NumPy's functions are allowed"
                raise self._error_in(node, ADVICE.get(type(node), advice))
        items = [item for operand in operands for item in self._items(operand, level + 1)]
        if isinstance(node, ast.Call) or any(isinstance(item, Step | str) for item in items):
            return [*items, Step(function, len(operands))]
        try:
            return [function(*items)]  # still Python's number, so it keeps float32 as it is
        except (ArithmeticError, TypeError, ValueError) as error:
            raise self._error_in(node, str(error)) from None

    def _call(self, node: ast.Call) -> tuple[Callable[..., Any], list[ast.expr]]:
        name = _name_of(node.func)
        if name not in FUNCTIONS:
            guesses = (f"; try {other}" for other in get_close_matches(name, FUNCTIONS, 1))
            message = f"there is no function {name!r}{''.join(guesses)}"
            raise self._error_in(node, message if name else ADVICE[ast.Attribute])
        call, count, allowed = FUNCTIONS[name]
        if len(node.args) != count:
            hint = "; name the axis, as in axis=0, or see maximum and minimum" * bool(allowed)
            raise self._error_in(node, f"{name} takes {count} operand{'s' * (count > 1)}{hint}")
        options = {}
        for keyword in node.keywords:
            if keyword.arg not in allowed or keyword.arg in options:
                usable = " and ".join(allowed) + " once each" if allowed else "no options"
                raise self._error_in(keyword, f"{name} takes {usable}")
            options[keyword.arg] = self._option(keyword.value)
        return partial(call, **options), node.args

    def _option(self, node: ast.expr, may_nest: bool = True) -> Any:
        match node:
            case ast.Constant(value=int() | None as value):
                return value
            case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() as value)):
                return -value
            case ast.Tuple(elts=parts) if may_nest:
                return tuple(self._option(part, may_nest=False) for part in parts)
        raise self._error_in(node, "an option is an integer, a tuple of them, True, False or None")


def _name_of(node: ast.expr) -> str:
    """Return a name, which may follow ``np.``, or an empty string."""
    match node:
        case ast.Name(id=name) | ast.Attribute(value=ast.Name(id="np" | "numpy"), attr=name):
            return name
    return ""
