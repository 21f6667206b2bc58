"""What the PyTorch bridge costs: conversions, fifty operators, and many round trips."""

import argparse
import statistics
from functools import partial

import numpy as np
import torch
from torch.nn import functional

import arrayproto as ap
from benchmarks.common.measure import resident_bytes, timed
from benchmarks.common.peers import synchronized


def on_the_first(name, *options):
    operator = getattr(torch, name)
    return lambda x, y: operator(x, *options)


UNARY = """abs neg exp expm1 log log1p sqrt rsqrt sin cos tanh erf sigmoid reciprocal floor round
    sign square isnan clone"""
BINARY = "add sub mul div pow maximum atan2 hypot gt eq"
ALONG_ROWS = "sum mean amax argmax std logsumexp cumsum softmax log_softmax sort"
OPERATORS = {
    **{name: on_the_first(name) for name in UNARY.split()},
    **{name: getattr(torch, name) for name in BINARY.split()},
    **{name: on_the_first(name, 1) for name in ALONG_ROWS.split()},
    "relu": lambda x, y: functional.relu(x),
    "gelu": lambda x, y: functional.gelu(x),
    "silu": lambda x, y: functional.silu(x),
    "layer_norm": lambda x, y: functional.layer_norm(x, x.shape[1:]),
    "mse_loss": functional.mse_loss,
    "clamp": lambda x, y: torch.clamp(x, 0.2, 0.8),
    "cat": lambda x, y: torch.cat([x, y]),
    "flip": lambda x, y: torch.flip(x, (0,)),
    "topk": lambda x, y: torch.topk(x, 8),
    "matmul": torch.matmul,
}
ROUND_TRIPS = 100_000
SIDES = {"cpu": 4000, "cuda": 8000}  # of float32 matrices, which then have 64 MB and 256 MB


def medians(calls, count):
    """Time some calls in turn, so that noise strikes all alike."""
    times = [[timed(call, ()) for call in calls] for _ in range(count)]
    return [statistics.median(each[count // 4 :]) for each in zip(*times, strict=True)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    device = parser.parse_args().device
    wait = torch.cuda.synchronize if device == "cuda" else lambda: None
    print("| elements | to PyTorch, µs | from PyTorch, µs |\n|---|--:|--:|")
    for size in (10**5, 10**6, 10**8):
        x, tensor = ap.wrap(np.ones(size, "f"), device), torch.ones(size, device=device)
        ways = (lambda x=x: torch.from_dlpack(x)), (lambda tensor=tensor: ap.from_dlpack(tensor))
        print(f"| {size:,} |", *(f"{seconds * 1e6:.0f} |" for seconds in medians(ways, 400)))
    plain = np.random.default_rng(0).random((2, SIDES[device], SIDES[device]), "f")
    arrays = [ap.wrap(each, device) for each in plain]
    tensors, ratios = [torch.tensor(each, device=device) for each in plain], []
    print("\n| | a tensor, ms | a wrapped array, ms | ratio |\n|---|--:|--:|--:|")
    for name, operator in OPERATORS.items():
        run = synchronized(operator, wait)
        theirs, ours = medians([partial(run, *tensors), partial(run, *arrays)], 24)
        ratios.append(ours / theirs)
        print(f"| `{name}` | {theirs * 1e3:.3f} | {ours * 1e3:.3f} | {ours / theirs:.2f} |")
    mean = statistics.geometric_mean(ratios)
    print(f"\n{len(ratios)} operators: {mean:.3f} by geometric mean, {max(ratios):.2f} at worst")
    x = arrays[0]
    before = resident_bytes("VmRSS")
    for _ in range(ROUND_TRIPS):
        ap.from_dlpack(torch.from_dlpack(x))
    growth = resident_bytes("VmRSS") - before
    print(f"\n{ROUND_TRIPS:,} round trips grew the process by {growth:,} bytes")


if __name__ == "__main__":
    main()
