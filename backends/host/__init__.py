"""NumPy's spelling of the building blocks that kernels use, and the quick ways to run the hot ones.

Nothing here writes to an input. Callers silence NumPy's floating-point warnings.
"""
