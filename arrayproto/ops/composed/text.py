"""Printing, which needs only the corners of a large array."""

from functools import partial
from typing import Any

import numpy as np

from arrayproto.core.handle import Duck, view_of
from arrayproto.core.mirrors import printable
from arrayproto.core.registry import Function
from arrayproto.ops.arguments import as_handle, decline_if
from arrayproto.ops.register import composed


def _describe(function: Function, prototype: Duck, a: Duck, /, *args: Any, **options: Any) -> Any:
    decline_if(a is not prototype or args[6:])
    shown = printable(view_of(a), lambda key: as_handle(a[key])._peek(), options)
    return function(shown, *args, **options)


for _function in (np.array2string, np.array_repr, np.array_str):
    composed(_function)(partial(_describe, _function))
