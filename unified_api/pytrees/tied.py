"""A variable at several places of a tree is one weight, with one value and one gradient."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from unified_api.core import dtypes
from unified_api.core.errors import InvalidArgumentError
from unified_api.core.handle import Handle
from unified_api.ops.data_types import finfo
from unified_api.ops.steering import require
from unified_api.ops.tensor import Tensor, box
from unified_api.ops.variable import Variable

# Two ways to one value may round differently, by this many units in the last place of its largest element.
_ROUNDING = 8


def require_equal(first: Handle, other: Handle, message: str) -> None:
    """Raises unless the two, which have one spec, are equal but for rounding."""
    if other is first or not first.spec.size or dtypes.kind(first.dtype) == dtypes.OPAQUE:
        return
    a, b = box(first), box(other)
    if first.spec.is_inexact:
        tolerance = _ROUNDING * float(finfo(first.dtype).eps)
        differs = abs(a - b).max() > tolerance * abs(a).max()
    else:
        differs = (a != b).any()
    require(~differs, InvalidArgumentError, message)


def whole_gradients(primals: Sequence[Any], parts: list[Handle | None]) -> list[Handle | None]:
    """With the sum of a variable's parts at each of its places, as a tape gives it."""
    variables = [id(primal) for primal in primals if isinstance(primal, Variable)]
    if len(set(variables)) == len(variables):
        return parts
    totals: dict[int, Tensor] = {}
    for primal, part in zip(primals, parts, strict=True):
        if isinstance(primal, Variable) and part is not None:
            totals[id(primal)] = totals[id(primal)] + box(part) if id(primal) in totals else box(part)
    return [totals[id(x)].handle if id(x) in totals else part for x, part in zip(primals, parts, strict=True)]
