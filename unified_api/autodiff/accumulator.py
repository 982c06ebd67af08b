"""`ForwardAccumulator`: forward mode for a `with` block."""

from __future__ import annotations

from typing import Any, Self

from unified_api.autodiff.recorder import Recorder
from unified_api.autodiff.taped_call import directions_of, push_forward
from unified_api.compiling.assumptions import assume_rules
from unified_api.core.cell import StateCell
from unified_api.core.context import current_context, use_context
from unified_api.core.errors import bad_type, bad_value
from unified_api.core.handle import Handle
from unified_api.ops.tensor import Tensor, boxes
from unified_api.ops.variable import Variable, cell_of
from unified_api.pytrees.trees import listed, pick
from unified_api.tape import GradientRegistry, Tape, default_registry
from unified_api.tape.forward_mode import linear_only
from unified_api.tape.nested import or_zeros


class ForwardAccumulator(Recorder):
    """Forward mode for a `with` block: `jvp(y)` is the derivative of `y` as `primals` move along `tangents`.

    Like a persistent tape, it holds what the block's rules need for as long as it lives.

    >>> x = ua.asarray([1.0, 2.0])
    >>> with ua.ForwardAccumulator(x, [1.0, 0.0]) as accumulator:
    ...     y = x * x
    >>> accumulator.jvp(y).tolist()
    [2.0, 0.0]
    """

    _registry: GradientRegistry

    def __init__(self, primals: Any, tangents: Any) -> None:
        primals = listed(primals)
        leaves, skeleton = pick(primals, lambda leaf: True)
        if not all(isinstance(leaf, Tensor) for leaf in leaves):
            raise bad_type("primals must be tensors or variables; convert them first with ua.asarray.")
        self._sources = [_on_tape(leaf) for leaf in leaves]
        self._directions = directions_of(
            primals, skeleton, listed(tangents), self._sources, "the tangents", "the primals"
        )
        self._tape = Tape(persistent=True, watch_accessed_variables=False)
        self._registry = linear_only(default_registry())
        assume_rules(default_registry())
        for source in self._sources:
            self._tape.watch(source)

    def _open(self) -> Self:
        super()._open()
        return self

    def jvp(self, primals: Any, unconnected_gradients: str = "none") -> Any:
        """The tangent of each tensor in `primals`. `unconnected_gradients`, "none" or "zero", is for one at rest.

        >>> x = ua.asarray(3.0)
        >>> with ua.ForwardAccumulator(x, 1.0) as accumulator:
        ...     y = x * x
        >>> accumulator.jvp([y, ua.ones(())])
        [Tensor(6., dtype=float32), None]
        """
        if unconnected_gradients not in ("none", "zero"):
            raise bad_value(f'unconnected_gradients must be "none" or "zero"; got {unconnected_gradients!r}.')
        leaves, skeleton = pick(listed(primals), lambda leaf: isinstance(leaf, Tensor))
        tape, targets, sources = self._question([_on_tape(leaf) for leaf in leaves], self._sources)
        # As upstream, a tangent counts as computed with its op: the tapes that were open then see it.
        ctx = current_context()
        with use_context(self._context.parent if self._context and tape is self._tape else ctx):
            found = push_forward(tape, self._registry, targets, sources, self._directions)
            if unconnected_gradients == "zero":
                found = [or_zeros(tangent, y.spec) for tangent, y in zip(found, targets, strict=True)]
        return skeleton.fill(boxes(found), keep_rest=False)


def _on_tape(tensor: Tensor) -> Handle | StateCell:
    return cell_of(tensor) if isinstance(tensor, Variable) else tensor.handle
