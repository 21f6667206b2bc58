"""Lets functions compiled by Numba take a wrapped array as they would an ndarray."""

from typing import Any

from numba import typeof
from numba.core import boxing, registry, types
from numba.extending import lower_cast, models, register_model, unbox
from numpy.typing import NDArray


class WrappedArray(types.Array):
    """An argument that becomes an ordinary array on its way in, without a copy."""

    def __init__(self, plain: Any) -> None:
        name = f"wrapped {plain.name}"
        super().__init__(
            plain.dtype, plain.ndim, plain.layout, not plain.mutable, name, plain.aligned
        )


register_model(WrappedArray)(models.ArrayModel)


@unbox(WrappedArray)  # type: ignore[untyped-decorator]
def _unbox(array_type: WrappedArray, wrapped: object, context: Any) -> object:
    plain = context.pyapi.call_method(wrapped, "to_numpy")
    failed = context.builder.icmp_unsigned("==", plain, plain.type(None))
    with context.builder.if_then(failed, likely=False):
        context.builder.ret(context.pyapi.get_null_object())
    native = boxing.unbox_array(array_type, plain, context)
    context.pyapi.decref(plain)  # Numba's array now holds its own reference
    return native


@lower_cast(WrappedArray, types.Array)  # type: ignore[untyped-decorator]
def _as_plain(
    context: object, builder: object, before: object, after: object, array: object
) -> object:
    return array  # both have the same representation


def numba_type(geometry: NDArray[Any]) -> WrappedArray:
    """Return Numba's type for a wrapped array that is laid out like `geometry`."""
    return WrappedArray(typeof(geometry))


def type_of_global(value: object) -> object:
    """Return the type that Numba gives a value which compiled code names, such as a function."""
    context = registry.cpu_target.typing_context
    context.refresh()
    return context.resolve_value_type(value)
