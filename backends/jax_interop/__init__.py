"""The only place where JAX differentiates for us, and where it is shown our gradients."""
