"""Inference with int8 weights beside float32: the perceptron, and ResNet-18 on photographs.

ResNet-18 has the weights that timm publishes. Its images are samples from scikit-learn,
scikit-image and matplotlib, and the script counts those whose top class stays the same.
"""

import argparse
import statistics
import time
from pathlib import Path

import numpy as np
import skimage
import sklearn.datasets
from matplotlib import cbook

import arrayproto as ap
from arrayproto import nn
from benchmarks.training.steps import MODELS
from examples.resnet import ResNet18, as_batch, published_weights

WARM_UP_CALLS = 30


def photographs():
    ours = ("astronaut.png", "camera.png", "chelsea.png", "coffee.png", "rocket.jpg")
    paths = [
        cbook.get_sample_data("grace_hopper.jpg", asfileobj=False),
        *sorted(Path(sklearn.datasets.__file__).with_name("images").glob("*.jpg")),
        *(Path(skimage.__file__).with_name("data") / name for name in ours),
    ]
    return np.concatenate(list(map(as_batch, paths)))


def cases(device):
    """Yield each name with a model and a batch."""
    build, width, shape = MODELS[device]["MLP"]
    nn.manual_seed(0)
    yield "MLP", build(nn, width), np.random.default_rng(0).standard_normal(shape, np.float32)
    resnet, images = ap.load(published_weights(), into=ResNet18()), photographs()
    if device == "cuda":
        yield "ResNet-18", resnet, np.tile(images, (32, 1, 1, 1))
    yield "ResNet-18", resnet, images
    yield "ResNet-18", resnet, images[:1]


def measure(models, batch, rounds):
    """Return for each model its median time, and its top classes."""
    times, classes = [[] for _ in models], []
    for _ in range(WARM_UP_CALLS + rounds):
        classes.clear()
        for model, seconds in zip(models, times, strict=True):
            start = time.perf_counter()
            logits = np.asarray(model(batch))
            seconds.append(time.perf_counter() - start)
            classes.append(logits.argmax(1))
    return [statistics.median(seconds[WARM_UP_CALLS:]) for seconds in times], classes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=31)
    parser.add_argument("--device", choices=MODELS, default="cpu")
    options = parser.parse_args()
    print("| | batch | float32, ms | int8, ms | speed-up | same top class |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, model, batch in cases(options.device):
        models = model.to_device(options.device).eval(), ap.quantize(model)
        with ap.no_grad():
            (floats, integers), classes = measure(
                models, ap.wrap(batch, options.device), options.rounds
            )
        times = f"{floats * 1e3:.1f} | {integers * 1e3:.1f} | {floats / integers:.2f}"
        print(f"| {name} | {len(batch)} | {times} | {np.equal(*classes).sum()} |", flush=True)


if __name__ == "__main__":
    main()
