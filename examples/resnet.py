"""Classify a photograph with ResNet-18, and the weights that timm publishes for PyTorch.

It needs huggingface_hub, unless --weights names the file. With PyTorch, it compares the logits.
"""

import argparse
from importlib.util import find_spec

import numpy as np
from matplotlib import cbook
from PIL import Image, ImageOps

import arrayproto as ap
from arrayproto import nn
from arrayproto.nn import functional as F

WIDTHS = 64, 128, 256, 512


class Block(nn.Module):
    """Two convolutions, whose result is added to their input."""

    def __init__(self, before, after):
        stride = after // before
        self.conv1 = nn.Conv2D(before, after, 3, stride, padding=1, bias=False)
        self.bn1 = nn.BatchNorm(after)
        self.conv2 = nn.Conv2D(after, after, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm(after)
        shrink = nn.Conv2D(before, after, 1, stride, bias=False), nn.BatchNorm(after)
        self.downsample = nn.Sequential(*shrink) if stride > 1 else nn.Sequential()

    def forward(self, x):
        """Apply the block."""
        inner = F.relu(self.bn1(self.conv1(x)))
        return F.relu(self.bn2(self.conv2(inner)) + self.downsample(x))


class ResNet18(nn.Module):
    """The network of He and others, with the names that the published weights have."""

    def __init__(self):
        self.conv1, self.bn1 = nn.Conv2D(3, 64, 7, 2, padding=3, bias=False), nn.BatchNorm(64)
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            nn.Sequential(Block(max(width // 2, 64), width), Block(width, width))
            for width in WIDTHS
        )
        self.fc = nn.Linear(512, 1000)

    def forward(self, x):
        """Return the logits of ImageNet's classes."""
        x = F.max_pool2d(F.relu(self.bn1(self.conv1(x))), 3, 2, padding=1)
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(x.mean(axis=(2, 3)))


def pytorchs_logits(path, images):
    """Return what PyTorch's own operators make of the same file."""
    import torch
    from safetensors.torch import load_file

    weights, functions = load_file(path), torch.nn.functional

    def normalized(x, conv, norm, stride):
        filters = weights[f"{conv}.weight"]
        x = functions.conv2d(x, filters, None, stride, filters.shape[-1] // 2)
        parts = "running_mean", "running_var", "weight", "bias"
        return functions.batch_norm(x, *(weights[f"{norm}.{part}"] for part in parts))

    x = functions.max_pool2d(normalized(torch.tensor(images), "conv1", "bn1", 2).relu(), 3, 2, 1)
    for at in (f"layer{layer}.{block}." for layer in range(1, 5) for block in range(2)):
        stride = 2 if f"{at}downsample.0.weight" in weights else 1
        inner = normalized(x, f"{at}conv1", f"{at}bn1", stride).relu()
        if stride > 1:
            x = normalized(x, f"{at}downsample.0", f"{at}downsample.1", stride)
        x = (normalized(inner, f"{at}conv2", f"{at}bn2", 1) + x).relu()
    return functions.linear(x.mean((2, 3)), weights["fc.weight"], weights["fc.bias"]).numpy()


def as_batch(path):
    """Return the middle of a photograph, scaled as ImageNet's were."""
    with Image.open(path) as photograph:
        pixels = np.asarray(ImageOps.fit(photograph.convert("RGB"), (224, 224))) / 255
    scaled = (pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return scaled.transpose(2, 0, 1)[None].astype(np.float32)


def published_weights():
    """Return the path of the file, which the first call downloads: it has 47 MB."""
    from huggingface_hub import hf_hub_download

    return hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")


def main():
    """Print the likeliest classes."""
    parser = argparse.ArgumentParser(description=__doc__)
    sample = cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)
    parser.add_argument("photograph", nargs="?", default=sample)
    parser.add_argument("--weights")
    options = parser.parse_args()
    try:
        images, path = as_batch(options.photograph), options.weights or published_weights()
        model = ap.load(path, into=ResNet18()).eval()
    except (OSError, ValueError) as error:
        raise SystemExit(error) from None
    with ap.no_grad():
        logits = np.asarray(model(images))
    chances = F.softmax(logits)[0]
    for label in np.argsort(-chances)[:3]:
        print(f"ImageNet class {label}: {chances[label]:.1%}")
    if find_spec("torch"):
        difference = abs(logits - pytorchs_logits(path, images)).max()
        print(f"The logits differ from PyTorch's by at most {difference:.1e}")


if __name__ == "__main__":
    main()
