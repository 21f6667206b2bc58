"""What the PyTorch bridge costs: conversions, an operator on 64 MB, and many round trips."""

import argparse
import statistics

import numpy as np
import torch

import arrayproto as ap
from benchmarks.common.measure import resident_bytes, timed
from benchmarks.common.peers import synchronized

OPERATORS = {"exp": torch.exp, "softmax": lambda x: torch.softmax(x, 1), "sort": torch.sort}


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
    plain = np.random.default_rng(0).random((4000, 4000), "f")
    x, tensor = ap.wrap(plain, device), torch.tensor(plain, device=device)
    print("\n| on 64 MB | a tensor, ms | a wrapped array, ms | ratio |\n|---|--:|--:|--:|")
    for name, operator in OPERATORS.items():
        run = synchronized(operator, wait)
        theirs, ours = medians([lambda run=run: run(tensor), lambda run=run: run(x)], 40)
        print(f"| `{name}` | {theirs * 1e3:.2f} | {ours * 1e3:.2f} | {ours / theirs:.2f} |")
    before = resident_bytes("VmRSS")
    for _ in range(100_000):
        ap.from_dlpack(torch.from_dlpack(x))
    print(f"\n100,000 round trips grew the process by {resident_bytes('VmRSS') - before:,} bytes")


if __name__ == "__main__":
    main()
