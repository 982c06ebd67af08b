"""`custom_jvp` and `custom_vjp` as custom gradients. A rule is imported when a backward pass first needs it."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress

import jax

from unified_api.backends.jax_interop.jaxprs import (
    abstract,
    binding,
    closed,
    make_closed,
    origin_of,
    pulling_back,
    pushing_forward,
)
from unified_api.core.caches import Cache
from unified_api.core.context import Model, current_context
from unified_api.core.handle import Handle
from unified_api.core.spec import Spec
from unified_api.interop.jax_import.building import builder, run_multiple
from unified_api.interop.jax_import.library import from_library
from unified_api.interop.jax_import.table import Equation, import_jaxpr, primitive
from unified_api.interop.jax_import.whole import Imported, import_whole
from unified_api.tape.nested import or_zeros, taped
from unified_api.tape.registry import GradientRegistry, Gradients
from unified_api.tape.selection import spread


@primitive("custom_jvp_call", "custom_vjp_call", passes_keys=True)
def custom_call(e: Equation, *inputs: Handle) -> Sequence[Handle]:
    found = from_library(e, e["call_jaxpr"], inputs)
    if found is not None:
        return found
    function, building = closed(e["call_jaxpr"]), builder()
    count = len(building.opaque)
    results = import_jaxpr(function, inputs)
    del building.opaque[count:]  # the rule stands in for whatever is inside
    if not (any(x.spec.is_inexact for x in inputs) and any(spec.is_inexact for spec in e.specs)):
        return results
    name = origin_of(function.jaxpr)[1]
    rule = JaxRule(e, name, [x.spec for x in inputs])
    building.rules.append(rule)
    attrs = {"result_count": len(results), "source_count": len(inputs), "given": (True,) * len(inputs)}
    # The second time, the inputs are what the rule closes over.
    return run_multiple("CustomGradient", *results, *inputs, *inputs, name=name, backward=rule, **attrs)


class JaxRule:
    """The `backward` of a custom gradient. `in_jax` is the call that it was made from, for JAX to differentiate."""

    def __init__(self, e: Equation, name: str, input_specs: Sequence[Spec]) -> None:
        self.in_jax, self._name, self.output_specs = binding(e.jax), name, e.specs
        self._equation, self._input_specs = e.jax, input_specs
        self._line, self._is_wide = builder().line, builder().is_wide
        self.is_forward = e.name == "custom_jvp_call"
        self._imported: Cache[Imported] = Cache(16)

    def __repr__(self) -> str:
        return f"the {'custom_jvp' if self.is_forward else 'custom_vjp'} of {self._name}"

    def imported(self, needed: Sequence[bool], present: Sequence[bool]) -> Imported:
        """The rule, as a function of the inputs and then the tangents or the gradients."""
        key = (*needed, *present)
        found = self._imported.get(key)
        if found is None:
            function = (pushing_forward if self.is_forward else pulling_back)(self._equation, needed, present)
            given = compress(self._input_specs, needed) if self.is_forward else compress(self.output_specs, present)
            values = [abstract(spec) for spec in (*self._input_specs, *given)]
            with jax.core.eval_context():
                jaxpr = make_closed(function, values, is_wide=self._is_wide)
            found = self._imported.put(key, import_whole(jaxpr, repr(self), is_wide=self._is_wide, line=self._line))
        return found

    def is_self_contained(self) -> bool:
        """Whether the rule can be had after the trace, as it cannot if it closes over a traced value."""
        closed_over = self._equation.params["num_consts"]
        needed = [spec.is_inexact and at >= closed_over for at, spec in enumerate(self._input_specs)]
        try:
            found = self.imported(needed, [spec.is_inexact for spec in self.output_specs])
        except Exception:
            return False
        return all(x.is_concrete for x in found.constants)

    def __call__(
        self, needed: Sequence[bool], gradients: Gradients, values: Sequence[Handle], registry: GradientRegistry | None
    ) -> Gradients:
        ctx, inputs = current_context(), values[len(gradients) :]
        given = [g for g in gradients if g is not None]
        rule = self.imported(needed, [g is not None for g in gradients])
        if not self.is_forward:
            return spread(rule.replay(ctx, [*inputs, *given]), needed)
        # The rule is linear in the tangents, so its gradient by them, anywhere, is the one that we want.
        zeros = [or_zeros(None, x.spec) for x in compress(inputs, needed)]
        push: Model = lambda inner, tangents: rule.replay(inner, [*inputs, *tangents])
        return spread(taped(push, zeros, [True] * len(zeros), registry)[1](ctx, given), needed)
