"""Value and gradient of the differentiable programs, summed, beside the installed peers.

Every argument is differentiated. A time runs from the call to the end of synchronisation.
"""

import argparse
import statistics
import types
from functools import partial
from importlib.util import find_spec

import numpy as np

import arrayproto as ap
from benchmarks.common.measure import timed
from benchmarks.common.peers import prepare_jax, synchronized, written_with
from benchmarks.common.workloads import WORKLOADS

PROGRAMS = [name for name in WORKLOADS if name != "nearest_centre"]  # whose result is integers


def summed(program):
    def total(args):
        result = program(*args)
        return sum(part.sum() for part in result) if isinstance(result, tuple) else result.sum()

    return total


def _arrayproto(name, device):
    both = ap.value_and_grad(summed(WORKLOADS[name][0]))
    return lambda *args: ap.evaluate(both(args)), partial(ap.wrap, device=device)


def _heat_by_joining(u):
    """HIPS autograd has no assignment."""
    from autograd.numpy import concatenate

    for _ in range(10):
        inner = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
        u = concatenate([u[:1], concatenate([u[1:-1, :1], inner, u[1:-1, -1:]], 1), u[-1:]])
    return u


def _autograd(name, device):
    import autograd.numpy

    program = _heat_by_joining if name == "heat" else written_with(autograd.numpy, name)
    both = autograd.value_and_grad(summed(program))
    return lambda *args: both(args), np.asarray


def _jax(name, device):
    import jax

    return prepare_jax(name, lambda f: lambda *args: jax.value_and_grad(summed(f))(args))


def _torch(name, device, compiles=False):
    import torch

    methods = {"max": torch.amax, "copy": torch.clone, "std": partial(torch.std, correction=0)}
    for method, function in methods.items():  # the programs' spellings
        setattr(torch.Tensor, method, lambda x, function=function, **kw: function(x, **kw))
    module = types.SimpleNamespace(**vars(torch) | {"maximum": lambda x, _: torch.relu(x)})
    program = written_with(module, name)
    del program.__globals__["__name__"]  # Or torch.compile would look for `np` in that module.
    total = summed(program)
    torch.compiler.reset()  # Or it would take all the programs for one, and soon give up on it.
    total = torch.compile(total) if compiles else total

    def run(*args):
        value = total(args)
        return value.item(), torch.autograd.grad(value, args)

    wait = torch.cuda.synchronize if device == "cuda" else lambda: None
    return synchronized(run, wait), partial(torch.tensor, device=device, requires_grad=True)


# By name: the module that must be installed, and the function that prepares a program.
PEERS = {
    "arrayproto": ("arrayproto", _arrayproto),
    "autograd": ("autograd", _autograd),
    "jax.jit": ("jax", _jax),
    "torch": ("torch", _torch),
    "torch.compile": ("torch", partial(_torch, compiles=True)),
}


def sample(array):
    """Return some elements of any library's array, as an ndarray."""
    some = array.reshape(-1)[:: max(np.prod(array.shape) // 4096, 1)]
    return np.asarray(some.cpu() if hasattr(some, "cpu") else some)


def measure(peer, name, plain, device, calls):
    run, convert = PEERS[peer][1](name, device)
    inputs = list(map(convert, plain))
    seconds = statistics.median([timed(run, inputs) for _ in range(calls + 2)][2:])
    return seconds, list(map(sample, run(*inputs)[1]))


def agree(got, want):
    """Compare gradients. Some are zero but for rounding, so small differences always pass."""
    for x, y in zip(got, want, strict=True):
        limit = np.sqrt(np.finfo(x.dtype).eps)
        if not np.allclose(x, y, 0, 30 * limit * max(np.nanmax(abs(y)), 1), equal_nan=True):
            return False
    return True


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    installed = [peer for peer, (module, _) in PEERS.items() if find_spec(module)]
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--programs", nargs="+", choices=PROGRAMS, default=PROGRAMS)
    parser.add_argument("--peers", nargs="*", choices=installed[1:], default=installed[1:])
    options = parser.parse_args()
    scale, calls = (8, 21) if options.device == "cuda" else (1, 5)
    peers = [p for p in options.peers if p != "autograd" or options.device == "cpu"]
    print(
        f"| ms | arrayproto |{''.join(f' {p} |' for p in peers)}\n|---|{'--:|' * (len(peers) + 1)}"
    )
    ratios = []
    for name in options.programs:
        plain = WORKLOADS[name][1](scale)
        runs = [
            measure(peer, name, plain, options.device, calls) for peer in ("arrayproto", *peers)
        ]
        cells = (f"{s * 1e3:.2f}" if agree(got, runs[0][1]) else "differs" for s, got in runs)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
        ratios.append([seconds / runs[0][0] for seconds, _ in runs])
    means = (f"{statistics.geometric_mean(each):.2f}" for each in zip(*ratios, strict=True))
    print(f"| time over ours, geometric mean | {' | '.join(means)} |")


if __name__ == "__main__":
    main()
