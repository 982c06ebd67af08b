"""NumPy's ufuncs on tensors: those that have an op here always run it, and the others where a tensor is live."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from unified_api.core.errors import bad_type
from unified_api.ops import elementwise, logic, powers, transcendental
from unified_api.ops.factories import is_array_like
from unified_api.ops.linalg import products
from unified_api.ops.ndarray.arithmetic import short_cut, takes_numpys_rules, ufunc_result
from unified_api.ops.protocols.numpy_functions import holds_live, is_table, numpy_support
from unified_api.ops.protocols.stand_ins import staying_loose
from unified_api.ops.tensor import LooseTensor, NumPyStandIn, Tensor

# NumPy has the standard's names too, as aliases of its own.
OWN_UFUNCS: dict[Any, Callable[..., Any]] = {
    getattr(np, name): getattr(family, name)
    for family in (elementwise, logic, powers, products, transcendental)
    for name in family.__all__
    if isinstance(getattr(np, name, None), np.ufunc)
}
OWN_UFUNCS[np.divmod] = elementwise.divmod
# A pandas table takes these for its operators.
_OPERATORS = frozenset({np.add, np.subtract, np.multiply, np.divide, np.floor_divide, np.remainder, np.power})


def array_ufunc(x: Tensor, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
    for each in inputs:
        if hasattr(type(each), "iloc") and _is_for_pandas(x, ufunc, inputs):
            return numpy_support.table_ufunc(ufunc, method, inputs, kwargs)
    function = OWN_UFUNCS.get(ufunc) if method == "__call__" and not kwargs else None
    if function is not None:
        if (result := short_cut(ufunc, inputs)) is not None:
            return result
        if isinstance(x, LooseTensor) and takes_numpys_rules(inputs):
            return ufunc_result(ufunc, inputs)
        if not all(map(is_array_like, inputs)):
            return NotImplemented
        return (staying_loose(function) if isinstance(x, LooseTensor) else function)(*inputs)
    written = (*kwargs.get("out", ()), inputs[0] if method == "at" else None)
    if holds_live((inputs, *kwargs.values())) or any(isinstance(target, NumPyStandIn) for target in written):
        return numpy_support.ufunc(ufunc, method, inputs, kwargs)
    if any(isinstance(target, Tensor) for target in written):
        raise bad_type(f"numpy.{ufunc.__name__} cannot write into a tensor; use `x[i] = v` or `x.at[i].add(v)`.")
    return getattr(ufunc, method)(*map(_on_host, inputs), **{name: _on_host(value) for name, value in kwargs.items()})


def _is_for_pandas(x: Tensor, ufunc: np.ufunc, inputs: tuple[Any, ...]) -> bool:
    """Whether the result is a table: beside an ndarray always, and beside a tensor if the table comes first."""
    if isinstance(x, LooseTensor) or any(hasattr(type(each), "iloc") and isinstance(each, Tensor) for each in inputs):
        return True
    return is_table(inputs[0]) and (ufunc in _OPERATORS or holds_live(inputs))


def _on_host(value: Any) -> Any:
    return np.asarray(value) if isinstance(value, Tensor) else value
