"""The abstract interface. It knows NumPy, and no backend."""
