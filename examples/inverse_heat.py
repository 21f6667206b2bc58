"""Recover the initial state of a heat equation, by differentiating a solver that works in place."""

import argparse

import numpy as np

import arrayproto as ap

RATE, STEPS = 0.2, 30


def diffuse(u):
    """Advance the temperatures in place. This function knows nothing of gradients."""
    for _ in range(STEPS):
        neighbours = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
        u[1:-1, 1:-1] += RATE * (neighbours - 4 * u[1:-1, 1:-1])
    return u


def misfit(start, observed):
    """Return how far the solver takes a guess from what was observed."""
    return ((diffuse(start) - observed) ** 2).sum() / 2


def main():
    """Descend the gradient with Nesterov's momentum, and print the error as it falls."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=96, help="along each side")
    parser.add_argument("--iterations", type=int, default=80)
    options = parser.parse_args()
    y, x = np.mgrid[: options.cells, : options.cells] - options.cells / 2
    truth = np.exp(-((x - 7) ** 2 + y**2) / 24) + 0.6 * np.exp(-((x + 7) ** 2 + (y - 4) ** 2) / 20)
    observed = diffuse(truth.copy())
    guess = previous = observed
    for number in range(options.iterations + 1):
        ahead = guess + number / (number + 3) * (guess - previous)
        value, gradient = ap.value_and_grad(misfit)(ahead, observed)
        gradient[[0, -1]] = gradient[:, [0, -1]] = 0  # the edges are known
        previous, guess = guess, ahead - gradient
        if number % 20 == 0:
            error = np.linalg.norm(guess - truth) / np.linalg.norm(truth)
            print(
                f"{number:3}: misfit {value:.2e}, relative error of the initial state {error:.4f}"
            )


if __name__ == "__main__":
    main()
