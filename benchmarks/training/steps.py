"""A training step (forward, backward and Adam) beside PyTorch, from the same weights.

All compute in true float32, without TF32. Under torch.compile, the model and the optimiser's step
are each compiled. A time runs to the end of synchronisation, and the libraries take turns.
"""

import argparse
import copy
import itertools
import statistics
import time
from functools import partial
from types import SimpleNamespace

import numpy as np
import torch

import arrayproto as ap
from arrayproto import nn, optim

THEIR_NAMES = {
    "Conv2D": "Conv2d",
    "MaxPool2D": "MaxPool2d",
    "BatchNorm": "BatchNorm2d",
    "MultiHeadAttention": "MultiheadAttention",
}
TORCH_NN = SimpleNamespace(
    **vars(torch.nn), **{ours: getattr(torch.nn, theirs) for ours, theirs in THEIR_NAMES.items()}
)
CLASSES, WARM_UP_STEPS = 10, 4


def perceptron(nn, width):
    hidden = (layer for _ in range(3) for layer in (nn.Linear(width, width), nn.ReLU()))
    return nn.Sequential(*hidden, nn.Linear(width, CLASSES))


def transformer(nn, width):
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = nn.LayerNorm(width), nn.LayerNorm(width)
            self.attention = nn.MultiHeadAttention(width, width // 64, batch_first=True)
            self.mlp = nn.Sequential(
                nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
            )
            self.head = nn.Linear(width, CLASSES)

        def forward(self, x):
            normal = self.first(x)
            x = x + self.attention(normal, normal, normal, need_weights=False)[0]
            return self.head((x + self.mlp(self.second(x))).mean(1))

    return Block()


def cnn(nn, width):
    def stage(before, after):
        convolution = nn.Conv2D(before, after, 3, padding=1)
        return convolution, nn.BatchNorm(after), nn.ReLU(), nn.MaxPool2D(2)

    stages = *stage(3, width), *stage(width, 2 * width), *stage(2 * width, 4 * width)
    return nn.Sequential(*stages, nn.Flatten(), nn.Linear(64 * width, CLASSES))


# By device and name: the model, its width, and the shape of a batch.
MODELS = {
    "cpu": {
        "MLP": (perceptron, 1024, (1024, 1024)),
        "transformer": (transformer, 256, (32, 128, 256)),
        "CNN": (cnn, 32, (128, 3, 32, 32)),
    },
    "cuda": {
        "MLP": (perceptron, 4096, (8192, 4096)),
        "transformer": (transformer, 1024, (64, 512, 1024)),
        "CNN": (cnn, 64, (4096, 3, 32, 32)),
    },
}


def stepper(model, optimizer, loss, x, y, wait):
    def step():
        optimizer.zero_grad()
        value = loss(model(x), y)
        value.backward()
        optimizer.step()
        wait()
        return value.item()

    return step


def steppers(name, device, shape, compiles):
    """Return functions that take a step and return the loss: ours, PyTorch's, and compiled."""
    (build, width, _), rng = MODELS[device][name], np.random.default_rng(0)
    batch = rng.standard_normal(shape, np.float32), rng.integers(CLASSES, size=shape[0])
    ours, theirs = build(nn, width).to_device(device), build(TORCH_NN, width).to(device)
    ours.load_state_dict(theirs.state_dict())
    yield stepper(
        *(ours, optim.Adam(ours.parameters(), 1e-4), nn.CrossEntropyLoss()),
        *(ap.wrap(array, device) for array in batch),
        partial(ap.evaluate, ours.state_dict()),
    )
    for prepare in [lambda f: f, torch.compile][: 1 + compiles]:
        model = copy.deepcopy(theirs)
        optimizer = torch.optim.Adam(model.parameters(), 1e-4)
        optimizer.step = prepare(optimizer.step)
        yield stepper(
            *(prepare(model), optimizer, torch.nn.CrossEntropyLoss()),
            *(torch.tensor(array, device=device) for array in batch),
            torch.cuda.synchronize if device == "cuda" else lambda: None,
        )


def measure(steps, rounds):
    """Return for each library its median time, and its loss after the steps that warm it up."""
    losses = [[step() for _ in range(WARM_UP_STEPS)][-1] for step in steps]
    times = [[] for _ in steps]
    for _ in range(rounds):
        for step, seconds in zip(steps, times, strict=True):
            step()  # by now the other's threads have stopped spinning
            for _ in range(3):
                start = time.perf_counter()
                step()
                seconds.append(time.perf_counter() - start)
    return list(map(statistics.median, times)), losses


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=MODELS, default="cpu")
    parser.add_argument("--models", nargs="+", choices=MODELS["cpu"], default=MODELS["cpu"])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--divisors", nargs="+", type=int, default=[1, 16], help="of the batch")
    parser.add_argument("--eager-only", action="store_true", help="leave out torch.compile")
    options = parser.parse_args()
    torch.backends.cudnn.allow_tf32 = False
    peers = ["eager PyTorch", "torch.compile"][: 2 - options.eager_only]
    print("| | batch | arrayproto, ms |", *(f"{peer}, ms | ratio |" for peer in peers), "losses |")
    print("|---|---|--:|" + "--:|--:|" * len(peers) + "---|")
    for divisor, name in itertools.product(options.divisors, options.models):
        rows, *rest = MODELS[options.device][name][2]
        shape = rows // divisor, *rest
        torch.compiler.reset()
        steps = list(steppers(name, options.device, shape, not options.eager_only))
        (ours, *theirs), losses = measure(steps, options.rounds * divisor)
        cells = [name, " x ".join(map(str, shape)), f"{ours * 1e3:.1f}"]
        cells += [f"{seconds * 1e3:.1f} | {ours / seconds:.2f}" for seconds in theirs]
        print("|", " | ".join(cells), "|", ", ".join(f"{x:.4f}" for x in losses), "|", flush=True)


if __name__ == "__main__":
    main()
