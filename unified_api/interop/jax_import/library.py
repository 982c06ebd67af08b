"""Functions of JAX's own library that are one op of ours, and so get our rule."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from unified_api.backends.jax_interop.jaxprs import closed, origin_of
from unified_api.core import dtypes
from unified_api.core.handle import Handle
from unified_api.interop.jax_import.building import cast, reshaped, run, run_multiple
from unified_api.interop.jax_import.table import Equation

# By module and name. A function's static arguments leave no mark on a call, so each of these has none.
_SAME_OP = {
    ("nn/functions", "relu"): "Relu",
    ("lax/other", "logaddexp"): "LogAddExp",
    ("numpy/ufuncs", "hypot"): "Hypot",
    ("scipy/special", "logit"): "Logit",
    ("scipy/special", "xlogy"): "Xlogy",
    ("scipy/special", "log_ndtr"): "LogNdtr",
    ("numpy/linalg", "inv"): "MatrixInverse",
    ("numpy/linalg", "det"): "MatrixDeterminant",
}


def from_library(e: Equation, jaxpr: Any, inputs: Sequence[Handle]) -> Sequence[Handle] | None:
    """The outputs of a call of `jaxpr`, if that is a function which we have."""
    jaxpr = closed(jaxpr).jaxpr
    origin = origin_of(jaxpr)
    if not inputs or not all(x.spec.is_inexact for x in inputs):
        return None
    if origin in _SAME_OP and (not dtypes.is_complex(e.spec.dtype) or origin[0] == "numpy/linalg"):
        outputs: Sequence[Handle] | None = [run(_SAME_OP[origin], *[cast(x, e.spec.dtype) for x in inputs])]
    else:
        outputs = _OTHERS[origin](e, jaxpr, *inputs) if origin in _OTHERS else None
    return outputs if outputs and [y.spec for y in outputs] == e.specs else None


def _norm(e: Equation, jaxpr: Any, x: Handle, *others: Handle) -> Sequence[Handle] | None:
    """Only its primitives tell which norm this is."""
    shaping = ("conj", "real", "broadcast_in_dim", "reshape", "convert_element_type")
    equations = [equation for equation in jaxpr.eqns if equation.primitive.name not in shaping]
    if others or [equation.primitive.name for equation in equations] != ["mul", "reduce_sum", "sqrt"]:
        return None
    if equations[1].invars[0].aval.shape != x.spec.shape:
        return None
    return [reshaped(run("EuclideanNorm", x, axis=tuple(map(int, equations[1].params["axes"]))), e.spec.shape)]


def _solve(e: Equation, jaxpr: Any, a: Handle, b: Handle) -> Sequence[Handle]:
    a, b = cast(a, e.spec.dtype), cast(b, e.spec.dtype)
    columns = reshaped(b, (*b.spec.shape, 1)) if b.spec.ndim == 1 else b
    return [reshaped(run("MatrixSolve", a, columns), e.spec.shape)]


def _slogdet(e: Equation, jaxpr: Any, x: Handle) -> Sequence[Handle]:
    return run_multiple("LogMatrixDeterminant", x)


_OTHERS: dict[tuple[str | None, str], Callable[..., Sequence[Handle] | None]] = {
    ("numpy/linalg", "norm"): _norm,
    ("numpy/linalg", "vector_norm"): _norm,
    ("numpy/linalg", "solve"): _solve,
    ("numpy/linalg", "slogdet"): _slogdet,
}
