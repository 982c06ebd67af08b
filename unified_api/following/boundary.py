"""Where following starts and ends: `from_numpy`, and what the transforms use of it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from types import TracebackType
from typing import Any, ParamSpec

from unified_api.core import dtypes
from unified_api.core.context import AbstractContext, current_context
from unified_api.core.errors import bad_type
from unified_api.core.handle import next_id
from unified_api.core.op import IDENTITY
from unified_api.core.threads import ThreadWatch
from unified_api.following.calls import follow
from unified_api.following.hooks import current
from unified_api.ops.convert import apply, weak_box
from unified_api.ops.ndarray.arithmetic import numpy_value
from unified_api.ops.ndarray.functions import is_plain_tensor
from unified_api.ops.ndarray.shadows import Scope, is_following
from unified_api.ops.tensor import LooseTensor, ScalarStandIn, Tensor, box
from unified_api.pytrees.trees import tree_flatten, tree_leaves, tree_map

P = ParamSpec("P")


def call_followed(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any],
    outside: AbstractContext | None = None,
) -> Any:
    """`function(*args, **kwargs)`, followed. `outside` is the context that the result is for, if it is another."""
    with Scope() as scope:
        try:
            result = follow(function)(*args, **kwargs)
        except Exception as error:
            _drop_hooks(error.__traceback__)
            raise
        if scope.outermost.has_made_shadows:
            result = tree_map(current, result)
            scope.check(tree_leaves(result), outside or current_context())
        return result


def _drop_hooks(entry: TracebackType | None) -> None:
    """Takes the frames that only pass calls on out of a traceback, so that it reads as it would without following."""
    while entry is not None and (after := entry.tb_next) is not None:
        if after.tb_next is not None and after.tb_frame.f_globals.get("__package__") == __package__:
            entry.tb_next = after.tb_next
        else:
            entry = after


def call_as_given(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any] | None = None) -> Any:
    """For a function that a user has given to the library: it is followed if its caller is."""
    kwargs = kwargs or {}
    return call_followed(function, args, kwargs) if is_following() else function(*args, **kwargs)


def at_full_width(result: Any) -> Any:
    """A result as a tensor that keeps its dtype. What stands for a scalar would take the default one."""
    if not isinstance(result, ScalarStandIn):
        return result
    return weak_box(result.handle) if dtypes.is_inexact(result.dtype) else box(result.handle)


def as_numpy(x: Any) -> Any:
    """A tensor as an array or a scalar with NumPy's meaning, whose writes the tensor does not see; else `x`."""
    return numpy_value(x.handle) if is_plain_tensor(x) else x


def from_numpy(function: Callable[P, Any]) -> Callable[P, Any]:
    """A `function` of NumPy arrays as one of tensors, which a tape records and `ua.function` compiles.

    It sees its tensor arguments as ndarrays of its own. Its calls are followed, into other packages too, so
    `np.asarray`, buffers, `math` and SciPy need no edit. `ua.grad` and its kin do this by themselves for a function
    that they give NumPy arrays or Python numbers.

    >>> from scipy.optimize import rosen
    >>> w = ua.Variable([0.0, 1.0])
    >>> with ua.GradientTape() as tape:
    ...     loss = ua.from_numpy(rosen)(w)
    >>> tape.gradient(loss, w).tolist()
    [-2.0, 200.0]
    """
    if not callable(function):
        raise bad_type(
            f"expected a function of NumPy arrays; got a {type(function).__name__}. Use ua.asarray for data."
        )

    def of_tensors(*args: Any, **kwargs: Any) -> Any:
        leaves = tree_leaves((args, kwargs))
        if not any(map(is_plain_tensor, leaves)):
            return call_followed(function, args, kwargs)
        with ThreadWatch(current_context(), next_id()):
            named = {name: _with_numpy_values(x) for name, x in kwargs.items()}
            result = call_followed(function, [_with_numpy_values(x) for x in args], named)
        return _mapped(lambda y: box(y.handle), LooseTensor, result)

    return functools.update_wrapper(of_tensors, function, updated=())


def _with_numpy_values(tree: Any) -> Any:
    """They have handles of their own, since another thread is free to use the tensors."""
    return _mapped(lambda x: as_numpy(apply(IDENTITY, x)) if is_plain_tensor(x) else x, Tensor, tree)


def _mapped(function: Callable[[Any], Any], kind: type, tree: Any) -> Any:
    """`function` of the leaves of this kind. A tree that has none is not copied."""
    leaves, structure = tree_flatten(tree)
    if not any(isinstance(x, kind) for x in leaves):
        return tree
    return structure.unflatten([function(x) if isinstance(x, kind) else x for x in leaves])
