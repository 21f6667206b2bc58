"""Each peer turns a program into a function to time, and plain inputs into its own.

A peer is `prepare(name) -> (run, convert)`, or None for a program that it does not apply to.
`run` returns only when its results exist.
"""

import types
from functools import partial
from importlib import import_module

import numpy as np

from benchmarks.common import irregular_workloads, workloads

WORKLOADS = workloads.WORKLOADS | irregular_workloads.WORKLOADS


def _numpy(name):
    return WORKLOADS[name][0], np.asarray


def prepare_arrayproto(name, device="cpu"):
    import arrayproto as ap

    program = WORKLOADS[name][0]
    return lambda *inputs: ap.evaluate(program(*inputs)), partial(ap.wrap, device=device)


def _functional_heat(u):
    """JAX has no assignment."""
    for _ in range(10):
        u = u.at[1:-1, 1:-1].set(0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]))
    return u


def written_with(module, name):
    """Return a program in which `np` is another library."""
    namespace = WORKLOADS[name][0].__globals__ | {"np": module}
    for key, value in list(namespace.items()):
        if isinstance(value, types.FunctionType):
            namespace[key] = types.FunctionType(value.__code__, namespace)
    return namespace[name]


def prepare_jax(name, transform=lambda program: program):
    import jax

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_default_matmul_precision", "highest")  # a GPU would round to TF32
    program = _functional_heat if name == "heat" else written_with(jax.numpy, name)
    program = jax.jit(transform(program))

    def convert(array):
        return jax.numpy.array(array).block_until_ready()

    return lambda *inputs: jax.block_until_ready(program(*inputs)), convert


def _torch(name):
    import torch

    # It traces NumPy code as it stands. With `fullgraph`, it cannot quietly leave any to NumPy.
    return torch.compile(WORKLOADS[name][0], fullgraph=True), np.asarray


def synchronized(program, wait):
    def run(*inputs):
        result = program(*inputs)
        wait()
        return result

    return run


def _cupy(name):
    import cupy

    return synchronized(written_with(cupy, name), cupy.cuda.Device().synchronize), cupy.asarray


def _torch_on_gpu(name):
    import torch

    torch.compiler.reset()  # it takes every wrapped program for one function, recompiled
    program = torch.compile(torch.compiler.wrap_numpy(WORKLOADS[name][0]), fullgraph=True)
    return synchronized(program, torch.cuda.synchronize), partial(torch.as_tensor, device="cuda")


def _handwritten(module):
    def prepare(name):
        program = getattr(import_module(f"benchmarks.common.{module}"), name, None)
        return program and (program, np.asarray)

    return prepare


# By name: the module that must be installed, and the function that prepares a program.
PEERS = {
    "numpy": ("numpy", _numpy),
    "arrayproto": ("arrayproto", prepare_arrayproto),
    "jax.jit": ("jax", prepare_jax),
    "torch.compile": ("torch", _torch),
    "numexpr": ("numexpr", _handwritten("with_numexpr")),
    "numba": ("numba", _handwritten("with_numba")),
}
GPU_PEERS = {
    "arrayproto": ("arrayproto", partial(prepare_arrayproto, device="cuda")),
    "cupy": ("cupy", _cupy),
    "jax.jit": ("jax", prepare_jax),
    "torch.compile": ("torch", _torch_on_gpu),
}
