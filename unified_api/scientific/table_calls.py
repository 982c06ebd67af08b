"""Calls of pandas that make a table of recorded values, or only move its elements.

Pandas itself runs, on tables that number the elements, so every label and every alignment is its own.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from unified_api.ops.logic import where
from unified_api.ops.ndarray.arithmetic import operand
from unified_api.ops.protocols.numpy_functions import is_table
from unified_api.scientific.moving import Numbering
from unified_api.scientific.operands import firm, tensors_in
from unified_api.scientific.tables import TableStandIn, labelled, product

# Those whose first argument holds the elements.
_MAKERS = frozenset({"DataFrame", "Series", "concat"})
# With these, pandas would compute with the numbers, or mix others in.
_NOT_MOVING = frozenset({"dtype", "fill_value", "inplace"})


def _numbered(numbering: Numbering, data: Any) -> Any:
    if isinstance(data, dict):
        return {name: _numbered(numbering, column) for name, column in data.items()}
    if isinstance(data, list | tuple) and any(hasattr(type(x), "iloc") for x in data):
        return [_numbered(numbering, x) for x in data]
    if isinstance(data, TableStandIn):
        return data.positions + numbering.number(firm(data)).min(initial=np.iinfo(np.intp).max)
    if is_table(data):
        numbers = data.isna().astype(np.intp)
        numbers.iloc[:] = numbering.number(firm(data))
        return numbers
    return numbering.number(firm(operand(data)))[()]


def moved_by(function: Any, data: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`function(data, *args, **kwargs)`, which only moves the elements of `data`, and leaves NaN in the gaps."""
    if _NOT_MOVING & kwargs.keys() or tensors_in((args, *kwargs.values())):
        return NotImplemented
    numbering = Numbering()
    table = function(_numbered(numbering, data), *args, **kwargs)
    numbers = np.asarray(table, float)
    is_gap = np.isnan(numbers)
    values = numbering.gather(np.where(is_gap, 0, numbers))
    return labelled(where(is_gap, np.nan, values) if is_gap.any() else values, table)


def table_call(callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A function of pandas that followed code has given a recorded value. NotImplemented if it cannot be recorded."""
    name = getattr(callee, "__name__", None)
    if name == "dot" and len(args) == 2:
        return product(*args)
    if name not in _MAKERS or len(args) > 2 or not (args or "data" in kwargs):
        return NotImplemented
    options = dict(kwargs)
    return moved_by(callee, args[0] if args else options.pop("data"), args[1:], options)
