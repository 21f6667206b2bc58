"""Slope, aspect and hillshade of an elevation model: one NumPy function, plain and wrapped."""

import argparse
import sys
import time
from pathlib import Path

import numpy as np
from matplotlib import cbook
from matplotlib.figure import Figure

import arrayproto as ap

SAMPLE_SPACING = 90.0  # metres between the points of matplotlib's sample, roughly


def terrain(z, spacing, sun_azimuth=315.0, sun_altitude=45.0):
    """Return slope and aspect in degrees, and illumination from 0 to 1, by Horn's method.

    Rows run from north to south. This function knows nothing of arrayproto.
    """
    west = z[:-2, :-2] + 2 * z[1:-1, :-2] + z[2:, :-2]
    east = z[:-2, 2:] + 2 * z[1:-1, 2:] + z[2:, 2:]
    north = z[:-2, :-2] + 2 * z[:-2, 1:-1] + z[:-2, 2:]
    south = z[2:, :-2] + 2 * z[2:, 1:-1] + z[2:, 2:]
    fall_east, fall_north = (west - east) / (8 * spacing), (south - north) / (8 * spacing)
    slope = np.arctan(np.sqrt(fall_east**2 + fall_north**2))
    aspect = np.arctan2(fall_east, fall_north)
    zenith, azimuth = np.radians(90 - sun_altitude), np.radians(sun_azimuth)
    light = np.cos(zenith) * np.cos(slope) + np.sin(zenith) * np.sin(slope) * np.cos(
        azimuth - aspect
    )
    compass = np.degrees(aspect)
    return np.degrees(slope), np.where(compass < 0, compass + 360, compass), np.clip(light, 0, 1)


def sample_model(size):
    """Return matplotlib's model of the Jacksboro fault, enlarged to a square, and its spacing."""
    with cbook.get_sample_data("jacksboro_fault_dem.npz") as sample:
        side = min(sample["elevation"].shape)
        z = sample["elevation"][:side, :side].astype(float)
    fine = np.linspace(0, side - 1, size)
    for _ in range(2):
        z = np.array([np.interp(fine, np.arange(side), line) for line in z.T])
    return z, SAMPLE_SPACING * (side - 1) / (size - 1)


def load_model(path):
    """Return the heights in a .npy file, or exit saying what is wrong with it."""
    try:
        with path.open("rb") as file:
            z = np.lib.format.read_array(file)
    except (OSError, ValueError) as error:
        sys.exit(f"cannot read {path} as a .npy file: {error}")
    if z.ndim != 2 or min(z.shape) < 3 or z.dtype.kind not in "iuf":
        sys.exit(f"{path} must hold a grid of at least 3 x 3 heights, not {z.dtype}{list(z.shape)}")
    return z.astype(float)


def timed_runs(z, spacing):
    """Return the maps as ndarrays, the seconds for a first call, and those for a second."""
    seconds = []
    for _ in range(2):
        maps = None
        start = time.perf_counter()
        maps = [np.asarray(result) for result in terrain(z, spacing)]
        seconds.append(time.perf_counter() - start)
    return maps, *seconds


def save_picture(maps, path):
    """Draw the three maps side by side."""
    figure = Figure(figsize=(15, 4.6), layout="constrained")
    styles = ("Slope, degrees", "magma"), ("Aspect, degrees", "twilight"), ("Hillshade", "gray")
    for axes, values, (title, colours) in zip(figure.subplots(1, 3), maps, styles, strict=True):
        step = max(max(values.shape) // 1000, 1)
        figure.colorbar(axes.imshow(values[::step, ::step], cmap=colours), shrink=0.85)
        axes.set(title=title, xticks=[], yticks=[])
    figure.savefig(path, dpi=100, format="png")


def main():
    """Run the comparison."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", type=Path, help="a .npy file of heights")
    parser.add_argument("--spacing", type=float, help="distance between its points (default: 30)")
    parser.add_argument("--size", type=int, help="side of the enlarged sample (default: 4000)")
    parser.add_argument("--output", type=Path, default=Path("terrain.png"), help="the PNG to write")
    options = parser.parse_args()
    if options.size is not None and (options.model or options.size < 3):
        parser.error("--size applies only to the sample, and must be at least 3")
    if options.spacing is not None and not options.spacing > 0:
        parser.error("--spacing must be positive")
    if not options.output.parent.is_dir():
        parser.error(f"--output: there is no folder {options.output.parent}")
    z, spacing = (
        (load_model(options.model), 30.0) if options.model else sample_model(options.size or 4000)
    )
    spacing = options.spacing or spacing

    print(f"{z.shape[0]} x {z.shape[1]} heights      first call    second call")
    want, plain_first, plain_warm = timed_runs(z, spacing)
    print(f"NumPy                  {plain_first:10.3f} s {plain_warm:12.3f} s")
    for device in [name for name in ap.devices() if name in ("cpu", "cuda:0")]:
        got, first, warm = timed_runs(ap.wrap(z, device), spacing)
        print(f"arrayproto on {device:9}{first:10.3f} s {warm:12.3f} s")
        print(f"speed-up               {plain_first / first:10.1f} x {plain_warm / warm:12.1f} x")
        for one_got, one_want in zip(got, want, strict=True):
            np.testing.assert_allclose(one_got, one_want, rtol=1e-14, atol=1e-15)
    save_picture(got, options.output)
    print(f"The results agree. The maps are in {options.output}")


if __name__ == "__main__":
    main()
