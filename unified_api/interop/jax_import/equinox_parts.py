"""What Diffrax, Optimistix and Lineax take from Equinox: a guard against reverse mode, and a loop."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from unified_api.backends.jax_interop.jaxprs import binding
from unified_api.core.errors import InvalidArgumentError
from unified_api.core.handle import Handle
from unified_api.interop.jax_import.building import run_multiple
from unified_api.interop.jax_import.table import Equation, primitive
from unified_api.ops import reductions
from unified_api.ops.logic import where
from unified_api.ops.steering import require
from unified_api.ops.tensor import box
from unified_api.tape.forward_mode import is_transposing
from unified_api.tape.registry import Gradients


@primitive("nondifferentiable_backward")
def forward_only(e: Equation, x: Handle) -> Sequence[Handle] | None:
    # The other kind already looks at values, and stands before a rule that would give wrong tangents too.
    if not e["symbolic"] or not x.spec.is_inexact:
        return None
    attrs = {"result_count": 1, "source_count": 1, "given": (True,)}
    return run_multiple("CustomGradient", x, x, name=e.name, backward=_ForwardOnly(e["msg"], binding(e.jax)), **attrs)


@dataclass(frozen=True)
class _ForwardOnly:
    """Lets tangents pass, and a gradient only if it is zero. JAX knows such zeros beforehand, and passes none."""

    message: str
    in_jax: Callable[..., Any]
    is_linear = True

    def __call__(self, needed: Sequence[bool], gradients: Gradients, *_: Any) -> Gradients:
        (given,) = gradients
        if given is None or is_transposing():
            return gradients
        is_zero = reductions.all(box(given) == 0)
        require(is_zero, InvalidArgumentError, self.message)
        return [where(is_zero, box(given), math.nan).handle]


def is_checkpointed_loop(jaxpr: Any) -> bool:
    """Whether this function of a `custom_vjp` is Equinox's `while_loop`, which runs under a name of its own."""
    loops = [equation for equation in jaxpr.eqns if equation.primitive.name == "while"]
    return any("checkpointed-no-vjp" in str(loop.source_info.name_stack) for loop in loops)
