"""Wrappers in the place of a caller's ndarrays, for as long as an accelerated function runs."""

import weakref
from collections.abc import Callable
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from arrayproto.backends.api import evaluate
from arrayproto.backends.interface.array import Array
from arrayproto.common import devices
from arrayproto.core import batches, pending
from arrayproto.core.handle import Handle, Slots, storage_of
from arrayproto.core.storage import Storage
from arrayproto.frontend.acceleration.reach import Reach
from arrayproto.frontend.acceleration.variables import VariablesFinder
from arrayproto.frontend.boundary.sites import DEVICE, OPENERS, WHOLE_PROGRAM
from arrayproto.frontend.substitution import LEAVES, Places, Substitution
from arrayproto.jit.ir.ops import DTYPES
from arrayproto.runtime.views import is_writeable

# The ids of the wrappers in all threads' loans. One thread may meet another's in a shared object.
_ON_LOAN: set[int] = set()

# A call on numbers and small arrays needs no survey, which would take longer than its work.
_NOTHING_IN_REACH = Reach(())


class Loan:
    """The ndarrays of one call, in main memory. A generator's is opened again for each step.

    Attributes
    ----------
    wrappers : dict
        By its id, each ndarray that has been borrowed, and its wrapper.
    has_met_wrapped : bool
        Whether the call had any wrapped array besides those.
    """

    def __init__(self, device: devices.Device, find_variables: VariablesFinder) -> None:
        self.device, self._find_variables = device, find_variables
        self.wrappers: dict[int, tuple[NDArray[Any], Array]] = {}
        self.has_met_wrapped = False
        self._prototype = devices.prototype(device.name)
        self._storages: list[Storage] = []
        self._originals: dict[int, tuple[object, object]]
        self._changed: list[Places]

    def open(self, arguments: tuple[object, ...], is_resumed: bool = False) -> Any:
        """Put wrappers inside some arguments, and return what to pass in their place."""
        self._arguments, self._is_nested = arguments, bool(DEVICE.get()) or WHOLE_PROGRAM in OPENERS
        self._variables = self._find_variables([])
        if not is_resumed and all(map(self._is_simple, arguments)) and self._variables.are_flat():
            self._reach, self._originals, self._changed = _NOTHING_IN_REACH, {}, []
            return tuple(map(self._borrow, arguments))
        return self._open_after_a_survey(arguments, is_resumed)

    def _is_simple(self, value: object) -> bool:
        if type(value) is np.ndarray:
            return not self._prototype._needs_storage(value)
        return type(value) in LEAVES

    def _open_after_a_survey(self, arguments: tuple[object, ...], is_resumed: bool) -> Any:
        on_loan = _ON_LOAN.copy()
        self._reach = reach = Reach(arguments)
        self._others_loans = on_loan | _ON_LOAN
        reach.has_blind_spot |= is_resumed  # The generator has variables of its own.
        found = {key: plain for key, (plain, _) in self.wrappers.items()}
        found |= reach.given | reach.attributes
        large = [plain for plain in found.values() if self._prototype._needs_storage(plain)]
        self._variables = self._find_variables(reach.objects)
        reach.add_variables(self._variables)
        self._aliased = {
            id(plain)
            for plain in large
            if (id(plain) in reach.attributes and reach.may_have_unseen_name(plain))
            or any(np.may_share_memory(plain, other) for other in reach.others)
            or any(x is not plain and np.may_share_memory(plain, x) for x in found.values())
        }
        lending = Substitution(self._lend, self._places_to_lend)
        lent = lending(arguments)
        self._originals, self._changed = lending.reversed(), list(lending.changed.values())
        for plain, wrapper in self.wrappers.values():
            if storage_of(wrapper) is not None:
                self._take(plain, wrapper, is_resumed)
        return lent

    def _places_to_lend(self, value: object) -> Any:
        return self._reach.places_to_lend(value, None)

    def _lend(self, value: object) -> object:
        if (wrapper := self._borrow(value)) is not value:
            _ON_LOAN.add(id(wrapper))
        return wrapper

    def _borrow(self, value: Any) -> object:
        if type(value) is not np.ndarray:
            return value
        if id(value) not in self.wrappers:
            self.wrappers[id(value)] = value, self._prototype._adopted(value.view())
        return self.wrappers[id(value)][1]

    def _take(self, plain: NDArray[Any], wrapper: Array, is_resumed: bool) -> None:
        """Let work on a borrowed array wait, unless it has a second name."""
        if id(plain) not in self._aliased and (storage := storage_of(wrapper)):
            self._storages.append(storage)
            storage.buffer.borrow(True)

    def explain(self, error: ValueError) -> None:
        """Add a note to an error from the function, if the wrapping may have caused it."""

    def close(self, result: object, convert_other: Callable[[Any], object]) -> Any:
        """Pass on all writes, take every wrapper out of the caller's reach, and return the result.

        A caller who works with wrapped arrays itself keeps them. `convert_other` sees whatever
        else the result holds.
        """
        is_simple = type(result) in LEAVES or isinstance(result, Handle)
        if is_simple and self._reach is _NOTHING_IN_REACH and self._variables.are_flat():
            originals = [plain for plain, wrapper in self.wrappers.values() if wrapper is result]
            return originals[0] if originals else self._unwrap(result)
        try:
            return self._cleaned(result, convert_other)
        finally:
            _ON_LOAN.difference_update(id(wrapper) for _, wrapper in self.wrappers.values())
            self._give_back()

    def _cleaned(self, result: object, convert_other: Callable[[Any], object]) -> Any:
        reach = self._reach
        wrapped = reach.wrapped.items()
        stages = {
            stage for key, (_, stage) in wrapped if self._is_nested or key not in self._others_loans
        }
        self.has_met_wrapped |= bool(stages)
        keeps_result = reach.GIVEN in stages or (self._is_nested and reach.ATTRIBUTES in stages)
        originals = self._originals
        originals |= {id(wrapper): (wrapper, plain) for plain, wrapper in self.wrappers.values()}
        callers = {key: (array, array) for key, (array, _) in reach.wrapped.items()}
        state = [([self._arguments], [0]), *self._variables.places]
        # Among the caller's own wrapped arrays, only a place that had an ndarray gets one again.
        to_unwrap = self._changed if stages else state
        if pending.STORAGES or batches.QUEUE:
            self._evaluate_together([*to_unwrap, *([] if keeps_result else [([result], [0])])])
        unwrapping = Substitution(self._unwrap_unless_on_loan, reach.places_to_clean)
        unwrapping.done.update(originals | callers)
        unwrapping.go_through(to_unwrap)
        if stages and originals:
            restoring = Substitution(lambda value: value, reach.places_to_clean)
            restoring.done.update(originals)
            restoring.go_through(state)
        if keeps_result:
            return result
        finishing = Substitution(lambda x: convert_other(self._unwrap(x)), reach.places_to_clean)
        finishing.done.update(reach.opened | unwrapping.done)
        for key in {*callers, *_ON_LOAN} - originals.keys():
            finishing.done.pop(key, None)
        return finishing(result)

    def _evaluate_together(self, places: list[Any]) -> None:
        walk = Substitution(lambda value: value, self._reach.places_to_clean)
        walk.go_through(places)
        found = (x for x, _ in walk.done.values() if isinstance(x, Slots))
        evaluate([array for array in found if id(array) not in self._reach.wrapped])

    def _unwrap_unless_on_loan(self, value: object) -> object:
        return value if id(value) in _ON_LOAN else self._unwrap(value)

    def _unwrap(self, value: object) -> object:
        if not isinstance(value, Slots):
            return value
        self.has_met_wrapped = True
        return cast(Array, value).to_numpy()

    def _give_back(self) -> None:
        storages, self._storages = self._storages, []
        for storage in storages:
            storage.buffer.borrow(False)
        for storage in storages:
            storage.prepare_for_writing()

    def forget_unused(self) -> None:
        """Between a generator's steps, keep only the wrappers that it still refers to."""
        weak = {key: (plain, weakref.ref(x)) for key, (plain, x) in self.wrappers.items()}
        self.wrappers.clear()
        del self._originals, self._changed, self._reach
        for key, (plain, reference) in weak.items():
            if (wrapper := reference()) is not None:
                self.wrappers[key] = plain, wrapper


class DeviceLoan(Loan):
    """The ndarrays of a call on a device, which works on copies of them."""

    def __init__(self, device: devices.Device, find_variables: VariablesFinder) -> None:
        super().__init__(device, find_variables)
        self._aliased, self._has_aliases = set(), False
        self._fetched: dict[int, tuple[NDArray[Any], Array]] = {}

    def _places_to_lend(self, value: object) -> Any:
        """Copy only the attributes that the code names."""
        return self._reach.places_to_lend(value, self._variables.names)

    def _borrow(self, value: Any) -> object:
        if type(value) is not np.ndarray:
            return value
        if id(value) not in self.wrappers:
            if id(value) in self._aliased and id(value) not in self._reach.given:
                return value
            wrapper = self.device.make(value, copy=bool(value.size) and value.dtype in DTYPES)
            wrapper.setflags(write=is_writeable(value))
            self.wrappers[id(value)] = value, wrapper
        return self.wrappers[id(value)][1]

    def open(self, arguments: tuple[object, ...], is_resumed: bool = False) -> Any:
        """Copy again what the caller may have written since the last step, and then go on."""
        for plain, wrapper in self.wrappers.values():
            if storage_of(wrapper) is not None and wrapper.flags.writeable:
                wrapper[...] = plain
        return super().open(arguments, is_resumed)

    def _take(self, plain: NDArray[Any], wrapper: Array, is_resumed: bool) -> None:
        if id(plain) in self._aliased and not is_resumed:  # The other name would miss a write.
            wrapper.setflags(write=False)
            self._has_aliases = True

    def explain(self, error: ValueError) -> None:
        """Add a note if the function has written into an argument with a second name."""
        if self._has_aliases and "read-only" in str(error):
            error.add_note(
                f"On {self.device.name}, an argument whose memory has a second name is read-only. "
                "Pass a copy, or pass one array and slice it inside the function."
            )

    def _unwrap(self, value: Any) -> Any:
        plain: Any = super()._unwrap(value)
        if plain is not value:
            self._fetched[id(plain)] = plain, value
        return plain

    def _give_back(self) -> None:
        for plain, wrapper in self.wrappers.values():
            if (storage := storage_of(wrapper)) and storage.write_count and is_writeable(plain):
                np.copyto(plain, wrapper._read())
        # A generator may go on to write into what it has handed out.
        self.wrappers |= self._fetched
        self._fetched.clear()
