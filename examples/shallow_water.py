"""A wave from a drop of water in a rotating basin, by the shallow-water equations on a C grid."""

import argparse

import numpy as np

GRAVITY, DEPTH, CORIOLIS, SIDE = 9.81, 100.0, 1e-4, 1e6  # in metres and seconds


def initial_state(n):
    """Return a hump on the surface, and the velocities on the faces of the cells."""
    x, y = np.meshgrid(np.linspace(0, SIDE, n), np.linspace(0, SIDE, n), indexing="ij")
    height = np.exp(-((x - SIDE / 3) ** 2 + (y - SIDE / 2) ** 2) / (2 * (SIDE / 20) ** 2))
    return height, np.zeros((n + 1, n)), np.zeros((n, n + 1))


def step(height, u, v, dx, dt):
    """Advance the velocities, and then the surface with upwind fluxes. The walls reflect."""
    v_at_u = (v[:-1, :-1] + v[:-1, 1:] + v[1:, :-1] + v[1:, 1:]) / 4
    u[1:-1] += dt * (CORIOLIS * v_at_u - GRAVITY * np.diff(height, axis=0) / dx)
    u_at_v = (u[:-1, :-1] + u[:-1, 1:] + u[1:, :-1] + u[1:, 1:]) / 4
    v[:, 1:-1] -= dt * (CORIOLIS * u_at_v + GRAVITY * np.diff(height, axis=1) / dx)

    east, north = np.zeros_like(u), np.zeros_like(v)
    east[1:-1] = u[1:-1] * (DEPTH + np.where(u[1:-1] > 0, height[:-1], height[1:]))
    north[:, 1:-1] = v[:, 1:-1] * (DEPTH + np.where(v[:, 1:-1] > 0, height[:, :-1], height[:, 1:]))
    height -= dt / dx * (np.diff(east, axis=0) + np.diff(north, axis=1))


def main():
    """Run the model, and print what it should conserve."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=1000, help="along each side")
    parser.add_argument("--steps", type=int, default=200)
    options = parser.parse_args()
    dx = SIDE / options.cells
    dt = 0.3 * dx / np.sqrt(GRAVITY * DEPTH)
    height, u, v = initial_state(options.cells)
    for number in range(options.steps + 1):
        if number % 50 == 0:
            energy = GRAVITY * np.mean(height**2) + DEPTH * (np.mean(u**2) + np.mean(v**2))
            figures = f"level {height.mean():.8f}  crest {height.max():.6f}  energy {energy:.6f}"
            print(f"{number * dt:7.0f} s  {figures}")
        step(height, u, v, dx, dt)


if __name__ == "__main__":
    main()
