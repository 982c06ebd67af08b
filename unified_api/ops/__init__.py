"""`Tensor` and the array functions, a file per family. They run in the current context.

The functions need `Tensor`, and its methods are those functions by other names. So `tensor.py`, and the files that
it imports, reach the functions through this package, as in `ops.reductions.sum`, which is looked up at the call.
"""

from unified_api.ops import convert, elementwise, joining, logic, manipulation, placement, powers, reductions, sorting
from unified_api.ops.indexing import updates
from unified_api.ops.indexing.indexing import getitem, take
from unified_api.ops.linalg import products
from unified_api.ops.ndarray import arithmetic, array, buffers, functions, layouts
from unified_api.ops.ndarray.array import Array
from unified_api.ops.protocols import display, dlpack, ufuncs
from unified_api.ops.tensor import (
    LooseTensor,
    NumPyScalar,
    NumPyStandIn,
    ScalarStandIn,
    Tensor,
    WeakTensor,
    WideScalar,
    box,
)
from unified_api.ops.variable import Variable, cell_of

__all__ = [
    "Array", "LooseTensor", "NumPyScalar", "NumPyStandIn", "ScalarStandIn", "Tensor", "Variable", "WeakTensor",
    "WideScalar", "arithmetic", "array", "box", "buffers", "cell_of", "convert", "display", "dlpack", "elementwise",
    "functions", "getitem", "joining", "layouts", "logic", "manipulation", "placement", "powers", "products",
    "reductions", "sorting", "take", "ufuncs", "updates",
]  # fmt: skip
