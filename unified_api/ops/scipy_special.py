"""One op for the special functions that SciPy computes: Bessel's, and others that XLA lacks or rounds badly."""

from __future__ import annotations

from unified_api.core import dtypes
from unified_api.core.op import op_of
from unified_api.ops.convert import ArrayLike, apply, as_tensor, promote
from unified_api.ops.elementwise import real
from unified_api.ops.tensor import Tensor


def scipy_special(name: str, *arguments: ArrayLike) -> Tensor:
    """`scipy.special.<name>(*arguments)`. They get one precision, but a real one, such as an order, stays real."""
    tensors = promote(*arguments, floating=True)
    if dtypes.is_complex(tensors[0].dtype):
        are_complex = [dtypes.is_complex(as_tensor(x).dtype) for x in arguments]
        tensors = [x if is_complex else real(x) for x, is_complex in zip(tensors, are_complex, strict=True)]
    return apply(op_of("SciPySpecial", function=name), *tensors)
