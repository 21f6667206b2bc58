"""A training step (forward, backward and Adam) beside eager PyTorch, from the same weights.

Both compute in float32, with their default settings. A time runs to the end of synchronisation,
and the two libraries take turns.
"""

import argparse
import statistics
import time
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


def steppers(name, device):
    """Return a function for each library that takes a step, and returns the loss."""
    (build, width, shape), rng = MODELS[device][name], np.random.default_rng(0)
    batch = rng.standard_normal(shape, np.float32), rng.integers(CLASSES, size=shape[0])
    ours, theirs = build(nn, width).to_device(device), build(TORCH_NN, width).to(device)
    ours.load_state_dict(theirs.state_dict())
    return (
        stepper(
            *(ours, optim.Adam(ours.parameters(), 1e-4), nn.CrossEntropyLoss()),
            *(ap.wrap(array, device) for array in batch),
            lambda: ap.evaluate(ours.state_dict()),
        ),
        stepper(
            *(theirs, torch.optim.Adam(theirs.parameters(), 1e-4), torch.nn.CrossEntropyLoss()),
            *(torch.tensor(array, device=device) for array in batch),
            torch.cuda.synchronize if device == "cuda" else lambda: None,
        ),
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
    parser.add_argument("--no-tf32", action="store_true", help="keep cuDNN to true float32")
    options = parser.parse_args()
    torch.backends.cudnn.allow_tf32 = not options.no_tf32
    print("| | batch | arrayproto, ms | PyTorch, ms | ratio | losses |\n|---|---|--:|--:|--:|---|")
    for name in options.models:
        (ours, theirs), losses = measure(steppers(name, options.device), options.rounds)
        batch = " x ".join(map(str, MODELS[options.device][name][2]))
        times = f"{ours * 1e3:.1f} | {theirs * 1e3:.1f} | {ours / theirs:.2f}"
        print(f"| {name} | {batch} | {times} | {losses[0]:.4f}, {losses[1]:.4f} |", flush=True)


if __name__ == "__main__":
    main()
