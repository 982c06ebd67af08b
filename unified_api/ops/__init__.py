"""`Tensor` and the array functions, a file per family. They run in the current context.

No file here imports one above it; pyproject.toml lists their order. `late.py` says how methods reach the functions.
"""

# ruff: noqa: F401

from unified_api.ops import (
    convert,
    elementwise,
    joining,
    late,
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

vars(late).update({name: globals()[name] for name in late.__all__})
