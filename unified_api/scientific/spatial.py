"""`scipy.spatial`: distances, and rotations."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from jax.scipy.spatial import transform

from unified_api.core import dtypes
from unified_api.core.errors import bad_value
from unified_api.interop.jax_functions import from_jax
from unified_api.ops import reductions
from unified_api.ops.convert import as_floating, promote
from unified_api.ops.indexing.indexing import take
from unified_api.ops.linalg.norms import vector_norm
from unified_api.ops.manipulation import concat, reshape
from unified_api.ops.powers import square
from unified_api.ops.tensor import Tensor
from unified_api.scientific.catalogue import Namespace

distance = Namespace("scipy.spatial.distance", __name__)
_ORDERS = {"euclidean": 2, "cityblock": 1, "chebyshev": np.inf}


def _between(u: Tensor, v: Tensor, metric: Any, p: float) -> Any:
    if metric == "sqeuclidean":
        return reductions.sum(square(u - v), -1)
    if metric == "cosine":
        return 1 - reductions.sum(u * v, -1) / (vector_norm(u, axis=-1) * vector_norm(v, axis=-1))
    if metric == "minkowski" or metric in _ORDERS:
        return vector_norm(u - v, axis=-1, ord=_ORDERS.get(metric, p))
    return NotImplemented


def _points(x: Tensor) -> Tensor:
    if x.ndim != 2:
        raise bad_value(f"needs a matrix, with a point in each row; got shape {x.shape}.")
    return x


@distance
def cdist(XA: Any, XB: Any, metric: Any = "euclidean", *, p: float = 2) -> Any:
    a, b = map(_points, promote(XA, XB, floating=True))
    if a.shape[1] != b.shape[1]:
        raise bad_value(f"the points must have equally many coordinates; got shapes {a.shape} and {b.shape}.")
    return _between(a[:, None], b, metric, p)


@distance
def pdist(X: Any, metric: Any = "euclidean", *, p: float = 2) -> Any:
    x = _points(as_floating(X))
    first, second = np.triu_indices(len(x), 1)
    return _between(take(x, first, 0), take(x, second, 0), metric, p)


class Rotation:
    """SciPy's `Rotation`, with tensors in it. It has the methods of `jax.scipy.spatial.transform.Rotation`."""

    def __init__(self, quat: Any) -> None:
        quat = _floats(quat)
        if quat.ndim not in (1, 2) or quat.shape[-1] != 4:
            raise bad_value(f"needs quaternions of shape (4,) or (N, 4); got shape {quat.shape}.")
        self._quat = quat / vector_norm(quat, axis=-1, keepdims=True)

    def __repr__(self) -> str:
        return f"Rotation.from_quat({self._quat})"

    def __len__(self) -> int:
        if self.single:
            raise TypeError("a single rotation has no length.")
        return len(self._quat)

    def __getitem__(self, key: Any) -> Rotation:
        if self.single:
            raise TypeError("a single rotation cannot be indexed.")
        return Rotation(self._quat[key])

    @property
    def single(self) -> bool:
        return bool(self._quat.ndim == 1)

    @classmethod
    def identity(cls, num: int | None = None) -> Rotation:
        return cls(np.broadcast_to([0.0, 0.0, 0.0, 1.0], (4,) if num is None else (num, 4)))

    @classmethod
    def from_quat(cls, quat: Any, *, scalar_first: bool = False) -> Rotation:
        return cls(_floats(quat)[..., [1, 2, 3, 0]] if scalar_first else quat)

    @classmethod
    def concatenate(cls, rotations: Any) -> Rotation:
        return cls(concat([reshape(x._quat, (-1, 4)) for x in rotations]))


def _floats(value: Any) -> Tensor:
    with dtypes.default_dtype(dtypes.float64):
        return as_floating(value)


def _method(name: str) -> Callable[..., Any]:
    original = getattr(transform.Rotation, name)

    def in_jax(*args: Any, **kwargs: Any) -> Any:
        return original(*args, **kwargs)

    in_jax.__name__ = name
    imported = from_jax(in_jax)

    def operand(value: Any) -> Any:
        if isinstance(value, Rotation):
            return transform.Rotation(value._quat)
        return value if value is None or isinstance(value, bool | str) else _floats(value)

    @functools.wraps(original)
    def method(*args: Any, **kwargs: Any) -> Any:
        result = imported(*map(operand, args), **{key: operand(value) for key, value in kwargs.items()})
        return Rotation(result.quat) if isinstance(result, transform.Rotation) else result

    return method


for _name in ("from_euler", "from_matrix", "from_mrp", "from_rotvec"):
    setattr(Rotation, _name, staticmethod(_method(_name)))
for _name in (
    "__mul__",
    "apply",
    "as_euler",
    "as_matrix",
    "as_mrp",
    "as_quat",
    "as_rotvec",
    "inv",
    "magnitude",
    "mean",
):
    setattr(Rotation, _name, _method(_name))


def rotation_class(original: Any) -> type[Rotation]:
    return Rotation
