"""The compiled functions of `scipy.spatial.distance`."""

from __future__ import annotations

from typing import Any

import numpy as np

from unified_api.core.errors import bad_value
from unified_api.ops import reductions
from unified_api.ops.convert import as_floating, promote
from unified_api.ops.indexing.indexing import take
from unified_api.ops.linalg.norms import vector_norm
from unified_api.ops.powers import sqrt, square
from unified_api.ops.tensor import Tensor
from unified_api.scientific.catalogue import Namespace
from unified_api.scientific.moving import moved
from unified_api.scientific.operands import are_concrete, value_of

distance = Namespace("scipy.spatial.distance", __name__)
_ORDERS = {"euclidean": 2, "cityblock": 1, "chebyshev": np.inf}


def _between(u: Tensor, v: Tensor, metric: Any, p: float = 2, w: Any = 1, V: Any = None, VI: Any = None) -> Any:
    w = np.asarray(w) if isinstance(w, list) else w
    if metric == "mahalanobis" and VI is not None:
        return sqrt(reductions.sum((u - v) @ VI * (u - v), -1))
    if metric == "seuclidean" and V is not None:
        metric, w = "euclidean", 1 / as_floating(V)
    if metric == "sqeuclidean":
        return reductions.sum(w * square(u - v), -1)
    if metric == "correlation":
        metric, (u, v) = "cosine", [x - reductions.mean(x, -1, keepdims=True) for x in (u, v)]
    if metric == "cosine":
        return 1 - reductions.sum(u * v, -1) / (vector_norm(u, axis=-1) * vector_norm(v, axis=-1))
    if metric == "minkowski" or metric in _ORDERS:
        order = _ORDERS.get(metric, p)
        return vector_norm((u - v) * w ** (1 / order), axis=-1, ord=order)
    return NotImplemented


def _points(x: Tensor) -> Tensor:
    if x.ndim != 2:
        raise bad_value(f"needs a matrix, with a point in each row; got shape {x.shape}.")
    return x


@distance
def cdist(XA: Any, XB: Any, metric: Any = "euclidean", **options: Any) -> Any:
    a, b = map(_points, promote(XA, XB, floating=True))
    if a.shape[1] != b.shape[1]:
        raise bad_value(f"the points must have equally many coordinates; got shapes {a.shape} and {b.shape}.")
    return _between(a[:, None], b, metric, **options)


@distance
def pdist(X: Any, metric: Any = "euclidean", **options: Any) -> Any:
    x = _points(as_floating(X))
    first, second = np.triu_indices(len(x), 1)
    return _between(take(x, first, 0), take(x, second, 0), metric, **options)


@distance
def squareform(X: Any, force: str = "no", checks: bool = True) -> Any:
    from scipy.spatial.distance import squareform as original

    if are_concrete(X):
        original(value_of(X), force, checks)  # for its errors
    return moved(original, (0,), (X, force), {"checks": False})
