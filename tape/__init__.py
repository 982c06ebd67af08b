"""Differentiates. It knows contexts only by their abstract interface, and nothing of JAX."""

from unified_api.tape import rules as _rules  # noqa: F401  (fills the default registry)
from unified_api.tape.context import TapeContext, TapeOperation
from unified_api.tape.registry import ForwardOperation, GradientRegistry, default_registry
from unified_api.tape.tape import Tape

__all__ = ["ForwardOperation", "GradientRegistry", "Tape", "TapeContext", "TapeOperation", "default_registry"]
