"""Python and NumPy values give values of their own kind until they meet a tensor; so do their stand-ins."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from unified_api.ops.tensor import LooseTensor, NumPyStandIn, ScalarStandIn, Tensor


def loosened(result: Any) -> Any:
    if type(result) is tuple:
        return tuple(map(loosened, result))
    if type(result) is not Tensor:
        return result
    return NumPyStandIn(result.handle) if result.ndim else ScalarStandIn(result.handle)


def staying_loose(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, giving a stand-in unless one of its operands is a real tensor."""

    def loose(*operands: Any, **kwargs: Any) -> Any:
        if any(isinstance(x, Tensor) and not isinstance(x, LooseTensor) for x in operands):
            return function(*operands, **kwargs)
        are_scalars = not any(isinstance(x, NumPyStandIn) or getattr(x, "ndim", 0) for x in operands)
        # Among themselves they keep their full width.
        firm = [Tensor(x.handle) if type(x) is ScalarStandIn and are_scalars else x for x in operands]
        return loosened(function(*firm, **kwargs))

    return loose
