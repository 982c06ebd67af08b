"""Derivatives as people ask for them: `GradientTape`, transforms, Jacobians and custom gradients."""
