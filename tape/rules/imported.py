"""Rules of the ops that imported JAX code needs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from unified_api.core import dtypes
from unified_api.core.op import op_of
from unified_api.ops.convert import apply
from unified_api.ops.creation import ones, zeros
from unified_api.ops.logic import where
from unified_api.ops.manipulation import reshape
from unified_api.ops.tensor import Tensor
from unified_api.tape.registry import ForwardOperation, Masking, not_differentiable, rule
from unified_api.tape.rules.custom import jax_function
from unified_api.tape.rules.shared import Backward, unchanged

not_differentiable("Iota", "XlaIntegerDiv", "Bitcast")
rule("JaxEffect")(jax_function)


class _Windows:
    """The windows that a gather or a scatter names, to read and write other arrays at."""

    def __init__(self, indices: Tensor, attrs: Mapping[str, Any]) -> None:
        self.indices = indices
        # As in JAX, a window out of range has no gradient unless it was asked to be clipped.
        mode = "clip" if attrs["mode"] == "clip" else "fill"
        self.attrs = {"layout": attrs["layout"], "sizes": attrs["sizes"], "mode": mode}

    def read(self, x: Tensor) -> Tensor:
        return apply(op_of("XlaGather", **self.attrs, fill=0), x, self.indices)

    def write(self, combine: str, x: Tensor, updates: Tensor) -> Tensor:
        return apply(op_of("XlaScatter", **self.attrs, combine=combine), x, self.indices, updates)


@rule("XlaGather", Masking.SELECTS)
def gather(op: ForwardOperation) -> Backward:
    windows, shape = _Windows(op.inputs[1], op.attrs), op.inputs[0].shape
    return lambda g: windows.write("add", zeros(shape, dtype=g.dtype), g), None


@rule("XlaScatter", Masking.SELECTS)
def scatter(op: ForwardOperation) -> Backward:
    windows, combine = _Windows(op.inputs[1], op.attrs), op.attrs["combine"]
    if combine == "add":
        return unchanged, None, windows.read
    if combine != "set":
        return _extremum(windows, op.inputs[0], op.inputs[2], op.outputs[0])
    shape, count = op.inputs[2].shape, op.inputs[2].size

    def for_updates(g: Tensor) -> Tensor:
        # Of several writes to one element, only the one that stays counts.
        numbers = reshape(apply(op_of("Iota", shape=(count,), axis=0, dtype=dtypes.int32)), shape) + 1
        stays = windows.read(windows.write("set", zeros(g.shape, dtype=dtypes.int32), numbers)) == numbers
        return where(stays, windows.read(g), 0)

    return lambda g: windows.write("set", g, zeros(shape, dtype=g.dtype)), None, for_updates


def _extremum(windows: _Windows, x: Tensor, updates: Tensor, y: Tensor) -> Backward:
    """All that tie for an element share its gradient."""

    def share(g: Tensor) -> Tensor:
        of_updates = where(windows.read(y) == updates, ones((), dtype=g.dtype), 0)
        return g / windows.write("add", where(x == y, ones((), dtype=g.dtype), 0), of_updates)

    return (
        lambda g: where(x == y, share(g), 0),
        None,
        lambda g: where(windows.read(y) == updates, windows.read(share(g)), 0),
    )
