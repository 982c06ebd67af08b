"""Products, and the functions of `ua.linalg`."""
