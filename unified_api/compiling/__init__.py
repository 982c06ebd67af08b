"""Python functions as graphs: `ua.function`, control flow and `vmap`."""
