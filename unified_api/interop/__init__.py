"""Meeting other code: the JAX bridge, Optax's optimisers, and devices."""
