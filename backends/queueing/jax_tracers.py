"""Values inside the user's own JAX transform."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax

from unified_api.backends.compiler.signatures import signature_of
from unified_api.backends.queueing.handles import holding
from unified_api.core.context import AbstractContext
from unified_api.core.errors import TracedValueError
from unified_api.core.foreign import ForeignHandle
from unified_api.core.handle import Handle, NDArray
from unified_api.core.op import Op
from unified_api.core.spec import Spec


class JaxTracerHandle(ForeignHandle):
    """A JAX tracer, inside the user's own JAX transform. Ops on it run at once and are never queued."""

    __slots__ = ("value",)
    is_concrete = False

    def __init__(self, spec: Spec, value: Any) -> None:
        super().__init__(spec)
        self.value = value

    def native(self) -> Any:
        return self.value

    def numpy(self) -> NDArray:
        raise TracedValueError(
            f"This {self.spec} holds a JAX tracer, so it has no value yet. "
            "Take it out with .jax(), or branch on it with ua.cond."
        )

    def run_op(self, ctx: AbstractContext, op: Op, inputs: Sequence[Handle]) -> Sequence[Handle]:
        signature = signature_of(op, [handle.spec for handle in inputs])
        signature.check_values(inputs, lambda handle: handle.is_concrete)
        outputs = signature.compiled().call_on_tracers([handle.native() for handle in inputs])
        return [wrap(spec, value) for spec, value in zip(signature.output_specs, outputs, strict=True)]


def wrap(spec: Spec, value: Any) -> Handle:
    return JaxTracerHandle(spec, value) if isinstance(value, jax.core.Tracer) else holding(spec, value)
