"""Merge the traces at several batch sizes into one model."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray
from onnx import checker, helper, numpy_helper

from arrayproto.nn._onnx.graph import ExportError, Graph, Symbol

# onnxruntime does not load onnx's newest.
_OPSET, _IR_VERSION = 21, 10
_FIXED = "; pass dynamic_batch=False, or make such arrays from the input, as with np.zeros_like"


def _type_of(dtype: DTypeLike) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


class _Writer:
    def __init__(self, sizes: tuple[int, ...], first_input: str) -> None:
        self.sizes, self.first_input = sizes, first_input
        self.nodes: list[object] = []
        self.initializers: list[object] = []

    def _fixed(self, name: str, value: ArrayLike) -> str:
        self.initializers.append(numpy_helper.from_array(np.asarray(value, order="C"), name))
        return name

    def _node(self, kind: str, inputs: list[str], name: str, **attributes: object) -> str:
        self.nodes.append(helper.make_node(kind, inputs, [name], **attributes))
        return name

    def constant(self, name: str, values: list[NDArray[Any]]) -> str:
        """Define a constant, which may follow the batch size, from its value at each size."""
        first = values[0]
        if all(x.shape == first.shape and x.tobytes() == first.tobytes() for x in values):
            return self._fixed(name, first)
        if all(x.shape == first.shape for x in values):
            return self._linear(name, values)
        if all(x.ndim == first.ndim and np.all(x == first.flat[0]) for x in values):
            shape = self.constant(f"{name}_shape", [np.array(x.shape, np.int64) for x in values])
            return self._node("Expand", [self._fixed(f"{name}_fill", first.flat[0]), shape], name)
        raise ExportError(f"ONNX cannot express a constant array that grows with the batch{_FIXED}")

    def _linear(self, name: str, values: list[NDArray[Any]]) -> str:
        dtype, wide = values[0].dtype, [x.astype(float) for x in values]
        slope = (wide[1] - wide[0]) / (self.sizes[1] - self.sizes[0])
        offset = wide[0] - slope * self.sizes[0]
        expected = [(offset + slope * size).astype(dtype) for size in self.sizes]
        if not np.array_equal(expected[2:], values[2:]):
            raise ExportError(f"ONNX cannot express how a number here follows the batch{_FIXED}")
        shape = self._node("Shape", [self.first_input], f"{name}_batch", end=1)
        size = self._node("Squeeze", [shape], f"{name}_size")
        size = self._node("Cast", [size], f"{name}_float", to=_type_of(float))
        grown = self._node("Mul", [size, self._fixed(f"{name}_slope", slope)], f"{name}_grown")
        total = self._node("Add", [grown, self._fixed(f"{name}_offset", offset)], f"{name}_total")
        return self._node("Cast", [total], name, to=_type_of(dtype))

    def described(self, name: str, symbols: tuple[Symbol, ...]) -> object:
        """Return the name, dtype and shape of an input or an output."""
        along = zip(*(symbol.shape for symbol in symbols), strict=True)
        shape = [n[0] if len(set(n)) == 1 else "batch" if n == self.sizes else None for n in along]
        return helper.make_tensor_value_info(name, _type_of(symbols[0].dtype), shape)


def model_of(graphs: list[Graph], sizes: tuple[int, ...]) -> Any:
    """Return the model for one trace, or for one at each of some batch sizes."""
    graph = graphs[0]
    if any(other.operators != graph.operators for other in graphs):
        raise ExportError(f"ONNX cannot express steps that change with the batch size{_FIXED}")
    writer = _Writer(sizes, graph.inputs[0].name)
    for name in graph.constants:
        writer.constant(name, [each.constants[name] for each in graphs])
    for number, (kind, inputs, attributes) in enumerate(graph.operators):
        options = {k: _type_of(v) if k == "to" else v for k, v in attributes.items()}
        writer._node(kind, inputs, f"value_{number}", **options)
    by_input = zip(*(each.inputs for each in graphs), strict=True)
    by_output = zip(*(each.outputs for each in graphs), strict=True)
    described, outputs = [writer.described(each[0].name, each) for each in by_input], []
    for number, symbols in enumerate(by_output):
        name = f"output_{number}" if graph.outputs[1:] else "output"
        outputs.append(writer.described(writer._node("Identity", [symbols[0].name], name), symbols))
    body = helper.make_graph(writer.nodes, "arrayproto", described, outputs, writer.initializers)
    opsets = [helper.make_opsetid("", _OPSET)]
    model = helper.make_model(body, opset_imports=opsets, ir_version=_IR_VERSION)
    model.producer_name = "arrayproto"
    try:
        checker.check_model(model, full_check=True)
    except Exception as error:  # its kinds share no base
        raise ExportError(f"ONNX cannot express an operation on these dtypes: {error}") from None
    return model
