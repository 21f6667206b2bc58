"""The coverage ledger: how each function that NumPy can hand over runs on each backend.

``python -m arrayproto.ledger`` prints it as docs/coverage.md.
"""

from collections import Counter
from importlib import import_module
from typing import Any

import numpy as np

from arrayproto.common.errors import name_of
from arrayproto.core import registry
from arrayproto.jit.ir.ops import is_numpys
from arrayproto.ops import composed, cupy, dask, fused, host  # noqa: F401 (they register functions)
from arrayproto.runtime.cpu.backend import CpuBackend
from arrayproto.runtime.dask.backend import ClusterBackend
from arrayproto.runtime.gpu.cuda.backend import CudaBackend

LIBRARIES = {
    "CPU": CpuBackend.library,
    "GPU": CudaBackend.library,
    "distributed": ClusterBackend.library,
}

# By the reason, all that some backend with a device leaves to NumPy on the host.
LEFT_TO_NUMPY = {
    "Devices hold no records": " ".join(
        f"lib.recfunctions.{name}"
        for name in """append_fields apply_along_fields assign_fields_by_name drop_fields
        find_duplicates join_by merge_arrays rec_append_fields rec_drop_fields rec_join
        recursive_fill_fields rename_fields repack_fields require_fields stack_arrays
        structured_to_unstructured unstructured_to_structured""".split()
    ),
    "Devices hold no dates": "busday_count busday_offset datetime_as_string is_busday isnat",
    "The data comes from the host, or goes there": """frombuffer fromfile fromiter fromstring
        genfromtxt loadtxt save savetxt savez savez_compressed""",
    "They call Python code that expects ndarrays": """apply_along_axis apply_over_axes
        fromfunction piecewise""",
    "They go through a few elements one by one": "min_scalar_type poly polydiv polymul roots",
    "A GPU has no inverse trigonometry of complex numbers": """lib.scimath.arccos lib.scimath.arcsin
        lib.scimath.arctanh""",
    "Each line has a length of its own": "nanpercentile nanquantile",
    "Only LAPACK gives NumPy's order of eigenvalues": "linalg.eig linalg.eigvals",
    "On chunks, they would need all of the array in one task": """linalg.cholesky linalg.det
        linalg.eigh linalg.eigvalsh linalg.inv linalg.slogdet linalg.solve
        linalg.tensorinv linalg.tensorsolve packbits unpackbits unique_all""",
}

_FOR_TEXT_AND_SERIES = "numpy.char", "numpy.strings", "numpy.polynomial"

# Early versions of NumPy 2 hand these over without listing them.
_MAKERS_IN_C = """arange array asanyarray asarray ascontiguousarray asfortranarray empty frombuffer
    fromfile fromiter fromstring zeros"""
# It is deprecated in every NumPy 2 that has it, and is left to NumPy.
_REMOVED = {"in1d"}


def short_name(function: Any) -> str:
    """Return the name of a function within NumPy."""
    return name_of(function).removeprefix("numpy.").replace("._scimath_impl.", ".scimath.")


def numpys_functions() -> dict[str, Any]:
    """Return by name the functions and the public ufuncs of numbers that NumPy can hand over."""
    import_module("numpy.fft")
    overrides = import_module("numpy.testing.overrides")
    names = {
        short_name(function)
        for function in overrides.get_overridable_numpy_array_functions()
        if not function.__module__.startswith(_FOR_TEXT_AND_SERIES)
    }
    names |= {f.__name__ for f in overrides.get_overridable_numpy_ufuncs() if is_numpys(f)}
    names |= set(_MAKERS_IN_C.split())
    return {name: _named(name) for name in sorted(names - _REMOVED)}


def _named(name: str) -> Any:
    module, _, own_name = f"numpy.{name}".rpartition(".")
    return getattr(import_module(module), own_name)


def kind_of(function: Any, backend: str) -> str | None:
    """Return "fused", "native" or "fallback", or None for a function that nobody has considered."""
    rule = registry.find(function, registry.RULES)
    is_elementwise = isinstance(function, np.ufunc) and function.signature is None
    if (rule is not None and rule.kind != "native") or (
        is_elementwise and function is not np.isnat
    ):
        return "fused"
    if registry.find(function, LIBRARIES[backend]):
        return "native"
    is_listed = any(short_name(function) in names.split() for names in LEFT_TO_NUMPY.values())
    has_no_device = backend == "CPU" and kind_of(function, "GPU") is not None
    return "fallback" if is_listed or has_no_device else None


def as_markdown() -> str:
    """Return the page for the manual."""
    functions = numpys_functions()
    kinds = {name: [kind_of(f, backend) for backend in LIBRARIES] for name, f in functions.items()}
    ufuncs = [name for name, function in functions.items() if isinstance(function, np.ufunc)]
    groups = {"functions": [name for name in functions if name not in ufuncs], "ufuncs": ufuncs}
    backends, rule = " | ".join(LIBRARIES), "|---" * (len(LIBRARIES) + 1) + "|"
    lines = [_INTRODUCTION, f"| | {backends} |", rule]
    for group, names in groups.items():
        counts = [Counter(column) for column in zip(*map(kinds.get, names), strict=True)]
        for kind in ("fused", "native", "fallback"):
            cells = " | ".join(str(count[kind]) for count in counts)
            lines.append(f"| {kind}, of {len(names)} {group} | {cells} |")
    lines += ["", "## Why some fall back", ""]
    for reason, listed in LEFT_TO_NUMPY.items():
        lines.append(f"- {reason}: {', '.join(f'`{name}`' for name in listed.split())}.")
    lines += ["", "## By name", "", f"| | {backends} |", rule]
    lines += [f"| `{name}` | {' | '.join(map(str, row))} |" for name, row in kinds.items()]
    return "\n".join(lines)


_INTRODUCTION = """# Coverage

Every function and ufunc that NumPy can hand to another array type gives NumPy's result on every
backend. This page says how. It is written by `python -m arrayproto.ledger`.

| Kind | The function |
|---|---|
| fused | is recorded and runs in kernels with the work around it, or is a view that needs none |
| native | runs at once where the data is: in BLAS, CuPy or Dask's tasks |
| fallback | runs in NumPy. On the CPU that moves nothing; a device's data goes to the host |

A kind holds for the usual arguments. Others may fall back, and [the profiler](profiling.md) shows
when they do. So do the functions of `numpy.strings`, `numpy.char` and `numpy.polynomial`. An
`AutoDevice` or a `MixedPrecisionArray` follows the device that it is on. The GPU is CUDA;
[other targets](targets.md) fuse the same functions, but have fewer native ones.
"""

if __name__ == "__main__":
    print(as_markdown())
