"""Differentiation. A tracked array holds an ordinary one, and records each operation on a tape."""
