"""What the host has run in one step, from which the policy learns what recurs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from unified_api.backends.compiler.signatures import known_signature
from unified_api.core.op import Op
from unified_api.core.spec import Spec


@dataclass(slots=True)
class Log:
    # An op that ran at once is here as the op, the specs of its inputs and outputs, and the number of outputs if that
    # is not 1. One that waited is here as its signature. The list is flat, since every op adds to it.
    items: list[Any]
    # The key of each backward pass.
    passes: list[tuple[Any, ...]]
    # The signatures of each queue or graph that the host ran.
    batches: dict[tuple[Any, ...], None]
    takes_gradient: bool = False
    changes_weights: bool = False

    @property
    def is_training(self) -> bool:
        return self.takes_gradient or self.changes_weights

    def signatures(self) -> Iterator[Any]:
        items, at = self.items, 0
        while at < len(items):
            first, start = items[at], at + 1
            at += 1
            if type(first) is not Op:
                yield first
                continue
            while at < len(items) and type(items[at]) is Spec:
                at += 1
            specs, count = items[start:at], 1
            if at < len(items) and type(items[at]) is int:
                count, at = items[at], at + 1
            yield known_signature(first, specs[:-count], specs[-count:])


def working(signatures: Sequence[Any]) -> tuple[Any, ...]:
    """Without those that compute nothing, or carry a closure that a log must not keep."""
    return tuple([x for x in signatures if x.size and not x.op.is_transient])
