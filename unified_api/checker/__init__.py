"""`check_gradients`: holds the tape against JAX and against differences. Its work loads on first use."""
