"""`ua.check_gradients`, and display in Jupyter. The work is loaded on first use."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from unified_api.core.errors import bad_type, bad_value
from unified_api.core.function import GraphFunction
from unified_api.ops.tensor import Tensor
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

    The sources are the floating leaves of `args` and the trainable variables that `fn` reads. JAX differentiates
    `reference`, a JAX function of the same arguments, or else the forward kernels of `fn`, without custom gradients.
    The report has `ok`, `culprit` and `raise_if_failed()`. Variables and random state stay as they were.
    """
    from unified_api.checker.checker import Check

    if not callable(fn) or not (reference is None or callable(reference)):
        raise bad_type(f"expected a function; got {reference if callable(fn) else fn!r}.")
    if type(order) is not int or order < 1:
        raise bad_value(f"order must be a positive integer; got {order!r}.")
    return Check(fn, args, order, registry, reference).report()


def _tensor_html(tensor: Tensor) -> str:
    from unified_api.explain.pictures import tensor_html

    return tensor_html(tensor)


def _function_svg(function: GraphFunction) -> str:
    from unified_api.explain.pictures import function_svg

    return function_svg(function)


Tensor._repr_html_ = _tensor_html  # type: ignore[attr-defined]
GraphFunction._repr_svg_ = _function_svg  # type: ignore[attr-defined]
