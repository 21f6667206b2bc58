"""Adding up the gradient of one variable."""

from typing import Any, NamedTuple

import numpy as np

from arrayproto.autodiff.tape import Form
from arrayproto.autodiff.tracks import as_array, lifted
from arrayproto.backends.interface.indexing import is_basic


class Patch(NamedTuple):
    """A gradient that is zero but under a key. Adding it costs no more than its own size."""

    key: Any
    values: Any


def is_mask(key: Any) -> bool:
    """Tell whether a key is one array of booleans, which picks no element twice."""
    return bool(getattr(key, "dtype", None) == np.bool_)


def fitted(gradient: Any, form: Form) -> Any:
    """Return a gradient summed over what was broadcast, and as the dtype of its variable."""
    shape = gradient.shape
    if shape != form.shape:
        padded = (1,) * (len(shape) - len(form.shape)) + form.shape
        axes = tuple(axis for axis in range(-len(shape), 0) if padded[axis] == 1 != shape[axis])
        total = gradient.sum(axes, keepdims=True) if axes else gradient
        is_complete = total.size == np.prod(form.shape)
        gradient = total.reshape(form.shape) if is_complete else np.broadcast_to(total, form.shape)
    if gradient.dtype != form.dtype:
        gradient = (gradient if form.dtype.kind == "c" else gradient.real).astype(form.dtype)
    return gradient


class Gradient:
    """The sum of what has flowed back to a variable so far."""

    __slots__ = ("_form", "_is_own", "value")

    def __init__(self, form: Form) -> None:
        self._form = form
        self.value: Any = None
        self._is_own = False

    def add(self, term: Any, near: Any, is_own: bool = False) -> None:
        """Add an array, a patch, or a list of patches. Nobody else has one that `is_own`."""
        if type(term) in (Patch, list):
            for patch in [term] if type(term) is Patch else term:
                self._add_patch(patch.key, as_array(patch.values, near))
            return
        given = as_array(term, near)
        term = fitted(lifted(given), self._form)
        if self.value is None:
            self.value, self._is_own = term, is_own and term.base is None and term.flags.writeable
        else:
            self.value, self._is_own = as_array(self.value + term, near), True

    def _add_patch(self, key: Any, values: Any) -> None:
        is_distinct = is_basic(key) or is_mask(key)
        if self.value is None:
            self.value, self._is_own = np.zeros(*self._form, like=lifted(values)), True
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
