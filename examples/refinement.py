"""Solve a linear system to full float64 accuracy with an inverse that is held in float16.

Each step takes the residual in float64, and corrects the solution through the rough inverse. That
gains about three digits, as long as the matrix is well conditioned.
"""

import argparse

import numpy as np

import arrayproto as ap

MOST_STEPS = 30


def refined(matrix, target, rough_inverse):
    """Yield ever better solutions, until the residual stops falling."""
    solution, previous = np.zeros_like(target), np.inf
    for _ in range(MOST_STEPS):
        residual = target - matrix @ solution
        size = abs(residual).max()
        if not 0 < size < previous / 2:
            return
        # An operand of a product is rounded too, so it is scaled into the range of float16.
        solution = solution + size * np.asarray(rough_inverse @ (residual / size))
        previous = size
        yield solution


def main():
    """Show the error at each step, beside that of NumPy's own solver."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=2000, help="the number of unknowns")
    size = parser.parse_args().size
    if size < 1:
        parser.error("--size must be at least 1")
    rng = np.random.default_rng(0)
    plain = 2 * np.eye(size) + rng.standard_normal((size, size)) / np.sqrt(size)
    truth = rng.standard_normal(size)
    target = plain @ truth

    matrix = ap.wrap(plain)
    inverse = np.linalg.inv(matrix.astype(np.float32))
    rough = ap.MixedPrecisionArray(inverse, ap.MixedPrecisionConfig("float16", "float64"))
    print(f"the matrix takes {matrix.nbytes:,} bytes, and its inverse {rough.nbytes:,}")
    for step, solution in enumerate(refined(matrix, ap.wrap(target), rough), 1):
        error = abs(solution - truth).max()
        print(f"step {step}: largest error {error:.1e}")
    numpys = abs(np.linalg.solve(plain, target) - truth).max()
    verdict = "as accurate as" if error <= 2 * numpys + np.spacing(1) else "less accurate than"
    print(f"{verdict} np.linalg.solve, whose largest error is {numpys:.1e}")


if __name__ == "__main__":
    main()
