"""Device scopes, and devices that are written in Python."""
