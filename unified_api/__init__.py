"""A gradient tape for JAX: imperative code at XLA's speed."""

import importlib as _importlib
import sys as _sys
import typing as _typing

from unified_api import distributed, errors, fft, linalg, nn, random, special, testing
from unified_api.autodiff.accumulator import ForwardAccumulator
from unified_api.autodiff.custom_gradients import custom_gradient, grad_pass_through
from unified_api.autodiff.gradient_tape import GradientTape
from unified_api.autodiff.pauses import stop_gradient, stop_recording
from unified_api.autodiff.recomputing import recompute_grad
from unified_api.autodiff.sparsity.transforms import sparse_hessian, sparse_jacobian
from unified_api.autodiff.transforms import grad, hessian, jacfwd, jacobian, jacrev, jvp, value_and_grad, vjp
from unified_api.autodiff.unconnected import UnconnectedGradients
from unified_api.backends.compiler.statistics import stats
from unified_api.backends.immediate import ImmediateContext
from unified_api.backends.installation import install as _install_backend
from unified_api.backends.tracing import TracingContext, infer_shapes
from unified_api.checker.check_gradients import *
from unified_api.checkpoints import CheckpointReader, restore_checkpoint, save_checkpoint
from unified_api.compiling.call_signature import TensorSpec
from unified_api.compiling.compiled import run_functions_eagerly
from unified_api.compiling.control_flow import cond, scan, while_loop
from unified_api.compiling.decorator import function
from unified_api.compiling.printing import print
from unified_api.compiling.vectorizing import vmap
from unified_api.core.caches import clear_caches
from unified_api.core.context import AbstractContext, current_context, use_context
from unified_api.core.dtypes import (
    bfloat16,
    complex64,
    complex128,
    default_dtype,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    uint8,
    uint16,
    uint32,
    uint64,
)
from unified_api.core.dtypes import bool_ as bool
from unified_api.core.function import AbstractFunction
from unified_api.core.handle import AbstractTensorHandle
from unified_api.core.operation import AbstractOperation
from unified_api.explain.profile import profile
from unified_api.following.boundary import from_numpy
from unified_api.interop.bridge import register_op, to_jax
from unified_api.interop.devices import *
from unified_api.interop.jax_functions import from_jax
from unified_api.interop.jax_import.on_host import jax_on_host as _jax_on_host
from unified_api.interop.optimizer import Optimizer
from unified_api.ops.autocasting import autocast
from unified_api.ops.counting import *
from unified_api.ops.creation import *
from unified_api.ops.data_types import *
from unified_api.ops.elementwise import *
from unified_api.ops.indexing.indexing import *
from unified_api.ops.linalg.linalg import expm, solve_triangular
from unified_api.ops.linalg.products import *
from unified_api.ops.logic import *
from unified_api.ops.manipulation import *
from unified_api.ops.powers import *
from unified_api.ops.reductions import *
from unified_api.ops.sorting import *
from unified_api.ops.tensor import Tensor
from unified_api.ops.transcendental import *
from unified_api.ops.variable import Variable
from unified_api.pytrees.trees import assign, unwrap, variables
from unified_api.scientific import implicit_root
from unified_api.scientific import install as _install_numpy_support

__all__ = [
    "AbstractContext", "AbstractFunction", "AbstractOperation", "AbstractTensorHandle", "CheckpointReader",
    "CustomDevice", "ForwardAccumulator", "GradientTape", "ImmediateContext", "LoggingDevice", "Optimizer",
    "ParallelDevice", "Tensor", "TensorSpec", "TracingContext", "UnconnectedGradients", "Variable",
    "__array_api_version__", "__array_namespace_info__", "abs", "absolute", "acos", "acosh", "add", "all", "allclose",
    "any", "arange", "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctan2", "arctanh", "argmax", "argmin",
    "argsort", "asarray", "asin", "asinh", "assign", "astype", "atan", "atan2", "atanh", "autocast",
    "bfloat16", "bincount",
    "bitwise_and", "bitwise_invert", "bitwise_left_shift", "bitwise_not", "bitwise_or", "bitwise_right_shift",
    "bitwise_xor", "bool", "broadcast_arrays", "broadcast_shapes", "broadcast_to", "can_cast", "ceil",
    "check_gradients", "clear_caches", "clip", "complex128", "complex64", "concat", "concatenate", "cond", "conj",
    "conjugate", "copysign", "cos", "cosh", "count_nonzero", "cumprod", "cumsum", "cumulative_prod", "cumulative_sum",
    "current_context", "custom_gradient", "default_dtype", "device", "diag", "diff", "distributed", "divide",
    "divide_no_nan", "dot", "e", "einsum", "empty", "empty_like", "equal", "errors", "exp", "expand_dims", "expm",
    "expm1", "eye", "fft", "finfo", "flip", "float16", "float32", "float64", "floor", "floor_divide", "from_dlpack",
    "from_jax", "from_numpy", "full", "full_like", "function", "grad", "grad_pass_through", "greater", "greater_equal",
    "hessian", "hypot", "iinfo", "imag", "implicit_root", "inf", "infer_shapes", "int16", "int32", "int64", "int8",
    "invert", "isdtype", "isfinite", "isin", "isinf", "isnan", "jacfwd", "jacobian", "jacrev", "jvp", "left_shift",
    "less", "less_equal", "linalg", "linspace", "list_devices", "log", "log10", "log1p", "log2", "logaddexp",
    "logical_and", "logical_not", "logical_or", "logical_xor", "matmul", "matmul_precision", "matrix_transpose", "max",
    "maximum", "mean", "meshgrid", "min", "minimum", "mod", "moveaxis", "multiply", "nan", "nan_to_num", "negative",
    "newaxis", "nextafter", "nn", "nonzero", "not_equal", "ones", "ones_like", "outer", "pad", "permute_dims", "pi",
    "positive", "pow", "power", "print", "prod", "profile", "random", "real", "reciprocal", "recompute_grad",
    "register_custom_device", "register_op", "remainder", "repeat", "reshape", "restore_checkpoint", "result_type",
    "right_shift", "roll", "round", "rsqrt", "run_functions_eagerly", "save_checkpoint", "scan", "searchsorted",
    "segment_max", "segment_sum", "sign", "signbit", "sin", "sinh", "solve_triangular", "sort", "sparse_hessian",
    "sparse_jacobian", "special", "split",
    "sqrt", "square", "squeeze", "stack", "stats", "std", "stop_gradient", "stop_recording", "subtract", "sum",
    "swapaxes", "take", "take_along_axis", "tan", "tanh", "tensordot", "testing", "tile", "to_device", "to_jax",
    "top_k", "transpose", "tril", "triu", "true_divide", "trunc", "uint16", "uint32", "uint64", "uint8", "unique_all",
    "unique_counts", "unique_inverse", "unique_values", "unstack", "unwrap", "use_context", "value_and_grad", "var",
    "variables", "vecdot", "vjp", "vmap", "where", "while_loop", "zeros", "zeros_like",
]  # fmt: skip
__version__ = "0.1.0"

# Imported on first use; and not in `__all__`, where they would take the place of the user's own.
_LAZY_MODULES = ("numpy", "scipy")
if _typing.TYPE_CHECKING:
    from unified_api import numpy as numpy
    from unified_api import scipy as scipy
else:

    def __getattr__(name):
        if name not in _LAZY_MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return _importlib.import_module(f"{__name__}.{name}")

    def __dir__():
        return sorted({*globals(), *_LAZY_MODULES})


_install_backend(_jax_on_host)
_install_numpy_support()
# Released pickles of `TensorSpec` name its module so.
_sys.modules[f"{__name__}.call_signature"] = _sys.modules[TensorSpec.__module__]
