"""List how each function runs."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from arrayproto.backends.distributed import DistributedNdarray
from arrayproto.backends.gpu import GPUNdarray
from arrayproto.backends.interface.array import Array
from arrayproto.common.errors import name_of
from arrayproto.common.providers import public
from arrayproto.core import fallback, registry
from arrayproto.core.registry import Function
from arrayproto.ops.keys import KEYS
from arrayproto.protocol import OVERRIDES
from arrayproto.runtime.base import STEP_FALLBACKS
from arrayproto.runtime.dask.backend import ClusterBackend
from arrayproto.runtime.gpu.cuda.backend import CudaBackend

_LIBRARIES = {GPUNdarray: CudaBackend.library, DistributedNdarray: ClusterBackend.library}


@public
class Registration(NamedTuple):
    """How one function runs for one array type.

    Attributes
    ----------
    name : str
        The function's full name.
    function : callable
        The function.
    array_type : type
        The type that the entry is for, with its subclasses.
    kind : str
        ``"fused"``, ``"view"``, ``"native"``, ``"user"`` or ``"fallback"``.
    fallbacks : int
        How many calls have fallen back to NumPy.
    """

    name: str
    function: Function
    array_type: type
    kind: str
    fallbacks: int


@public
def registered_functions() -> list[Registration]:
    """List the functions that have an implementation, and those that have fallen back to NumPy.

    Returns
    -------
    list of records
        Each has the attributes ``name``, ``function``, ``array_type``, ``kind`` and ``fallbacks``.
        The kind is ``"fused"``, ``"view"``, ``"native"``, ``"user"`` or ``"fallback"``, and
        ``fallbacks`` counts the calls that NumPy has had to run.
    """
    ufuncs = (f for f in vars(np).values() if isinstance(f, np.ufunc) and f.signature is None)
    built_in = dict.fromkeys(ufuncs, "fused") | {
        f: rule.kind for f, rule in registry.entries(registry.RULES).items()
    }
    kinds: dict[tuple[Function, type], str] = {
        (function, array_type): "native"
        for array_type, library in _LIBRARIES.items()
        for function in registry.entries(library)
        if function not in built_in and function not in KEYS
    }
    kinds |= {(function, Array): kind for function, kind in built_in.items()}
    counts: Counter[tuple[Function, type]] = Counter()
    counts.update({(function, Array): n for function, n in STEP_FALLBACKS.copy().items()})
    for (function, array_type), count in fallback.COUNTS.copy().items():
        listed = next((t for t in array_type.__mro__ if (function, t) in kinds), array_type)
        counts[function, listed] += count
    kinds = dict.fromkeys(counts, "fallback") | kinds
    kinds |= {(f, array_type): "user" for f, by_type in OVERRIDES.items() for array_type in by_type}
    entries = [Registration(name_of(key[0]), *key, kinds[key], counts[key]) for key in kinds]
    return sorted(entries, key=lambda entry: (entry.name, entry.array_type.__name__))
