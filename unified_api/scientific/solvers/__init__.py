"""SciPy finds the value, on plain arrays. The derivative comes from the equation that the value satisfies."""
