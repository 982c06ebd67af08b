"""Nested containers of tensors and variables."""
