"""Runs ops, on XLA or on NumPy. It knows nothing of the tape."""
