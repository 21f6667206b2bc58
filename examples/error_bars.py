"""Fit a curve to measurements with an exact Jacobian, and put error bars on its parameters.

The data are 37 measurements of electron mobility in a semiconductor, by R. Thurber of NIST. They
are the set "Thurber" of NIST's Statistical Reference Datasets for nonlinear regression, which also
gives the model, the first guess and the certified results: https://www.itl.nist.gov/div898/strd/
"""

import numpy as np
from numpy.polynomial import Polynomial
from scipy.optimize import curve_fit, least_squares

import arrayproto as ap

LOG_DENSITY = np.array(
    """-3.067 -2.981 -2.921 -2.912 -2.840 -2.797 -2.702 -2.699 -2.633 -2.481 -2.363 -2.322 -1.501
    -1.460 -1.274 -1.212 -1.100 -1.046 -0.915 -0.714 -0.566 -0.545 -0.400 -0.309 -0.109 -0.103 0.010
    0.119 0.377 0.790 0.963 1.006 1.115 1.572 1.841 2.047 2.200""".split(),
    float,
)
MOBILITY = np.array(
    """80.574 84.248 87.264 87.195 89.076 89.608 89.868 90.101 92.405 95.854 100.696 101.060 401.672
    390.724 567.534 635.316 733.054 759.087 894.206 990.785 1090.109 1080.914 1122.643 1178.351
    1260.531 1273.514 1288.339 1327.543 1353.863 1414.509 1425.208 1421.384 1442.962 1464.350
    1468.705 1447.894 1457.628""".split(),
    float,
)
GUESS = np.array([1000, 1000, 400, 40, 0.7, 0.3, 0.03])

# Each parameter's certified value and standard deviation.
CERTIFIED = [
    (1.2881396800e03, 4.6647963344e00),
    (1.4910792535e03, 3.9571156086e01),
    (5.8323836877e02, 2.8698696102e01),
    (7.5416644291e01, 5.5675370270e00),
    (9.6629502864e-01, 3.1333340687e-02),
    (3.9797285797e-01, 1.4984928198e-02),
    (4.9727297349e-02, 6.5842344623e-03),
]

TOLERANCES = {"ftol": 1e-15, "xtol": 1e-15}  # The minimum is in a long, flat valley.


def model(b, x):
    """Return the mobility, as a ratio of two cubics."""
    return Polynomial(b[:4])(x) / (1 + x * Polynomial(b[4:])(x))


def residuals(b):
    """Return how far the model is from each measurement."""
    return model(b, LOG_DENSITY) - MOBILITY


def main():
    """Fit the model, and compare the error bars with SciPy's own and with NIST's."""
    fit = least_squares(residuals, GUESS, jac=ap.jacobian(residuals), **TOLERANCES)
    variance = (fit.fun**2).sum() / (len(MOBILITY) - len(GUESS))
    inverse = np.linalg.pinv(fit.jac)
    covariance = variance * inverse @ inverse.T
    errors = np.sqrt(np.diag(covariance))

    # This fit takes finite differences, and does not involve arrayproto.
    _, scipys = curve_fit(lambda x, *b: model(b, x), LOG_DENSITY, MOBILITY, GUESS, **TOLERANCES)

    titles = "value", "NIST's value", "error", "NIST's error", "SciPy's error"
    print("  ", *(f"{title:>14}" for title in titles))
    values, deviations = np.transpose(CERTIFIED)
    rows = zip(fit.x, values, errors, deviations, np.sqrt(np.diag(scipys)), strict=True)
    for number, row in enumerate(rows, 1):
        print(f"b{number}", *(f"{cell:14.8g}" for cell in row))

    # The gradient of a prediction carries the parameters' covariance over to it.
    mobility, slopes = ap.value_and_grad(model)(fit.x, -2.0)
    error = np.sqrt(slopes @ covariance @ slopes)
    print(f"the mobility at a log density of -2 is {mobility:.1f} +/- {error:.1f}")


if __name__ == "__main__":
    main()
