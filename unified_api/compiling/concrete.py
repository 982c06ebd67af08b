"""TensorFlow's `get_concrete_function`: a compiled function held to one signature."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from unified_api.compiling.call_signature import Placeholder, TensorSpec, spec_of_tensor_spec, static_key
from unified_api.core.errors import UnknownShapeError, bad_type
from unified_api.core.function import GraphFunction
from unified_api.ops.convert import to_handle
from unified_api.ops.foreign_arrays import plain_array
from unified_api.ops.tensor import Tensor
from unified_api.ops.variable import Variable
from unified_api.pytrees.trees import is_array, leaves_like, pick, tree_flatten, tree_map


def _is_input(leaf: Any) -> bool:
    return isinstance(leaf, TensorSpec) or (is_array(leaf) and not isinstance(leaf, Variable))


def _as_spec(leaf: Any) -> Any:
    if isinstance(leaf, TensorSpec) or not _is_input(leaf):
        return leaf
    leaf = plain_array(leaf)
    return TensorSpec(leaf.handle.shape if isinstance(leaf, Tensor) else leaf.shape, leaf.dtype)


class ConcreteFunction:
    """Takes arrays that fit the signature. Its other arguments are fixed, and may be left out."""

    def __init__(
        self,
        function: Callable[..., Any],
        compile_for: Callable[[Callable[..., Any], Sequence[Any]], Any],
        given: inspect.BoundArguments,
    ) -> None:
        self.name: str = function.__name__
        self._signature = signature = given.signature
        examples, skeleton = pick(dict(given.arguments), _is_input)
        specs = list(map(_as_spec, examples))
        self._expected: dict[str, Any] = skeleton.fill(specs)
        self._outputs: list[Any] = []

        def call(inputs: dict[str, Any]) -> Any:
            bound = inspect.BoundArguments(signature, skeleton.fill(pick(inputs, _is_input)[0]))
            result = function(*bound.args, **bound.kwargs)
            self._outputs = self._outputs or [tree_map(_as_spec, result)]
            return result

        call.__name__ = self.name
        self._inputs = skeleton.fill(specs, keep_rest=False)
        self._compiled = compile_for(call, [self._inputs])
        self._skeleton = skeleton
        values = [Placeholder(spec_of_tensor_spec(x)) if isinstance(x, TensorSpec) else to_handle(x) for x in examples]
        self._examples = skeleton.fill(map(Tensor, values), keep_rest=False)
        # A function that needs a size which is free is traced at each call instead.
        with contextlib.suppress(UnknownShapeError):
            self._compiled.graph(self._examples)

    @property
    def graph(self) -> GraphFunction:
        """The trace. Print it to see its ops."""
        found: GraphFunction = self._compiled.graph(self._examples)
        return found

    @property
    def structured_input_signature(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The positional and the keyword arguments, with a `TensorSpec` for each array."""
        bound = inspect.BoundArguments(self._signature, self._expected)
        return bound.args, bound.kwargs

    @property
    def structured_outputs(self) -> Any:
        """The result, with a `TensorSpec` for each array."""
        self._compiled.graph(self._examples)
        return self._outputs[0]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        given = {**self._expected, **self._signature.bind_partial(*args, **kwargs).arguments}
        for name in given.keys() - self._expected.keys():
            self._require_same(self._signature.parameters[name].default, given.pop(name))
        values = leaves_like(self._expected, given, "the arguments", f"those that {self.name} was traced for")
        for expected, value in zip(tree_flatten(self._expected)[0], values, strict=True):
            if not isinstance(expected, TensorSpec):
                self._require_same(expected, value)
            elif value is expected:
                raise bad_type(f"{self.name} was given no argument for its {spec_of_tensor_spec(expected)}.")
        return self._compiled(self._skeleton.fill(self._skeleton.pick(values), keep_rest=False))

    def _require_same(self, expected: Any, value: Any) -> None:
        if value is not expected and (_is_input(value) or static_key(value) != static_key(expected)):
            raise bad_type(
                f"this concrete function of {self.name} is fixed to {expected!r}; got {value!r}. "
                "Get another one, or call the function itself."
            )

    def __repr__(self) -> str:
        return f"<ConcreteFunction {self.name}({', '.join(f'{k}={v}' for k, v in self._expected.items())})>"
