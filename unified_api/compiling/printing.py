"""Printing values when they are computed."""

from __future__ import annotations

import builtins
from typing import Any

from unified_api.backends.kernels.custom import interleaved
from unified_api.core.context import current_context
from unified_api.core.op import op_of
from unified_api.ops.tensor import Tensor
from unified_api.pytrees.trees import pick


class _Gap:
    MARK = "\0tensor\0"

    def __repr__(self) -> str:
        return self.MARK


def print(*values: Any, sep: str = " ", end: str = "\n") -> None:
    """Like Python's `print`, but inside a compiled function or a loop it prints `values` at every run.

    `sep` goes between them, and `end` after them.

    >>> ua.function(lambda x: ua.print("x is", x))(ua.asarray([1, 2]))
    x is [1 2]
    """
    ctx, parts, handles = current_context(), [], []
    for value in values:
        tensors, skeleton = pick(value, lambda leaf: isinstance(leaf, Tensor) and leaf.handle.summary() is None)
        handles += [tensor.handle for tensor in tensors]
        parts.append(str(skeleton.fill([_Gap() for _ in tensors]) if tensors else value))
    texts = tuple((sep.join(parts) + end).split(_Gap.MARK))
    if not ctx.is_tracing and all(handle.is_concrete for handle in handles):
        builtins.print(interleaved(texts, [handle.numpy() for handle in handles]), end="")
    else:
        ctx.run(op_of("Print", texts=texts), handles)
