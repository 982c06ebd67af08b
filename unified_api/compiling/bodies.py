"""Tracing a Python function of pytrees as the body of a loop, a branch or a map."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jax.tree_util import keystr, tree_flatten_with_path

from unified_api.core import dtypes
from unified_api.core.context import AbstractContext, current_context
from unified_api.core.errors import bad_type
from unified_api.core.function import GraphFunction
from unified_api.core.handle import Handle
from unified_api.core.spec import Spec
from unified_api.ops.convert import to_handle
from unified_api.ops.tensor import LooseTensor, NumPyStandIn, ScalarStandIn, Tensor
from unified_api.pytrees.trees import is_numeric, pick


def box_type(leaf: Any) -> type[Tensor]:
    """The kind of tensor that promotes as `leaf` does."""
    if isinstance(leaf, Tensor):
        return type(leaf) if isinstance(leaf, LooseTensor) else Tensor
    if dtypes.scalar_kind(leaf) is not None or getattr(leaf, "weak_type", False):
        return ScalarStandIn
    return NumPyStandIn if isinstance(leaf, np.ndarray) else Tensor


class Values:
    """A pytree, with its numbers and arrays as handles."""

    def __init__(self, tree: Any) -> None:
        self.leaves, self.skeleton = pick(tree, is_numeric)
        self.handles = [to_handle(leaf) for leaf in self.leaves]
        self.box_types = [box_type(leaf) for leaf in self.leaves]

    @property
    def specs(self) -> list[Spec]:
        return [handle.spec for handle in self.handles]

    def filled(self, handles: Sequence[Handle]) -> Any:
        """The tree with these handles, boxed to promote as its own leaves did."""
        return self.skeleton.fill([kind(handle) for kind, handle in zip(self.box_types, handles, strict=True)])

    def __str__(self) -> str:
        return str(self.skeleton.fill(self.specs))


def trace_body(
    function: Callable[[Sequence[Handle]], Any], specs: Sequence[Spec], name: str
) -> tuple[GraphFunction, Values]:
    """Traces `function` of the parameters' handles. The handles of the result tell only shapes and dtypes."""
    results = []

    def model(ctx: AbstractContext, parameters: Sequence[Handle]) -> list[Handle]:
        results.append(Values(function(parameters)))
        return results[0].handles

    return current_context().trace(model, specs, name), results[0]


def require_alike(first: Values, second: Values, problem: str, names: tuple[str, str]) -> None:
    """Raises unless the two have one structure, and the same shapes and dtypes."""
    if first.skeleton.key() != second.skeleton.key():
        raise bad_type(f"{problem}, but the structure of {names[0]} is {first} and that of {names[1]} is {second}.")
    paths = [
        path for path, leaf in tree_flatten_with_path(first.skeleton.fill(first.specs))[0] if isinstance(leaf, Spec)
    ]
    for path, a, b in zip(paths, first.specs, second.specs, strict=True):
        if a is not b:
            what = "shape" if a.partial_shape != b.partial_shape else "dtype"
            fix = "Reshape, pad or broadcast" if what == "shape" else "Convert with ua.astype"
            raise bad_type(
                f"{problem}, but they differ in {what}{' at ' + keystr(path) if path else ''}: {a} in {names[0]}, "
                f"{b} in {names[1]}. {fix} so that they agree."
            )
