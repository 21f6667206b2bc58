"""Wrappers in the place of a caller's ndarrays, for as long as an accelerated function runs."""

import weakref
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from arrayproto.backends.interface.array import Array
from arrayproto.common import devices
from arrayproto.common.objects import is_a
from arrayproto.core.handle import Handle, Proxy, storage_of, view_of
from arrayproto.core.storage import Storage
from arrayproto.frontend.acceleration.cleaning import Cleaning, Convert, clean_everywhere
from arrayproto.frontend.acceleration.reach import Reach, Stage
from arrayproto.frontend.acceleration.variables import VariablesFinder
from arrayproto.frontend.substitution import LEAVES, Places, Replacements, Substitution
from arrayproto.jit.ir.ops import DTYPES
from arrayproto.runtime import views

# The ids of the wrappers in all threads' loans. One thread may meet another's in a shared object.
_ON_LOAN: set[int] = set()

# With one of these, code may change an ndarray itself or store it, for which a wrapper will not do.
_NEED_THE_NDARRAY = frozenset("resize setflags writeable shape= strides= dtype= dump dumps".split())

# With one of these, code may reach an attribute that it does not name.
_REACH_ANY_NAME = frozenset(["getattr", "vars", "__dict__"])


class _Survey(NamedTuple):
    """What a loan has found and done when it opened.

    Attributes
    ----------
    callers_own : set
        The stages of `reach` at which there were wrapped arrays of the caller's own.
    originals, changed
        What the loan has put in the place of the caller's ndarrays and tuples, and where.
    """

    reach: Reach
    callers_own: set[Stage]
    originals: Replacements
    changed: list[Places]


# A call on numbers and small arrays needs no survey, which would take longer than its work.
_NO_SURVEY = _Survey(Reach(()), set(), {}, [])


class Loan:
    """The ndarrays of one call, in main memory. A generator's is opened again for each step.

    Attributes
    ----------
    wrappers : dict
        By its id, each ndarray that has been borrowed, and its wrapper.
    has_attributes : bool
        Whether any of those came from an object.
    has_met_wrapped, has_met_large_plain : bool
        Whether the call has had any other wrapped array, or a large one that it could not borrow.
    """

    def __init__(
        self, device: devices.Device, arguments: tuple[object, ...], finder: VariablesFinder
    ) -> None:
        self.device, self._arguments, self._find_variables = device, arguments, finder
        self.variables = finder([], must_be_current=False)
        self.wrappers: dict[int, tuple[NDArray[Any], Array]] = {}
        self.has_attributes = self.has_met_wrapped = self.has_met_large_plain = False
        self._prototype, self._survey = devices.prototype(device.name), _NO_SURVEY
        self._aliased: set[int] = set()
        self._storages: list[Storage] = []

    def open(self, is_nested: bool, is_resumed: bool) -> Any:
        """Put wrappers inside the arguments, and return what to pass in their place."""
        if not is_resumed and self._are_simple(self._arguments) and self._has_simple_variables():
            return tuple(map(self._borrow, self._arguments))
        on_loan = _ON_LOAN.copy()
        reach = self._surveyed(is_resumed)
        on_loan = set() if is_nested else on_loan | _ON_LOAN
        callers_own = {stage for key, (_, stage) in reach.wrapped.items() if key not in on_loan}
        lending = Substitution(self._lend, lambda value: self._places_to_lend(reach, value))
        try:
            lent = lending(self._arguments)
        finally:
            changed: list[Places] = list(lending.changed.values())
            self._survey = _Survey(reach, callers_own, lending.reversed(), changed)
        for plain, wrapper in self.wrappers.values():
            if storage_of(wrapper) is not None:
                self._take(plain, wrapper, is_resumed)
        return lent

    def _are_simple(self, values: Any) -> bool:
        for x in values:  # A generator would take a good part of a short call's time.
            if type(x) not in LEAVES and (
                type(x) is not np.ndarray or self._prototype._needs_storage(x)
            ):
                return False
        return True

    def _has_simple_variables(self) -> bool:
        return not self.variables.places or self._are_simple(self.variables.values())

    def _surveyed(self, is_resumed: bool) -> Reach:
        """Return what the call can reach, after noting the large arrays with a second name."""
        reach, is_large = Reach(self._arguments), self._prototype._needs_storage
        reach.has_blind_spot |= is_resumed  # The generator has variables of its own.
        self.variables = self._find_variables(reach.objects)
        reach.add_variables(self.variables)
        if not _NEED_THE_NDARRAY.isdisjoint(self.variables.names):
            reach.leave_objects_alone()
        found = {key: plain for key, (plain, _) in self.wrappers.items()}
        found |= reach.given | reach.attributes
        self._aliased = {
            id(plain)
            for plain in filter(is_large, found.values())
            if reach.may_have_second_name(plain)
            or any(x is not plain and np.may_share_memory(plain, x) for x in found.values())
        }
        self.has_attributes |= bool(reach.attributes)
        self.has_met_wrapped |= bool(reach.wrapped)
        self.has_met_large_plain |= not reach.wrapped and any(map(is_large, reach.others))
        return reach

    def _places_to_lend(self, reach: Reach, value: object) -> list[Places]:
        return reach.places_to_lend(value, None)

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

    def close(self, result: object, is_nested: bool, convert_other: Convert) -> Any:
        """Pass on all writes, take the wrappers out of the caller's reach, and return the result.

        `convert_other` sees whatever the result holds besides wrappers.
        """
        kind = type(result)
        is_wrapped = issubclass(kind, Handle)
        is_numeric = kind is np.ndarray and not cast("NDArray[Any]", result).dtype.hasobject
        is_simple = kind in LEAVES or is_wrapped or is_numeric
        if is_simple and self._survey is _NO_SURVEY and self._has_simple_variables():
            if not is_wrapped:
                return result
            originals = [plain for plain, wrapper in self.wrappers.values() if wrapper is result]
            return originals[0] if originals else self._unwrap(result)
        try:
            return self._cleaned(result, is_nested, convert_other)
        finally:
            _ON_LOAN.difference_update(id(wrapper) for _, wrapper in self.wrappers.values())
            self._give_back()

    def _cleaned(self, result: object, is_nested: bool, convert_other: Convert) -> Any:
        reach, callers_own, originals, changed = self._survey
        cleaning = Cleaning(reach, originals | self._originals(), self._unwrap)
        # A caller with wrapped arrays of its own gets an ndarray only where it had one.
        places = changed if callers_own else self._roots()
        keeps_result = Stage.GIVEN in callers_own or (is_nested and Stage.ATTRIBUTES in callers_own)
        cleaning.evaluate_together(places if keeps_result else [*places, ([result], [0])])
        cleaning.clean(places, _ON_LOAN)
        if callers_own and self.wrappers:
            cleaning.restore(self._roots())
        return result if keeps_result else cleaning.result(result, convert_other)

    def _roots(self) -> list[Places]:
        return [([self._arguments], [0]), *self.variables.places]

    def _originals(self) -> Replacements:
        return {id(wrapper): (wrapper, plain) for plain, wrapper in self.wrappers.values()}

    def _unwrap(self, value: object) -> object:
        if not is_a(value, Handle | Proxy):  # A tracked array would lose its gradient.
            return value
        self.has_met_wrapped = True
        return cast(Array, value).to_numpy()

    def _give_back(self) -> None:
        storages, self._storages = self._storages, []
        for storage in storages:
            storage.buffer.borrow(False)
        for storage in storages:
            storage.prepare_for_writing()

    def release(self) -> bool:
        """Keep only the wrappers that other code refers to. Tell whether the caller has its own."""
        has_its_own, self._survey = bool(self._survey.callers_own), _NO_SURVEY
        weak = [(plain, weakref.ref(wrapper)) for plain, wrapper in self.wrappers.values()]
        self.wrappers.clear()
        for plain, reference in weak:
            if (wrapper := reference()) is not None:
                self.wrappers[id(plain)] = plain, wrapper
        return has_its_own

    def clean_everywhere(self, outcome: list[Places], since: int) -> bool:
        """Look for wrappers that `close` has missed, and tell whether there were any."""
        callees = list(self.variables.callees)
        places = [*self._roots(), *outcome, (callees, range(len(callees)))]

        def unwrap(value: object) -> object:
            return value if id(value) in _ON_LOAN else self._unwrap(value)

        return clean_everywhere(places, self._originals(), unwrap, since)


class DeviceLoan(Loan):
    """The ndarrays of a call on a device, which works on copies of them."""

    def __init__(
        self, device: devices.Device, arguments: tuple[object, ...], finder: VariablesFinder
    ) -> None:
        super().__init__(device, arguments, finder)
        self._left_plain: set[int] = set()
        self._has_aliases = False
        self._fetched: dict[int, tuple[NDArray[Any], Array]] = {}

    def open(self, is_nested: bool, is_resumed: bool) -> Any:
        """Copy again what the caller may have written since the last step, and then go on."""
        for plain, wrapper in self.wrappers.values():
            if storage_of(wrapper) is not None and wrapper.flags.writeable:
                wrapper[...] = plain
        return super().open(is_nested, is_resumed)

    def _surveyed(self, is_resumed: bool) -> Reach:
        reach = super()._surveyed(is_resumed)
        self._left_plain = self._aliased - reach.given.keys()  # Attributes with a second name.
        return reach

    def _places_to_lend(self, reach: Reach, value: object) -> list[Places]:
        """Copy only the attributes that the code may use."""
        names = self.variables.names
        return reach.places_to_lend(value, names if _REACH_ANY_NAME.isdisjoint(names) else None)

    def _borrow(self, value: Any) -> object:
        if type(value) is not np.ndarray:
            return value
        if id(value) not in self.wrappers:
            if id(value) in self._left_plain:
                return value
            wrapper = self.device.make(value, copy=bool(value.size) and value.dtype in DTYPES)
            wrapper.setflags(write=views.is_writeable(value))
            self.wrappers[id(value)] = value, wrapper
        return self.wrappers[id(value)][1]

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
        """Return a copy, or if an ndarray has the same memory already, a view of that."""
        if is_a(value, Handle) and (storage := storage_of(value)):
            view = view_of(value)
            for plain, wrapper in (self.wrappers | self._fetched).values():
                is_alike = plain.flags.forc and plain.strides == wrapper.strides
                is_whole = wrapper.base is None and storage is storage_of(wrapper)
                if is_alike and is_whole:
                    start = views.offset(view) - views.offset(view_of(wrapper))
                    return views.moved(view, plain.ravel("K"), start)
        copy: Any = super()._unwrap(value)
        if copy is not value:
            self._fetched[id(copy)] = copy, value
        return copy

    def _give_back(self) -> None:
        for plain, wrapper in self.wrappers.values():
            storage = storage_of(wrapper)
            if storage and storage.write_count and views.is_writeable(plain):
                np.copyto(plain, wrapper._read())
        # A generator may go on to write into what it has handed out.
        self.wrappers |= self._fetched
        self._fetched.clear()
