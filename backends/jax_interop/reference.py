"""The part of the JAX bridge that gives the gradient checker its second opinion."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from unified_api.backends.jax_interop.jaxprs import Closed, binding, closed, is_literal, line_of
from unified_api.core import dtypes
from unified_api.core.handle import NDArray
from unified_api.core.source_lines import SourceLine


def jax_derivatives(
    function: Callable[[Sequence[Any], Sequence[Any]], Sequence[Any]],
    sources: Sequence[Any],
    constants: Sequence[Any],
    weights: Sequence[Sequence[NDArray]],
    *,
    is_wide: bool,
    compiles: bool = True,
) -> tuple[list[NDArray], list[list[NDArray]]]:
    """The values of `function(sources, constants)`, and its gradients of each order, in our complex convention.

    `weights[0]` weighs the values, and each later item the gradients of the order before.
    """

    def program(sources: Any, constants: Any, weights: Any) -> Any:
        def derivative(order: int) -> Callable[[Any], Any]:
            if order == 0:
                return lambda xs: function(xs, constants)

            def total(xs: Any) -> Any:
                pairs = zip(weights[order - 1], derivative(order - 1)(xs), strict=True)
                return sum(jnp.sum(jnp.real(jnp.conj(w) * y)) for w, y in pairs)

            return lambda xs: [jnp.conj(g) for g in jax.grad(total)(xs)]

        return [derivative(order)(sources) for order in range(len(weights) + 1)]

    with jax.enable_x64(is_wide or jax.enable_x64.value):
        values, *gradients = (jax.jit(program) if compiles else program)(list(sources), list(constants), weights)
    return [np.asarray(y) for y in values], [[np.asarray(g) for g in order] for order in gradients]


class JaxOpinion(NamedTuple):
    """A user's JAX function `function(sources, constants)`, with the weights of `jax_derivatives`."""

    function: Callable[[Sequence[Any], Sequence[Any]], Sequence[Any]]
    sources: Sequence[Any]
    constants: Sequence[Any]
    weights: Sequence[Sequence[NDArray]]
    is_wide: bool

    def derivatives(self) -> tuple[list[NDArray], list[list[NDArray]]]:
        arguments = self.function, self.sources, self.constants, self.weights
        try:
            return jax_derivatives(*arguments, is_wide=self.is_wide)
        except (jax.errors.JAXTypeError, jax.errors.JAXIndexError):
            return jax_derivatives(*arguments, is_wide=self.is_wide, compiles=False)

    def stops_gradients(self) -> bool:
        """Whether it uses `lax.stop_gradient`, so that its gradient is not meant to be its derivative."""
        try:
            with jax.enable_x64(self.is_wide or jax.enable_x64.value):
                return "stop_gradient" in str(jax.make_jaxpr(self.function)(self.sources, self.constants))
        except jax.errors.JAXTypeError:
            return False

    def line_of_nan(self) -> SourceLine | None:
        """The line that JAX's first gradient has its NaN or infinity from, in the forward or the backward pass."""

        def gradients(sources: Any, constants: Any) -> Any:
            return jax.vjp(lambda xs: list(self.function(xs, constants)), sources)[1](list(self.weights[0]))

        steps: list[tuple[SourceLine | None, list[int]]] = []

        def flags(arrays: Sequence[Any]) -> Any:
            found: list[Any] = []
            ends = _flagged(traced, [(x, None) for x in arrays], None, steps, found)
            steps.append((None, [at for _, at in ends if at is not None]))
            return found

        with jax.enable_x64(self.is_wide or jax.enable_x64.value):
            traced = closed(jax.make_jaxpr(gradients)(list(self.sources), list(self.constants)))
            badness = list(map(int, jax.jit(flags)([*self.sources, *self.constants])))
        line, inputs = steps[-1]
        # Back along the worst values, NaN before infinity, to a step that was given none.
        while any(badness[at] for at in inputs):
            own, inputs = steps[max(inputs, key=badness.__getitem__)]
            line = own or line
        return line


def _flagged(function: Closed, inputs: Sequence[Any], outer: Any, steps: list[Any], flags: list[Any]) -> list[Any]:
    """Evaluates a jaxpr on pairs of an array and the step that made it. Notes each step's line and the steps of its
    inputs, and flags it: 2 if it gives NaN, 1 if infinity."""
    jaxpr = function.jaxpr
    values = dict(
        zip([*jaxpr.constvars, *jaxpr.invars], [*[(c, None) for c in function.constants], *inputs], strict=True)
    )
    read = lambda atom: (atom.val, None) if is_literal(atom) else values[atom]
    for equation in jaxpr.eqns:
        given, line = list(map(read, equation.invars)), line_of(equation, outer)
        if equation.primitive.name == "jit":
            results = _flagged(closed(equation.params["jaxpr"]), given, line, steps, flags)
        else:
            arrays = binding(equation)(*[x for x, _ in given])
            floating = [y for y in arrays if dtypes.is_inexact(getattr(y, "dtype", None))]
            flags.append(jnp.max(jnp.array([0, *[jnp.isnan(y).any() * 2 + jnp.isinf(y).any() for y in floating]])))
            results = [(y, len(steps)) for y in arrays]
            steps.append((line, [at for _, at in given if at is not None]))
        values.update(zip(equation.outvars, results, strict=True))
    return list(map(read, jaxpr.outvars))
