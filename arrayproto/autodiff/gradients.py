"""Adding up the gradient of one variable."""

import math
from typing import Any, NamedTuple

import numpy as np

from arrayproto.autodiff.tape import ArraySpec
from arrayproto.autodiff.tracks import as_array, lifted, value_of
from arrayproto.backends.interface.indexing import is_basic
from arrayproto.common import compiled
from arrayproto.core.handle import Duck


class Patch(NamedTuple):
    """A gradient that is zero except under a key. Adding it costs only as much as its values."""

    key: object
    values: object


def is_mask(key: object) -> bool:
    """Tell whether a key is one array of booleans, which picks no element twice."""
    return bool(getattr(key, "dtype", None) == np.bool_)


def fitted(gradient: Duck, spec: ArraySpec) -> Duck:
    """Return a gradient summed over what was broadcast, and as the dtype of its variable."""
    shape = gradient.shape
    if shape != spec.shape:
        padded = (1,) * (len(shape) - len(spec.shape)) + spec.shape
        axes = tuple([axis for axis in range(-len(shape), 0) if padded[axis] == 1 != shape[axis]])
        # Where it can, the sum has the variable's shape at once. A view of it would be copied.
        keeps_axes = not spec.shape or shape[len(axes) :] != spec.shape or 1 in spec.shape
        gradient = gradient.sum(axes, keepdims=keeps_axes) if axes else gradient
    if gradient.shape != spec.shape:
        is_complete = gradient.size == math.prod(spec.shape)
        gradient = (
            gradient.reshape(spec.shape) if is_complete else np.broadcast_to(gradient, spec.shape)
        )
    if gradient.dtype != spec.dtype:
        gradient = (gradient if spec.dtype.kind == "c" else gradient.real).astype(spec.dtype)
    return gradient


@compiled.mirrored
class Gradient:
    """The sum of what has flowed back to a variable so far."""

    __slots__ = ("_is_own", "_spec", "value")

    def __init__(self, spec: ArraySpec) -> None:
        self._spec = spec
        self.value: Any = None
        self._is_own = False

    def add(self, term: Any, peers: object, is_own: bool = False) -> None:
        """Add an array, a patch, or a list of patches. `is_own` says that no one else holds it."""
        if type(term) in (Patch, list):
            for patch in [term] if type(term) is Patch else term:
                self._add_patch(patch.key, as_array(patch.values, peers))
            return
        given = as_array(term, peers)
        term = fitted(lifted(given), self._spec)
        if self.value is None:
            # A tracked result of a layer's step may be a view without saying so. Its value does.
            values = value_of(term)
            is_new = (is_own or values is not value_of(given)) and values.base is None
            self.value, self._is_own = term, is_new and term.base is None and term.flags.writeable
        else:
            self.value, self._is_own = as_array(self.value + term, peers), True

    def _add_patch(self, key: Any, values: Duck) -> None:
        is_distinct = is_basic(key) or is_mask(key)
        if self.value is None:
            self.value, self._is_own = np.zeros(*self._spec, like=lifted(values)), True
            if is_distinct:
                self.value[key] = values
                return
        total = self.own()
        if is_distinct:
            total[key] += values
        else:
            np.add.at(total, key, values)

    def own(self) -> Any:
        """Return the sum as an array that may be written."""
        if not self._is_own:
            self.value, self._is_own = self.value.copy("K"), True
        return self.value
