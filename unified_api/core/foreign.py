"""Handles that an immediate context cannot hold, and that decide for themselves where an op on them runs."""

from __future__ import annotations

from collections.abc import Sequence

from unified_api.core.context import AbstractContext
from unified_api.core.errors import InvalidArgumentError
from unified_api.core.graph import Graph
from unified_api.core.handle import AbstractTensorHandle, Handle
from unified_api.core.op import Op


class ForeignHandle(AbstractTensorHandle):
    """Such as a value on another device, or a traced one. So the common path needs no check for those."""

    __slots__ = ()

    def run_op(self, ctx: AbstractContext, op: Op, inputs: Sequence[Handle]) -> Sequence[Handle]:
        raise NotImplementedError

    def run_graph(self, ctx: AbstractContext, graph: Graph, inputs: Sequence[Handle]) -> Sequence[Handle]:
        return graph.replay(ctx, inputs)


def as_foreign(handle: Handle) -> ForeignHandle:
    if not isinstance(handle, ForeignHandle):
        raise InvalidArgumentError(
            f"An op got a {type(handle).__name__}, which belongs to another kind of context; "
            "bring its value over with ctx.constant(handle.numpy())."
        )
    return handle
