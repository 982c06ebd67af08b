"""Functions of JAX's own library that are one op of ours, and so get our rule."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from typing import Any

from unified_api.backends.jax_interop.jaxprs import closed, inner_jaxprs, make_closed, origin_of
from unified_api.core import dtypes
from unified_api.core.caches import cached
from unified_api.core.handle import Handle
from unified_api.interop.jax_import.building import builder, cast, reshaped, run, run_multiple
from unified_api.interop.jax_import.table import Equation

# By the file and the name that JAX defines it under: its public module, and our op.
_SAME_OP = {
    ("nn/functions", "relu"): ("jax.nn", "Relu"),
    ("lax/other", "logaddexp"): ("jax.numpy", "LogAddExp"),
    ("numpy/ufuncs", "hypot"): ("jax.numpy", "Hypot"),
    ("scipy/special", "logit"): ("jax.scipy.special", "Logit"),
    ("scipy/special", "xlogy"): ("jax.scipy.special", "Xlogy"),
    ("scipy/special", "log_ndtr"): ("jax.scipy.special", "LogNdtr"),
    ("lax/erf", "_log_ndtr"): ("jax.scipy.special", "LogNdtr"),
    ("numpy/linalg", "inv"): ("jax.numpy.linalg", "MatrixInverse"),
    ("numpy/linalg", "det"): ("jax.numpy.linalg", "MatrixDeterminant"),
    ("numpy/linalg", "slogdet"): ("jax.numpy.linalg", "LogMatrixDeterminant"),
    ("numpy/linalg", "solve"): ("jax.numpy.linalg", "MatrixSolve"),
}
_NORMS = (("numpy/linalg", "norm"), ("numpy/linalg", "vector_norm"))


def from_library(e: Equation, jaxpr: Any, inputs: Sequence[Handle]) -> Sequence[Handle] | None:
    """The outputs of a call of `jaxpr`, if that is a function which we have."""
    jaxpr = closed(jaxpr).jaxpr
    file, name = origin_of(jaxpr)
    if file is None or not inputs or not all(x.spec.is_inexact for x in inputs):
        return None
    if (file, name) in _NORMS:
        return _euclidean_norm(e, jaxpr, *inputs)
    if (file, name) not in _SAME_OP or (dtypes.is_complex(e.spec.dtype) and file != "numpy/linalg"):
        return None
    module, op_type = _SAME_OP[file, name]
    # A call keeps its name under `vmap` and `grad`, though it then computes something else.
    if str(jaxpr) not in _plain_forms(module, name, tuple([x.aval for x in jaxpr.invars]), builder().is_wide):
        return None
    inputs = [cast(x, e.spec.dtype) for x in inputs]
    if name == "solve" and inputs[1].spec.ndim == 1:
        inputs[1] = reshaped(inputs[1], (*inputs[1].spec.shape, 1))
    return [reshaped(y, spec.shape) for y, spec in zip(run_multiple(op_type, *inputs), e.specs, strict=True)]


@cached(256)
def _plain_forms(module: str, name: str, avals: tuple[Any, ...], is_wide: bool) -> frozenset[str]:
    """The text of each jaxpr of this name that a plain call on such inputs makes."""
    function = getattr(importlib.import_module(module), name.lstrip("_"))
    try:
        whole = make_closed(lambda *arrays: function(*arrays), avals, is_wide=is_wide).jaxpr
    except (TypeError, ValueError):
        return frozenset()
    return frozenset(str(jaxpr) for jaxpr in inner_jaxprs(whole) if origin_of(jaxpr)[1] == name)


def _euclidean_norm(e: Equation, jaxpr: Any, x: Handle, *others: Handle) -> Sequence[Handle] | None:
    """Only its primitives tell which norm a call is of."""
    shaping = ("conj", "real", "broadcast_in_dim", "reshape", "convert_element_type")
    equations = [equation for equation in jaxpr.eqns if equation.primitive.name not in shaping]
    if others or len(e.specs) > 1 or [each.primitive.name for each in equations] != ["mul", "reduce_sum", "sqrt"]:
        return None
    if equations[1].invars[0].aval.shape != x.spec.shape:
        return None
    return [reshaped(run("EuclideanNorm", x, axis=tuple(map(int, equations[1].params["axes"]))), e.spec.shape)]
