"""`ua.check_gradients`. The work is loaded on first use."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from unified_api.core.errors import bad_type, bad_value
from unified_api.tape import GradientRegistry

if TYPE_CHECKING:
    from unified_api.checker.report import GradientReport

__all__ = ["check_gradients"]


def check_gradients(
    fn: Callable[..., Any],
    *args: Any,
    order: int = 1,
    registry: GradientRegistry | None = None,
    reference: Callable[..., Any] | None = None,
) -> GradientReport:
    """Compares the tape's gradients of `fn(*args)`, on both backends, with `jax.grad` and with float64 differences.

    `fn` is a function of tensors, or a plain JAX function. The sources are the floating leaves of `args` and the
    trainable variables that `fn` reads. Gradients are checked up to `order`, with the rules of `registry`.
    JAX differentiates `reference`, a JAX function of the same arguments; or else `fn` itself if that is JAX code;
    or else its forward kernels, without custom gradients.
    The report has `ok`, `culprit` and `raise_if_failed()`. Variables and random state stay as they were.

    >>> @jax.custom_jvp
    ... def cube(x):
    ...     return x**3
    >>> cube.defjvps(lambda tangent, y, x: tangent * 2 * x**2)
    >>> ua.check_gradients(cube, 0.5).culprit
    'cube'
    """
    from unified_api.checker.checker import Check

    if not callable(fn) or not (reference is None or callable(reference)):
        raise bad_type(f"expected a function; got {reference if callable(fn) else fn!r}.")
    if type(order) is not int or order < 1:
        raise bad_value(f"order must be a positive integer; got {order!r}.")
    return Check(fn, args, order, registry, reference).report()
