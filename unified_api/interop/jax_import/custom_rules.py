"""Calls that bring their own derivative, as custom gradients. A rule is imported when it is first needed."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

import jax

from unified_api.backends.jax_interop.jaxprs import (
    abstract,
    binding,
    closed,
    make_closed,
    may_close_over_tracers,
    origin_of,
    pulling_back,
    pushing_forward,
    solving_transposed,
)
from unified_api.core.caches import Cache
from unified_api.core.context import Model, current_context
from unified_api.core.errors import FailedPreconditionError
from unified_api.core.graph import Graph
from unified_api.core.handle import Handle
from unified_api.core.spec import Spec
from unified_api.interop.jax_import.building import builder, run, run_multiple
from unified_api.interop.jax_import.equinox_parts import is_checkpointed_loop
from unified_api.interop.jax_import.library import from_library
from unified_api.interop.jax_import.table import Equation, import_jaxpr, primitive
from unified_api.interop.jax_import.whole import Imported, import_whole, opaque_parts, rules_in
from unified_api.tape.forward_mode import is_transposing
from unified_api.tape.nested import or_zeros, taped
from unified_api.tape.registry import GradientRegistry, Gradients
from unified_api.tape.selection import spread


@primitive("custom_jvp_call", "custom_vjp_call", passes_keys=True)
def custom_call(e: Equation, *inputs: Handle) -> Sequence[Handle]:
    function, kind = closed(e["call_jaxpr"]), _Jvp if e.name == "custom_jvp_call" else _Vjp
    if kind is _Jvp and not builder().tangents.isdisjoint(x.id for x in inputs):
        # A rule may call its own function on a tangent. That call is linear, and as in JAX its rule is dropped.
        return import_jaxpr(function, inputs)
    if kind is _Vjp and is_checkpointed_loop(function.jaxpr):
        kind = _CheckpointedLoop
    found = from_library(e, e["call_jaxpr"], inputs)
    return found or kind(e, origin_of(function.jaxpr)[1], inputs).attach(import_jaxpr(function, inputs), inputs)


@primitive("custom_linear_solve")
def linear_solve(e: Equation, *inputs: Handle) -> Sequence[Handle] | None:
    if e["jaxprs"].transpose_solve is None:
        return None
    counts = e["const_lengths"]
    own = inputs[counts.matvec + counts.vecmat :][: counts.solve]
    results = import_jaxpr(closed(e["jaxprs"].solve), [*own, *inputs[sum(counts) :]])
    return _LinearSolve(e, e.name, inputs).attach(results, inputs)


def needs_a_live_trace(jaxpr: Any, graph: Graph) -> bool:
    """Whether a rule that `jaxpr` calls directly closes over one of its values. JAX follows none deeper."""
    own = set(map(id, jaxpr.eqns))
    rules = [rule for rule in rules_in(graph) if id(rule.equation) in own]
    return may_close_over_tracers([rule.equation for rule in rules]) and any(
        rule.closes_over_the_trace() for rule in rules
    )


class _ClosureError(FailedPreconditionError):
    pass


class JaxRule(ABC):
    """The `backward` of a custom gradient. `in_jax` is the call that it was made from, for JAX to differentiate."""

    # Whether the rule is sure to be linear in the gradient, as a derivative is and a clipping rule is not.
    is_linear = True

    def __init__(self, e: Equation, name: str, inputs: Sequence[Handle]) -> None:
        self.in_jax, self._name = binding(e.jax), name
        self.equation, self._input_specs, self._output_specs = e.jax, [x.spec for x in inputs], e.specs
        self._line, self._is_wide = builder().line, builder().is_wide
        self._imported: Cache[Imported] = Cache(16)

    def __repr__(self) -> str:
        return f"the rule of {self._name}"

    def attach(self, results: Sequence[Handle], inputs: Sequence[Handle]) -> Sequence[Handle]:
        if not all(any(spec.is_inexact for spec in specs) for specs in (self._input_specs, self._output_specs)):
            return results
        attrs = {"result_count": len(results), "source_count": len(inputs), "given": (True,) * len(inputs)}
        # The second time, the inputs are what the rule closes over.
        return run_multiple("CustomGradient", *results, *inputs, *inputs, name=self._name, backward=self, **attrs)

    @abstractmethod
    def __call__(
        self, needed: Sequence[bool], gradients: Gradients, values: Sequence[Handle], registry: GradientRegistry | None
    ) -> Gradients:
        """`values` are the outputs and then the inputs."""

    def is_self_contained(self) -> bool:
        """Whether the rule can be had after the trace, as it cannot if it closes over a traced value."""
        return True

    def closes_over_the_trace(self) -> bool:
        """Whether the rule uses an array of the trace that it was imported from."""
        return False

    def opaque_parts(self, place: str) -> list[str]:
        """What JAX differentiates inside the rule, which is called at `place`."""
        return []

    def _require_no_closed_over(self, needed: Sequence[bool]) -> None:
        if any(needed[: self.equation.params["num_consts"]]):
            raise FailedPreconditionError(
                f"{self._name} closes over an array whose gradient is needed, and its custom rule gives none for "
                f"that. Make the array an argument of {self._name}."
            )

    def _import(
        self, key: Any, function: Callable[..., Any], specs: Sequence[Spec], tangent_count: int = 0
    ) -> Imported:
        found = self._imported.get(key)
        if found is None:
            try:
                with jax.core.eval_context():
                    jaxpr = make_closed(function, [abstract(spec) for spec in specs], is_wide=self._is_wide)
                for constant in jaxpr.constants:
                    if isinstance(constant, jax.core.Tracer):
                        jax.numpy.copy(constant)  # raises if its trace has ended
            except jax.errors.UnexpectedTracerError as error:
                raise _ClosureError(
                    f"The custom rule of {self._name} closes over an array that was traced, which from_jax cannot "
                    f"follow here. Make that array an argument of {self._name}."
                ) from error
            found = import_whole(
                jaxpr, repr(self), is_wide=self._is_wide, line=self._line, tangent_count=tangent_count, is_rule=True
            )
            self._imported.put(key, found)
        return found


class _Vjp(JaxRule):
    is_linear = False

    def _rule(self, needed: Sequence[bool], present: Sequence[bool]) -> Imported:
        specs = [*self._input_specs, *compress(self._output_specs, present)]
        return self._import((*needed, *present), pulling_back(self.equation, needed, present), specs)

    def _whole_rule(self) -> Imported | Exception:
        """The rule for all inputs and outputs, or why it cannot be had."""
        closed_over = self.equation.params["num_consts"]
        needed = [spec.is_inexact and at >= closed_over for at, spec in enumerate(self._input_specs)]
        try:
            return self._rule(needed, [y.is_inexact for y in self._output_specs])
        except Exception as error:
            return error

    def is_self_contained(self) -> bool:
        rule = self._whole_rule()
        return isinstance(rule, Imported) and all(x.is_concrete for x in rule.constants)

    def closes_over_the_trace(self) -> bool:
        return isinstance(self._whole_rule(), _ClosureError)

    def opaque_parts(self, place: str) -> list[str]:
        rule = self._whole_rule()
        return [] if isinstance(rule, Imported) and not rule.has_backward_pass else [f"{self}{place}"]

    def __call__(
        self, needed: Sequence[bool], gradients: Gradients, values: Sequence[Handle], registry: GradientRegistry | None
    ) -> Gradients:
        self._require_no_closed_over(needed)
        rule = self._rule(needed, [g is not None for g in gradients])
        return spread(rule.replay(current_context(), [*values[len(gradients) :], *filter(None, gradients)]), needed)


class _CheckpointedLoop(_Vjp):
    """Equinox's loop has a rule only since JAX's has no reverse mode. That rule cannot be transposed; the loop can."""

    is_linear = True

    def __call__(
        self, needed: Sequence[bool], gradients: Gradients, values: Sequence[Handle], registry: GradientRegistry | None
    ) -> Gradients:
        if not is_transposing():
            return super().__call__(needed, gradients, values, registry)
        evaluate = lambda *arrays: jax.core.eval_jaxpr(*closed(self.equation.params["call_jaxpr"]), *arrays)
        loop = self._import("loop", evaluate, self._input_specs)
        return taped(loop.replay, values[len(gradients) :], needed, registry)[1](current_context(), gradients)


class _Jvp(_Vjp):
    is_linear = True

    def opaque_parts(self, place: str) -> list[str]:
        rule = self._whole_rule()
        if not isinstance(rule, Imported):
            return []
        tangents = range(len(self._input_specs), len(rule.graph.input_specs) - len(rule.constants))
        return list(opaque_parts(rule.graph, tangents))

    def _rule(self, needed: Sequence[bool], present: Sequence[bool]) -> Imported:
        specs = [*self._input_specs, *compress(self._input_specs, needed)]
        return self._import((*needed, *present), pushing_forward(self.equation, needed, present), specs, sum(needed))

    def __call__(
        self, needed: Sequence[bool], gradients: Gradients, values: Sequence[Handle], registry: GradientRegistry | None
    ) -> Gradients:
        self._require_no_closed_over(needed)
        rule, inputs = self._rule(needed, [g is not None for g in gradients]), values[len(gradients) :]
        # The rule is linear in the tangents, so its gradient by them, anywhere, is the one that we want.
        zeros = [or_zeros(None, x.spec) for x in compress(inputs, needed)]
        push: Model = lambda ctx, tangents: rule.replay(ctx, [*inputs, *tangents])
        _, pullback = taped(push, zeros, [True] * len(zeros), registry)
        return spread(pullback(current_context(), list(filter(None, gradients))), needed)


class _LinearSolve(JaxRule):
    """For `A x = b`, the gradient of `b` solves the adjoint system, and `A` gets that of `-A x` with `x` held still."""

    def __call__(
        self, needed: Sequence[bool], gradients: Gradients, values: Sequence[Handle], registry: GradientRegistry | None
    ) -> Gradients:
        ctx, inputs, counts = current_context(), values[len(gradients) :], self.equation.params["const_lengths"]
        constants, solution = inputs[: sum(counts)], values[: len(inputs) - sum(counts)]
        given = [*constants, *[or_zeros(g, x.spec) for g, x in zip(gradients, solution, strict=False)]]
        adjoint = self._import("adjoint", solving_transposed(self.equation), [x.spec for x in given])
        of_b = adjoint.replay(ctx, given)[: len(solution)]
        of_matrix: Gradients = [None] * counts.matvec
        if any(needed[: counts.matvec]):
            own, matvec = constants[: counts.matvec], closed(self.equation.params["jaxprs"].matvec)
            evaluate = lambda *arrays: jax.core.eval_jaxpr(*matvec, *arrays)
            product = self._import("product", evaluate, [x.spec for x in (*own, *solution)])
            multiply: Model = lambda inner, own: product.replay(inner, [*own, *solution])
            of_matrix = taped(multiply, own, needed[: counts.matvec], registry)[1](ctx, [run("Neg", g) for g in of_b])
        return [*of_matrix, *[None] * (len(constants) - counts.matvec), *of_b]
