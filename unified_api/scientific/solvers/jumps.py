"""Jumps at a place that moves with a parameter, which differentiating under the integral sign would miss."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from unified_api.core import dtypes
from unified_api.core.context import AbstractContext, ContextWrapper, current_context, use_context
from unified_api.core.errors import FailedPreconditionError
from unified_api.core.handle import Handle, NDArray, literal
from unified_api.core.op import Op, op_of
from unified_api.ops.convert import cast
from unified_api.ops.manipulation import reshape
from unified_api.ops.tensor import Tensor, box
from unified_api.scientific.solvers.bodies import Body
from unified_api.tape.selection import chosen

# Their results are constant but for steps.
_SWITCHES = frozenset(
    """ArgMax ArgMin ArgSort Ceil Floor FloorDiv Greater GreaterEqual Less LessEqual Round SearchSorted Sign SignBit
    Trunc""".split()  # noqa: SIM905
)
_KINKS = frozenset("Abs Atan2 Cond Max Maximum Min Minimum Relu Sort While".split())  # noqa: SIM905
# These turn where their first input passes the second, or zero.
_TURNS = frozenset({"Abs", "Maximum", "Minimum", "Relu"})
_HALVINGS, _MOST_EXAMINED = 40, 64


def _is_switch(op: Op) -> bool:
    is_rounding = op.type == "Cast" and dtypes.is_integer(op.attrs["dtype"])
    return op.type in _SWITCHES or op.type == "FloorMod" or is_rounding


def is_smooth(body: Body) -> bool:
    """Whether it is known to have no jump and no kink."""
    return body.ops is not None and not any(_is_switch(op) or op.type in _KINKS for op in body.ops)


class _Noting(ContextWrapper):
    """Keeps the results of the switches that depend on the given values."""

    def __init__(self, parent: AbstractContext, moving: Sequence[Handle]) -> None:
        super().__init__(parent)
        self._moving = {x.id for x in moving}
        self.switches: list[Handle] = []

    def is_recording(self, handle: Handle) -> bool:
        return handle.id in self._moving

    def run(self, op: Op, inputs: Sequence[Handle]) -> Sequence[Handle]:
        outputs = self.parent.run(op, inputs)
        if op.type != "StopGradient" and any(x.id in self._moving for x in inputs):
            if _is_switch(op):
                self.switches += self.parent.run(op_of("FloorDiv"), inputs) if op.type == "FloorMod" else outputs
            elif op.type in _TURNS and not dtypes.is_complex(inputs[0].dtype):
                self.switches += self.parent.run(op_of("Greater"), [*inputs, literal(0, inputs[0].dtype)][:2])
            if op.type not in _SWITCHES:
                self._moving.update([y.id for y in outputs if y.spec.is_inexact])
        return outputs


class Jumps:
    """Looks for them between the points that a solver has visited."""

    def __init__(self, name: str, body: Body, switches: Body, moving: Sequence[bool], count: int) -> None:
        self._name, self._body, self._switches, self._count = name, body, switches, count
        self._moving = moving
        self.size = body.specs[count - 1].size

    @staticmethod
    def of(
        name: str, body: Body, moving: Sequence[bool], count: int, registry: Any, kinks: bool = False
    ) -> Jumps | None:
        """None if the body can have no jump, nor a kink if those count. The solver varies its first `count` inputs."""
        if body.ops is not None and not any(_is_switch(op) or (kinks and op.type in _TURNS) for op in body.ops):
            return None

        def model(*inputs: Tensor) -> list[Tensor]:
            with use_context(_Noting(current_context(), [x.handle for x in chosen(inputs, moving)])) as noting:
                body(*inputs)
            assert isinstance(noting, _Noting)
            return [reshape(cast(box(x), dtypes.float64), (-1,)) for x in noting.switches]

        return Jumps(name, body, body.derived(("switches", *moving), model, body.specs, [], registry), moving, count)

    def refuse(self, points: Sequence[Sequence[NDArray]], parameters: Sequence[NDArray]) -> list[float]:
        """Gives the places of the switches that do no harm. `points` are in order; the body's parameters come first."""
        own = parameters[: len(self._body.specs) - self._count]
        value, switches = self._body.on_arrays(*own), self._switches.on_arrays(*own)

        def branch(point: Sequence[NDArray]) -> bytes:
            return b"".join([x.tobytes() for x in switches(*point)])

        def change(start: Sequence[NDArray], end: Sequence[NDArray]) -> NDArray:
            return np.abs(value(*end)[0] - value(*start)[0])  # type: ignore[no-any-return]

        reach = [np.abs(values).max(0) for values in zip(*points, strict=True)]
        pairs = itertools.pairwise(zip(points, map(branch, points), strict=True))
        changes = ((start, end, taken) for (start, taken), (end, other) in pairs if taken != other)
        places = []
        for start, end, taken in itertools.islice(changes, _MOST_EXAMINED):
            for halvings in range(_HALVINGS):
                if halvings == _HALVINGS // 4:
                    earlier = change(start, end)
                middle = [np.asarray((a + b) / 2) for a, b in zip(start, end, strict=True)]
                start, end = (middle, end) if branch(middle) == taken else (start, middle)
            # Across a kink the change shrinks with the interval, and across a jump it stays.
            size = np.max([np.abs(value(*point)[0]) for point in points[:: max(len(points) // 8, 1)]], axis=0)
            is_jump = np.any(change(start, end) > 0.5 * earlier + 1e-9 * size)
            if is_jump and self._moves([*start, *own], [*end, *own], [*reach, *map(np.abs, own)]):
                raise FailedPreconditionError(
                    f"The function given to {self._name} jumps at {float(start[0]):.6g}, a place that moves with what "
                    "is differentiated, and the derivative would miss that. Solve each side by a call of its own, "
                    "with the place as a limit, or as a terminal event of solve_ivp."
                )
            places.append(float(start[0]))
        return places

    def _moves(self, left: Sequence[NDArray], right: Sequence[NDArray], sizes: Sequence[NDArray]) -> bool:
        """Whether a small change of what is differentiated takes the switch away from between these inputs."""
        rng, switches = np.random.default_rng(0), self._switches.on_arrays()
        shifts = [1e-5 * rng.uniform(0.5, 1, size.shape) * np.where(size > 0, size, 1) for size in sizes]

        def branch(inputs: Sequence[NDArray]) -> list[bytes]:
            parts = zip(inputs, shifts, self._moving, strict=True)
            return [
                y.tobytes() for y in switches(*[np.asarray(x + d, x.dtype) if moves else x for x, d, moves in parts])
            ]

        return branch(left) == branch(right)
