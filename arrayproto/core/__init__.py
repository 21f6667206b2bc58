"""An array's state, and how operations on it are recorded and evaluated."""
