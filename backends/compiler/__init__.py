"""From ops and graphs to XLA executables."""
