"""Printing, which needs only the corners of a large array."""

from typing import Any

import numpy as np

from arrayproto.common.errors import DeclinedError
from arrayproto.core.handle import view_of
from arrayproto.core.mirrors import printable
from arrayproto.core.registry import Function
from arrayproto.ops.register import composed


def _register(function: Function) -> None:
    @composed(function)
    def describe(prototype: Any, a: Any, /, *args: Any, **options: Any) -> Any:
        if a is not prototype or args[6:]:
            raise DeclinedError
        shown = printable(view_of(a), lambda key: a[key]._peek(), options)
        return function(shown, *args, **options)


for _function in (np.array2string, np.array_repr, np.array_str):
    _register(_function)
