"""The options of a mixed-precision array, and the two types that follow from them."""

from contextlib import suppress
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from arrayproto.backends.mixed import formats
from arrayproto.backends.mixed.formats import FLOAT32, FORMATS, NATIVE, Format
from arrayproto.backends.mixed.stored import borrowed
from arrayproto.common.providers import public
from arrayproto.core.handle import Duck

_DEFAULT_RTOL = 1e-3
_WORTH_NARROWING = 2**12  # elements. Fewer than this fit in the L1 cache anyway
_COMPUTE_NAMES = [each.name for each in NATIVE.values()]


def _checked_name(option: str, value: Any, choices: list[str]) -> str:
    name = value if isinstance(value, str) else None
    if name not in choices:
        with suppress(TypeError, ValueError, SyntaxError):
            name = np.dtype(value).name
    if name is None or name not in choices:
        listed = ", ".join(map(repr, choices))
        raise ValueError(f"{option} cannot be {value!r}; the choices are {listed}")
    return name


@public
@dataclass(frozen=True)
class MixedPrecisionConfig:
    """Options of a `MixedPrecisionArray`.

    Parameters
    ----------
    storage : {"float16", "bfloat16", "float32", "float64", "auto"} or dtype, optional
        The type that the values are held in. The default is float32 for float64 data, and float16
        for float32 data. ``"auto"`` takes the narrowest that keeps each element within `rtol`, and
        leaves arrays of under 4096 elements as they are.
    compute : {"float16", "float32", "float64"} or dtype, optional
        The type that they are computed in, which must have all the numbers of `storage`. The
        default is that of the data, and at least float32.
    rtol : float, optional
        The relative error that ``storage="auto"`` allows. The default is 0.001.
    """

    storage: Any = None
    compute: Any = None
    rtol: float | None = None

    def __post_init__(self) -> None:
        for option, choices in (("storage", [*FORMATS, "auto"]), ("compute", _COMPUTE_NAMES)):
            if (value := getattr(self, option)) is not None:
                object.__setattr__(self, option, _checked_name(option, value, choices))
        if self.storage in FORMATS:
            storage = FORMATS[self.storage]
            storage.require()
            wide_enough = [repr(name) for name in _COMPUTE_NAMES if FORMATS[name].holds(storage)]
            if self.compute is not None and repr(self.compute) not in wide_enough:
                raise ValueError(
                    f"compute={self.compute!r} is narrower than storage={storage.name!r}; "
                    f"the choices are {', '.join(wide_enough)}"
                )
        if self.rtol is not None:
            if not isinstance(self.rtol, Real) or isinstance(self.rtol, bool):
                raise TypeError(f"rtol must be a number, not {self.rtol!r}")
            if not 0 <= self.rtol < 1:
                raise ValueError(f"rtol must be at least 0 and under 1, not {self.rtol!r}")
            if self.storage != "auto":
                raise ValueError("rtol would have no effect; add storage='auto'")


def formats_for(
    floats: Duck, given: Format, held_as: Format, config: MixedPrecisionConfig
) -> tuple[Format, Format]:
    """Return the types to hold and to compute in, for `given` floats that are now `held_as`."""
    named = FORMATS.get(config.storage)
    widest = max(given, FLOAT32, named or given, key=lambda each: each.digits)
    compute = FORMATS.get(config.compute, widest)
    if config.storage == "auto":
        rtol = _DEFAULT_RTOL if config.rtol is None else config.rtol
        return _storage_within(rtol, floats, held_as, compute), compute
    storage = named or formats.ONE_STEP_NARROWER[given]
    return (storage if compute.holds(storage) else compute), compute


def _storage_within(rtol: float, floats: Duck, held_as: Format, compute: Format) -> Format:
    if floats.size < _WORTH_NARROWING:
        return held_as if compute.holds(held_as) else compute
    with borrowed(floats) as values:
        storage = formats.narrowest_for(values, rtol, held_as)
    if not compute.holds(storage):
        raise ValueError(
            f"compute={compute.name!r} is narrower than the {storage.name} that this data needs; "
            "leave compute out, or name a storage"
        )
    return storage
