"""A gas of Lennard-Jones particles in a periodic box, written with plain loops."""

import argparse
import math

import numpy as np

CUTOFF = 2.5


def nearest_image(distance, side):
    """Return the shortest way to a particle or to any of its periodic copies."""
    return distance - side * round(distance / side)


def compute_forces(positions, forces, side):
    """Fill in the force on each particle, and return the potential energy."""
    forces[:] = 0
    energy = 0.0
    for i in range(len(positions)):
        for j in range(i):
            dx = nearest_image(positions[i, 0] - positions[j, 0], side)
            dy = nearest_image(positions[i, 1] - positions[j, 1], side)
            squared = dx * dx + dy * dy
            if squared > CUTOFF**2:
                continue
            inverse = 1 / squared**3
            energy += 4 * inverse * (inverse - 1)
            push = 24 * inverse * (2 * inverse - 1) / squared
            forces[i] += push * np.array([dx, dy])
            forces[j] -= push * np.array([dx, dy])
    return energy


def main():
    """Run the simulation, and print its energies on the way."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10, help="particles along each side")
    parser.add_argument("--steps", type=int, default=1000)
    options = parser.parse_args()
    if options.rows < 2 or options.steps < 1:
        parser.error("--rows must be at least 2, and --steps at least 1")

    side, dt = 1.4 * options.rows, 0.002
    positions = 1.4 * np.array([divmod(k, options.rows) for k in range(options.rows**2)])
    velocities = np.random.default_rng(0).normal(size=positions.shape)
    forces, speeds = np.zeros_like(positions), []
    compute_forces(positions, forces, side)
    for step in range(options.steps):
        velocities += 0.5 * dt * forces
        positions += dt * velocities
        potential = compute_forces(positions, forces, side)
        velocities += 0.5 * dt * forces
        kinetic = 0.5 * np.sum(velocities**2)
        speeds.append(math.sqrt(2 * kinetic / len(positions)))
        if step % 100 == 0:
            print(f"step {step:5}: kinetic {kinetic:.12f}, total {kinetic + potential:.12f}")
    print(f"mean speed {np.mean(speeds):.12f}")


if __name__ == "__main__":
    main()
