"""The kernel that marks a gradient through eigenvalues or singular values."""

from __future__ import annotations

from unified_api.backends.kernels.table import Array, kernel


@kernel("SpectralGradient", forwards=lambda count: (0,))
def spectral_gradient(gradient: Array, *others: Array) -> Array:
    """Passes the gradient on. Its rule says where that has no sound derivative."""
    return gradient
