"""Differentiation. A tracked array holds an ordinary one, and notes each operation on a tape."""
