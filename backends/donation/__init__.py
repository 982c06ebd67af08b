"""Training steps that write the new weights and state over the old ones."""
