"""SciPy's sparse matrices beside tensors, and with recorded values."""
