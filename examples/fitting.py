"""Fit a damped oscillation with SciPy's minimiser, which gets exact gradients."""

import argparse

import numpy as np
from scipy.optimize import minimize

import arrayproto as ap


def model(parameters, t):
    """Return the signal at some times."""
    frequency, decay, amplitude = parameters
    return amplitude * np.exp(-decay * t) * np.sin(frequency * t)


def loss(parameters, t, measured):
    """Return a misfit that is quadratic for small residuals, and forgives outliers."""
    return np.mean(np.log1p((model(parameters, t) - measured) ** 2))


def main():
    """Make noisy data, and find the parameters behind it."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=2_000_000)
    count, rng = parser.parse_args().samples, np.random.default_rng(0)
    t = rng.uniform(0, 10, count)
    measured = model([2.5, 0.3, 1.5], t) + 0.05 * rng.standard_t(2, count)
    data = ap.wrap(t), ap.wrap(measured)  # so that the loss and its gradient are fused kernels
    fit = minimize(ap.value_and_grad(loss), [2.3, 0.5, 1.0], data, jac=True)
    print("frequency {:.2f}, decay {:.2f}, amplitude {:.2f}".format(*fit.x))
    print(f"after {fit.nfev} evaluations")


if __name__ == "__main__":
    main()
