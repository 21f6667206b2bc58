"""cuDNN's graph API, which CuPy does not wrap. The numbers are those of ``cudnn_graph.h``."""

import ctypes
import weakref
from collections.abc import Iterator, Sequence
from ctypes import byref, c_float, c_int, c_int64, c_void_p
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

from arrayproto.common.errors import ArrayProtoError, UnsupportedError
from arrayproto.runtime.gpu.cuda.runtime import nvidia_library

ALIGNMENT = 16  # of every address, in bytes
FLOAT, HALF, INT8, INT32, BFLOAT16 = 0, 2, 3, 4, 9


class _Type(NamedTuple):
    """The type of an attribute's values, to cuDNN and to C."""

    code: int
    c_type: "type[ctypes._SimpleCData[Any]]"


_HANDLE, _POINTER, _DESCRIPTOR = (_Type(code, c_void_p) for code in (0, 6, 15))
_DATA_TYPE, _CONVOLUTION_MODE, _HEURISTIC, _NOTE = (_Type(code, c_int) for code in (1, 7, 8, 11))
_INTEGER, _SINGLE = _Type(3, c_int64), _Type(4, c_float)

# The kinds of descriptor.
_WINDOW, _ENGINE, _CONFIGURATION, _ADVICE, _PLAN = 1, 2, 3, 4, 5
_GRAPH, _ARGUMENTS, _TENSOR = 15, 16, 17

# For the images, the filters and the results: the kind of operation that computes them, and the
# first of its six attributes.
_OPERATIONS = (12, 706), (11, 712), (10, 700)

_CROSS_CORRELATION = 1
_HEURISTICS = 3, 2  # the quick one, and then the engines that take anything
_MOST_ANSWERS = 64

# These notes mark engines that round their inputs or their sums, or spread a NaN through a
# transform, or whose results change from run to run.
_TENSOR_CORES, _INEXACT = 0, frozenset([1, 2, 3, 4, 5])


library = partial(nvidia_library, "cudnn")


def _call(name: str, *args: object) -> None:
    if status := getattr(library(), name)(*args):
        raise UnsupportedError(f"{name} gave the status {status}")


@cache
def _handle(device: int) -> c_void_p:
    """Return the handle for the current device, which works on the default stream."""
    _call("cudnnCreate", byref(handle := c_void_p()))
    return handle


class _Descriptor:
    """One of cuDNN's objects. Each attribute is a number, a type, and a list of values."""

    def __init__(self, kind: int, *attributes: tuple[int, _Type, Sequence[Any]]) -> None:
        self._as_parameter_ = c_void_p()
        _call("cudnnBackendCreateDescriptor", kind, byref(self._as_parameter_))
        destroy = getattr(library(), "cudnnBackendDestroyDescriptor")  # noqa: B009
        weakref.finalize(self, destroy, self._as_parameter_).atexit = False
        self._attributes = attributes  # cuDNN only borrows the descriptors among them
        for name, (code, c_type), values in attributes:
            plain = [getattr(value, "_as_parameter_", value) for value in values]
            array = (c_type * len(plain))(*plain)
            _call("cudnnBackendSetAttribute", self, name, code, c_int64(len(plain)), array)
        if attributes:
            _call("cudnnBackendFinalize", self)

    def get(self, name: int, kind: _Type, room: Sequence[Any]) -> list[Any]:
        """Return the values of an attribute. `room` has the descriptors to fill, or else zeros."""
        array = (kind.c_type * len(room))(*(getattr(x, "_as_parameter_", x) for x in room))
        count = c_int64()
        arguments = name, kind.code, c_int64(len(room)), byref(count), array
        _call("cudnnBackendGetAttribute", self, *arguments)
        return list((room if kind is _DESCRIPTOR else array)[: count.value])


def _tensor(number: int, shape: Sequence[int], dtype: int) -> _Descriptor:
    """Describe a gapless array with its channels last. cuDNN lists those second."""
    count, rows, columns, channels = shape
    return _Descriptor(
        _TENSOR,
        (900, _INTEGER, [ALIGNMENT]),
        (901, _DATA_TYPE, [dtype]),
        (902, _INTEGER, [count, channels, rows, columns]),
        (903, _INTEGER, [rows * columns * channels, 1, columns * channels, channels]),
        (906, _INTEGER, [number]),
    )


def _configurations(graph: _Descriptor, refused: frozenset[int]) -> Iterator[_Descriptor]:
    """Yield the ways to run a graph, likeliest to be quick first, that have none of some notes."""
    for heuristic in _HEURISTICS:
        advice = _Descriptor(_ADVICE, (200, _HEURISTIC, [heuristic]), (201, _DESCRIPTOR, [graph]))
        room = [_Descriptor(_CONFIGURATION) for _ in range(_MOST_ANSWERS)]
        for configuration in advice.get(202, _DESCRIPTOR, room):
            [engine] = configuration.get(300, _DESCRIPTOR, [_Descriptor(_ENGINE)])
            if refused.isdisjoint(engine.get(1303, _NOTE, [0] * _MOST_ANSWERS)):
                yield configuration


@lru_cache(maxsize=1024)  # A pool hands out the same addresses at each step.
def _arguments(workspace: int, *addresses: int) -> _Descriptor:
    numbers = 1000, _INTEGER, range(len(addresses))
    return _Descriptor(
        _ARGUMENTS, numbers, (1001, _POINTER, addresses), (1003, _POINTER, [workspace])
    )


class Plan:
    """A convolution that is ready to run on the current device, or else `UnsupportedError`.

    Parameters
    ----------
    wanted : int
        Which of the images, the filters and the results to compute from the other two.
    shapes, dtypes : sequence
        Those of the three arrays.
    stride, padding, dilation : sequence
        The window. The padding has a pair for each axis.

    Attributes
    ----------
    workspace_bytes : int
        The spare memory that a run needs.
    """

    def __init__(
        self,
        device: int,
        wanted: int,
        shapes: Sequence[Sequence[int]],
        dtypes: Sequence[int],
        stride: Sequence[int],
        padding: Sequence[Sequence[int]],
        dilation: Sequence[int],
    ) -> None:
        self._handle, given = _handle(device), dtypes[wanted - 1]
        before, after = zip(*padding, strict=True)
        window = _Descriptor(
            _WINDOW,
            (100, _DATA_TYPE, [INT32 if given == INT8 else FLOAT]),
            (101, _CONVOLUTION_MODE, [_CROSS_CORRELATION]),
            (106, _INTEGER, [len(stride)]),
            *((102 + n, _INTEGER, x) for n, x in enumerate([dilation, stride, after, before])),
        )
        kind, first = _OPERATIONS[wanted]
        images, filters, results = map(_tensor, range(3), shapes, dtypes)
        parts = enumerate([window, filters, images, results], first + 2)
        operation = _Descriptor(
            kind,
            (first, _SINGLE, [1.0]),
            (first + 1, _SINGLE, [0.0]),
            *((name, _DESCRIPTOR, [part]) for name, part in parts),
        )
        self._graph = _Descriptor(
            _GRAPH, (800, _HANDLE, [self._handle]), (801, _DESCRIPTOR, [operation])
        )
        # For float32, tensor cores mean TF32.
        self._plan = self._first_plan(_INEXACT | {_TENSOR_CORES} if given == FLOAT else _INEXACT)
        [self.workspace_bytes] = self._plan.get(402, _INTEGER, [0])

    def _first_plan(self, refused: frozenset[int]) -> _Descriptor:
        for configuration in _configurations(self._graph, refused):
            try:
                return _Descriptor(
                    _PLAN, (400, _HANDLE, [self._handle]), (401, _DESCRIPTOR, [configuration])
                )
            except UnsupportedError:
                continue
        raise UnsupportedError("cuDNN has no exact engine for this convolution")

    def run(self, addresses: Sequence[int], workspace: int) -> None:
        """Start the convolution, given where the three arrays are."""
        try:
            _call(
                "cudnnBackendExecute", self._handle, self._plan, _arguments(workspace, *addresses)
            )
        except UnsupportedError as error:
            raise ArrayProtoError(f"cuDNN could not start a convolution: {error}") from None
