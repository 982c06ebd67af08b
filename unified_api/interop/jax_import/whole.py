"""A whole jaxpr as a graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from unified_api.backends.jax_interop.bridge import as_one_function
from unified_api.backends.jax_interop.jaxprs import Closed, spec_of_variable
from unified_api.core.context import AbstractContext, current_context
from unified_api.core.graph import Graph
from unified_api.core.handle import Handle
from unified_api.core.source_lines import SourceLine
from unified_api.interop.jax_import.building import Builder, run_multiple
from unified_api.interop.jax_import.table import NotPlainError, import_jaxpr, note_opaque


class Imported(NamedTuple):
    """The graph's inputs are those of the jaxpr, and then `constants`."""

    graph: Graph
    constants: list[Handle]
    opaque: list[str]
    rules: list[Any]

    def replay(self, ctx: AbstractContext, inputs: Sequence[Handle]) -> list[Handle]:
        return self.graph.replay(ctx, [*inputs, *self.constants])


def import_whole(
    closed: Closed, name: str, *, is_wide: bool, opaque: bool = False, line: SourceLine | None = None
) -> Imported:
    building = Builder(current_context().root(), line, is_wide=is_wide)

    def body(inputs: Sequence[Handle]) -> Sequence[Handle]:
        if not opaque:
            try:
                return import_jaxpr(closed, inputs)
            except NotPlainError:
                pass
        note_opaque(name)
        pairs = zip(closed.constants, closed.jaxpr.constvars, strict=True)
        constants = [building.known(value, spec_of_variable(variable)) for value, variable in pairs]
        op_type = "JaxEffect" if closed.jaxpr.effects and not opaque else "JaxFunction"
        return run_multiple(op_type, *constants, *inputs, function=as_one_function(closed, name))

    (graph,), constants = building.graphs([body], [spec_of_variable(x) for x in closed.jaxpr.invars])
    return Imported(graph, constants, building.opaque, building.rules)
