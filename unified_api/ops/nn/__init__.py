"""The functions of `ua.nn`."""
