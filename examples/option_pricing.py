"""Prices and deltas of three options under Heston's stochastic volatility, by Monte Carlo."""

import argparse

import numpy as np

SPOT, STRIKE, BARRIER, RATE, YEARS = 100.0, 100.0, 130.0, 0.03, 1.0
VARIANCE, REVERSION, VOLATILITY_OF_VARIANCE, CORRELATION = 0.04, 1.5, 0.5, -0.7
BUMP = 1.0


def payoffs(paths, steps, rng):
    """Return discounted payoffs from three spots, on the same pairs of antithetic paths."""
    dt = YEARS / steps
    spots = np.array([SPOT - BUMP, SPOT, SPOT + BUMP])
    price = spots[:, None, None] * np.ones((2, paths))
    variance = np.full((2, paths), VARIANCE)
    total, survival = np.zeros_like(price), np.ones_like(price)
    signs = np.array([[1.0], [-1.0]])
    for _ in range(steps):
        first, second = rng.standard_normal((2, paths))
        mixed = CORRELATION * first + np.sqrt(1 - CORRELATION**2) * second
        spread = np.maximum(variance, 1e-12) * dt
        moved = price * np.exp(RATE * dt - spread / 2 + np.sqrt(spread) * signs * first)
        variance += REVERSION * (VARIANCE * dt - spread)
        variance += VOLATILITY_OF_VARIANCE * np.sqrt(spread) * signs * mixed
        # A Brownian bridge gives the chance of touching the barrier between two steps.
        room = np.maximum(np.log(BARRIER / price), 0) * np.maximum(np.log(BARRIER / moved), 0)
        survival *= 1 - np.exp(-np.minimum(2 * room / spread, 50))
        total += moved
        price = moved
    discount = np.exp(-RATE * YEARS)
    call = discount * np.maximum(price - STRIKE, 0)
    asian = discount * np.maximum(total / steps - STRIKE, 0)
    return {"European": call, "Asian": asian, "up-and-out": call * survival}


def main():
    """Print each price with its standard error, and the delta."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--paths", type=int, default=1_000_000, help="pairs of them")
    parser.add_argument("--steps", type=int, default=52)
    options = parser.parse_args()
    rng = np.random.default_rng(2024)
    for name, payoff in payoffs(options.paths, options.steps, rng).items():
        low, middle, high = payoff.mean(axis=1)
        error = middle.std() / np.sqrt(options.paths)
        delta = (high - low).mean() / (2 * BUMP)
        print(f"{name:>10} call: {middle.mean():.5f} +- {error:.5f}, delta {delta:.5f}")


if __name__ == "__main__":
    main()
