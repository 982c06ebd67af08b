"""Nothing is left here: `Tensor` has its own methods."""
