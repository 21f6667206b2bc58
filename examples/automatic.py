"""Let heat spread over plates of growing size, and see which device each one ends up on."""

import argparse
import time

import numpy as np

import arrayproto as ap


def spread(plate, steps):
    """Take explicit steps of the heat equation, in place."""
    for _ in range(steps):
        plate[1:-1, 1:-1] = 0.25 * (
            plate[:-2, 1:-1] + plate[2:, 1:-1] + plate[1:-1, :-2] + plate[1:-1, 2:]
        )
    return plate


def main():
    """Run the same code at three sizes, without naming a device."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--largest", type=int, default=4000, help="cells along a side")
    parser.add_argument("--steps", type=int, default=300)
    options = parser.parse_args()
    if options.largest < 100 or options.steps < 1:
        parser.error("--largest must be at least 100, and --steps at least 1")
    print("devices here:", ", ".join(ap.devices()))
    for side in (options.largest // 30, options.largest // 5, options.largest):
        cold = np.zeros((side, side))
        cold[0] = 100
        start = time.perf_counter()
        plate = ap.evaluate(spread(ap.wrap(cold), options.steps))
        seconds, device = time.perf_counter() - start, plate.device
        # Heat goes one cell a step, so NumPy needs only a strip to check the warm edge.
        strip = spread(cold[: options.steps + 2].copy(), options.steps)
        verdict = "as in NumPy" if np.array_equal(plate[:2], strip[:2]) else "NOT as NumPy has it"
        print(f"{side:>6} x {side:<6} {seconds:7.3f} s, ending on {device}, {verdict}")
    print(f"\nWhere the next expression would run:\n{ap.explain(np.sqrt(plate) * 2)}")


if __name__ == "__main__":
    main()
