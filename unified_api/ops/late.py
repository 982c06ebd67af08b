"""What `Tensor`, and the files that it is made from, need of the files above them.

The array functions import `Tensor`, and its methods are those functions by other names. So a method reaches its
function through this module, as in `late.reductions.sum`. The package binds these names once all its files are loaded;
until then none can be used. The imports below are only for type checkers and editors.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from unified_api.ops import (
        convert,
        elementwise,
        joining,
        logic,
        manipulation,
        placement,
        powers,
        reductions,
        sorting,
    )
    from unified_api.ops.convert import ArrayLike
    from unified_api.ops.indexing import updates
    from unified_api.ops.indexing.indexing import getitem, take
    from unified_api.ops.indexing.updates import Indexer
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
    "Array", "ArrayLike", "Indexer", "LooseTensor", "NumPyScalar", "NumPyStandIn", "ScalarStandIn", "Tensor",
    "Variable", "WeakTensor", "WideScalar", "arithmetic", "array", "box", "buffers", "cell_of", "convert", "display",
    "dlpack", "elementwise", "functions", "getitem", "joining", "layouts", "logic", "manipulation", "placement",
    "powers", "products", "reductions", "sorting", "take", "ufuncs", "updates",
]  # fmt: skip
