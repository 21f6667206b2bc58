"""`export_onnx`: trace a model or a function at several batch sizes, and write what they share."""

import os
from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from arrayproto.autodiff.tape import no_grad
from arrayproto.autodiff.tracks import value_of
from arrayproto.common.errors import BackendUnavailableError
from arrayproto.common.providers import public
from arrayproto.common.trees import leaves_of
from arrayproto.nn._module import Module
from arrayproto.nn._onnx import operators
from arrayproto.nn._onnx.graph import Graph, Symbol
from arrayproto.nn._persistence import replacing

__all__ = ["export_onnx", "operators"]  # importing `operators` registers the translations

# Two sizes fit a constant as a linear function of the batch size, and the third checks the fit.
_BATCH_SIZES = 5, 6, 11


def _traced(function: Callable[..., Any], examples: list[NDArray[Any]]) -> Graph:
    graph = Graph()
    names = ["input"] if len(examples) == 1 else [f"input_{k}" for k in range(len(examples))]
    graph.inputs = [Symbol(graph, *pair) for pair in zip(names, examples, strict=True)]
    with no_grad(), np.errstate(all="ignore"):
        results = leaves_of(function(*(symbol.copy() for symbol in graph.inputs)))
    graph.outputs = [graph.symbol(result).copy() for result in results]
    return graph


@public
def export_onnx(
    model: Callable[..., Any],
    example_inputs: ArrayLike | Sequence[ArrayLike],
    path: str | os.PathLike[str],
    *,
    dynamic_batch: bool = True,
) -> None:
    """Write a model or a NumPy function as an ONNX file, of opset 21.

    Parameters
    ----------
    model : Module or callable
        A module is exported as in evaluation. The code may not branch on the values of its inputs.
    example_inputs : array or tuple of arrays
        They give the dtypes and shapes. In the file they are ``input``, or ``input_0`` and so on,
        and the results are named likewise after ``output``.
    path : path-like
        The file, which is written whole or not at all.
    dynamic_batch : bool, default True
        Whether the first axis may have any length: that of the first input, and of each other that
        is as long.

    Raises
    ------
    NotImplementedError
        If ONNX cannot express an operation, which is named.
    """
    if find_spec("onnx") is None:
        raise BackendUnavailableError("this needs onnx; `pip install 'arrayproto[onnx]'`")
    given = example_inputs if isinstance(example_inputs, tuple | list) else [example_inputs]
    examples = [np.array(value_of(example)) for example in given]
    if not examples or not all(x.size and x.dtype.kind in "biuf" for x in examples):
        raise ValueError("example_inputs must be arrays of real numbers, none of them empty")
    batch = examples[0].shape[:1] if dynamic_batch else ()

    # A large example is tried too, in case the code treats large batches differently.
    sizes = _BATCH_SIZES + (batch if batch > _BATCH_SIZES[-1:] else ())

    def resized(size: int) -> list[NDArray[Any]]:
        return [np.resize(x, (size, *x.shape[1:])) if x.shape[:1] == batch else x for x in examples]

    modes = [(each, each.training) for each in model.modules()] if isinstance(model, Module) else []
    try:
        for module, _ in modes:
            module.training = False
        graphs = [_traced(model, x) for x in (map(resized, sizes) if batch else [examples])]
    except (ValueError, IndexError) as error:
        if batch:
            error.add_note("export_onnx tries other batch sizes, unless dynamic_batch=False")
        raise
    finally:
        for module, mode in modes:
            module.training = mode
    exported = import_module("arrayproto.nn._onnx.writing").model_of(graphs, sizes)
    with replacing(path) as draft:
        draft.write_bytes(exported.SerializeToString())
