"""Reduce a photograph to a few colours, by k-means."""

import argparse

import numpy as np
from matplotlib import cbook
from PIL import Image


def cluster(pixels, count, iterations, rng):
    """Return the centres of the clusters, and the nearest one to each pixel."""
    centres = pixels[rng.choice(len(pixels), count, replace=False)]
    for _ in range(iterations):
        distances = ((pixels[:, None, :] - centres[None, :, :]) ** 2).sum(axis=2)
        labels = distances.argmin(axis=1)
        sizes = np.bincount(labels, minlength=count)
        sums = np.stack([np.bincount(labels, channel, count) for channel in pixels.T], axis=1)
        used = sizes > 0
        centres[used] = sums[used] / sizes[used, None]
    return centres, labels


def main():
    """Write the picture in its new colours, and print the commonest of those."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photograph", nargs="?", help="the default is matplotlib's sample")
    parser.add_argument("--colours", type=int, default=32)
    parser.add_argument("--iterations", type=int, default=20)
    parser.add_argument("--output", default="kmeans.png")
    options = parser.parse_args()
    path = options.photograph or cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)
    picture = np.asarray(Image.open(path).convert("RGB"), dtype=float)
    pixels = picture.reshape(-1, 3)
    rng = np.random.default_rng(0)
    centres, labels = cluster(pixels, options.colours, options.iterations, rng)
    palette = np.round(centres).astype(np.uint8)
    reduced = palette[labels].reshape(picture.shape)
    Image.fromarray(reduced).save(options.output)
    print(f"root mean square error: {np.sqrt(np.mean((reduced - picture) ** 2)):.4f}")
    print(
        "commonest colours:", palette[np.argsort(-np.bincount(labels), kind="stable")[:4]].tolist()
    )


if __name__ == "__main__":
    main()
