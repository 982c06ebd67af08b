"""A custom device that runs each op once for each of its components."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from jax.tree_util import tree_leaves, tree_map

from unified_api.backends.custom_devices.custom import CustomDevice, CustomHandle, CustomPlace, DeviceOperation
from unified_api.backends.custom_devices.scope import place_at
from unified_api.backends.devices import names
from unified_api.backends.devices.physical import default_device, name_of
from unified_api.backends.devices.routing import ANCHORED, alias, holds, move, route, route_graph, single_values
from unified_api.backends.immediate import ImmediateContext
from unified_api.backends.kernels.placement import spec_of_all
from unified_api.core import dtypes
from unified_api.core.context import AbstractContext, current_context
from unified_api.core.errors import (
    FailedPreconditionError,
    InvalidArgumentError,
    InvalidTypeError,
    UnimplementedError,
    bad_type,
    bad_value,
)
from unified_api.core.graph import Graph, graphs_in
from unified_api.core.handle import Handle, Literal
from unified_api.core.op import Op, op_of
from unified_api.core.place import DEFAULT_ANCHOR, implicit_placement, placing_implicitly
from unified_api.core.spec import Spec, spec_of
from unified_api.ops import creation, logic, manipulation, reductions
from unified_api.ops.convert import ArrayLike, apply, as_floating, as_tensor, cast, to_handle
from unified_api.ops.placement import to_device
from unified_api.ops.tensor import Tensor, box

# A value of a parallel device: a tensor on each component.
Components = tuple[Tensor, ...]
# A generator from outside the scope gives its state to every component, and gets the same back from each.
_RANDOM_STATE = spec_of((2,), dtypes.uint32)


class _MixedDtypesError(InvalidTypeError, FailedPreconditionError):
    """Upstream calls it an internal error, though the cause is an argument."""


class ParallelDevice(CustomDevice):
    """Runs each op of its `with` block once on each of `components`, on that component's own values.

    The components are devices or their names. They may repeat, and may be parallel devices themselves.

    >>> device = ua.ParallelDevice(["cpu:0", "cpu:0"])
    >>> x = device.pack([1.0, 3.0])
    >>> with device:
    ...     y = 2 * x + device.collective_sum(x)
    >>> [part.item() for part in device.unpack(y)]
    [6.0, 10.0]
    """

    def __init__(self, components: Sequence[Any]) -> None:
        if not isinstance(components, list | tuple):
            raise bad_type(f'components must be a list of devices, such as ["cpu:0", "cpu:1"]; got {components!r}.')
        if not components:
            raise bad_value("a parallel device needs at least one component.")
        self._anchors = [names.anchor(component) for component in components]
        self.components = tuple(
            default_device() if anchor.place is None else anchor.place.device_of(anchor) for anchor in self._anchors
        )
        ctx = ImmediateContext()
        self._ids = self._place.packed(ctx, [ctx.constant(np.int32(number)) for number in range(len(components))])

    @functools.cached_property
    def _place(self) -> _ParallelPlace:
        return _ParallelPlace(self)

    @property
    def device_ids(self) -> Tensor:
        """A parallel int32 scalar: 0 on the first component, 1 on the second, and so on."""
        return box(CustomHandle(self._ids.spec, self._place, self._ids.value))

    def pack(self, tensors: Sequence[Any]) -> Any:
        """A parallel tensor of `tensors`, one array for each component; or a pytree of them, of one pytree for each.

        >>> device = ua.ParallelDevice(["cpu:0", "cpu:0"])
        >>> [part.item() for part in device.unpack(device.pack([2, 3]))]
        [2, 3]
        """
        if not isinstance(tensors, list | tuple):
            raise bad_type(f"expected a list with one value for each component; got a {type(tensors).__name__}.")
        if len(tensors) != len(self.components):
            raise bad_value(f"{self} has {len(self.components)} components, and got {len(tensors)} values.")
        if isinstance(tensors[0], dict) or any(hasattr(leaf, "shape") for leaf in tree_leaves(tensors[0])):
            return _ordered_like(tensors[0], tree_map(self._pack, *tensors))
        return self._pack(*tensors)

    def _pack(self, *values: ArrayLike) -> Tensor:
        with implicit_placement():  # so that, inside the scope too, numbers become plain tensors
            handles = [to_handle(value) for value in values]
        for at, (handle, component) in enumerate(zip(handles, self.components, strict=True)):
            if not handle.is_concrete and not isinstance(component, CustomDevice):
                # A move of its own, for a tape inside the trace to send the gradient back along.
                handles[at] = to_device(box(handle), component).handle
        if len({handle.dtype for handle in handles}) > 1:
            found = ", ".join(str(handle.dtype) for handle in handles)
            raise _MixedDtypesError(f"pack: the components must have one dtype; got {found}. Use ua.astype.")
        return box(current_context().run(op_of("TPUReplicatedInput"), [*handles, self._place.anchor])[0])

    def unpack(self, parallel_tensor: Any) -> list[Any]:
        """The value on each component of `parallel_tensor`, which may also be a variable or a pytree.

        >>> device = ua.ParallelDevice(["cpu:0", "cpu:0"])
        >>> [part.item() for part in device.unpack(device.device_ids)]
        [0, 1]
        """
        count = len(self.components)
        op = op_of("TPUReplicatedOutput", num_replicas=count)
        leaves = tree_leaves(parallel_tensor)
        if not all(isinstance(leaf, Tensor) for leaf in leaves):
            raise bad_value(f"expected tensors on {self}; got {parallel_tensor!r}.")
        parts = {id(leaf): current_context().run(op, (leaf.handle, self._place.anchor)) for leaf in leaves}
        trees = [tree_map(lambda leaf, at=at: box(parts[id(leaf)][at]), parallel_tensor) for at in range(count)]
        return [_ordered_like(parallel_tensor, tree) for tree in trees]

    def collective_sum(self, x: ArrayLike) -> Tensor:
        """On every component, the sum of `x` over the components.

        >>> device = ua.ParallelDevice(["cpu:0", "cpu:0"])
        >>> [part.item() for part in device.unpack(device.collective_sum(device.pack([2.0, 3.0])))]
        [5.0, 5.0]
        """
        return apply(op_of("CollectiveReduce"), as_tensor(x), box(self._place.anchor))

    def collective_mean(self, x: ArrayLike) -> Tensor:
        """On every component, the mean of `x` over the components.

        >>> device = ua.ParallelDevice(["cpu:0", "cpu:0"])
        >>> [part.item() for part in device.unpack(device.collective_mean(device.pack([2.0, 3.0])))]
        [2.5, 2.5]
        """
        x = as_floating(x)
        with self:
            return cast(self.collective_sum(cast(x, dtypes.accumulator_of(x.dtype))) / len(self.components), x.dtype)

    def collective_product(self, x: ArrayLike) -> Tensor:
        """On every component, the product of `x` over the components.

        >>> device = ua.ParallelDevice(["cpu:0", "cpu:0"])
        >>> [part.item() for part in device.unpack(device.collective_product(device.pack([2.0, 3.0])))]
        [6.0, 6.0]
        """
        x = as_tensor(x)
        # Each component gets all the factors, so that the gradient is that of `prod`, and right at zeros.
        with self:
            is_mine = creation.arange(len(self.components), dtype=dtypes.int32) == self.device_ids
            rows = logic.where(manipulation.reshape(is_mine, (-1,) + (1,) * x.ndim), x, 0)
            return reductions.prod(self.collective_sum(rows), axis=0, dtype=x.dtype)

    def copy_tensor_to_device(self, tensor: Tensor) -> Components:
        raise UnimplementedError(f"A tensor cannot be copied to {self}; use its pack, as in pack([x, x]).")

    def copy_tensor_from_device(self, value: Components) -> Tensor:
        if len(value) > 1:
            raise UnimplementedError(
                f"This tensor has a value on each component of {self}, and so no single one; use its unpack. "
                "If it is a gradient or a variable's new value, make the variable inside the `with` block."
            )
        return value[0]

    def execute(self, operation: DeviceOperation) -> Sequence[Components]:
        if not operation.is_placed:
            raise FailedPreconditionError(
                f"{operation.op_type} got a parallel tensor outside the scope of {self}; "
                "run it inside `with device:`, or unpack the tensor first."
            )
        results = [
            operation.run([value[at] for value in operation.inputs], component)
            for at, component in enumerate(self.components)
        ]
        return list(zip(*results, strict=True))

    def summarize(self, value: Components) -> str:
        return "{" + ", ".join(f'"{label}": {x}' for label, x in zip(self._labels(), value, strict=True)) + "}"

    def _labels(self) -> list[str]:
        return [name_of(x).upper() if hasattr(x, "platform") else repr(x) for x in self.components]

    def __repr__(self) -> str:
        return f"ParallelDevice([{', '.join(self._labels())}])"


def _ordered_like(template: Any, tree: Any) -> Any:
    """`tree` with the keys of its dicts, which JAX sorts, in the template's order."""

    def ordered(model: Any, node: Any) -> Any:
        return {key: _ordered_like(model[key], node[key]) for key in model} if type(model) is dict else node

    return tree_map(ordered, template, tree, is_leaf=lambda node: type(node) is dict)


class _ParallelPlace(CustomPlace):
    device: ParallelDevice
    sees_every_op = False

    def hold(self, spec: Spec | None, value: Components) -> CustomHandle:
        return CustomHandle(spec_of_all([x.handle.spec for x in value]), self, value)

    def packed(self, ctx: AbstractContext, handles: Sequence[Handle]) -> CustomHandle:
        with implicit_placement():
            pairs = zip(handles, self.device._anchors, strict=True)
            return self.hold(None, tuple(box(move(ctx, handle, anchor)) for handle, anchor in pairs))

    def _broadcast(self, ctx: AbstractContext, handle: Handle) -> Components:
        value: Components = self.packed(ctx, [handle] * len(self.device.components)).value
        return value

    def copy_on(self, ctx: AbstractContext, handle: Handle) -> Components:
        if type(handle) is Literal or placing_implicitly.get() or handle.spec is _RANDOM_STATE:
            return self._broadcast(ctx, handle)
        raise InvalidArgumentError(
            f"An op on {self} got a plain {handle.spec}. Only constants made inside its `with` block go to "
            "every component; pack others first, as in device.pack([x, x])."
        )

    def put(self, ctx: AbstractContext, handle: Handle, there: Handle, by_scope: bool = False) -> Handle:
        if handle.place is self:
            return alias(ctx, handle, by_scope)
        if not (by_scope or placing_implicitly.get() or type(handle) is Literal):
            self.device.copy_tensor_to_device(box(handle))
        return CustomHandle(handle.spec, self, self._broadcast(ctx, handle), by_scope)

    def pass_on(self, ctx: AbstractContext, handle: Handle) -> Handle:
        # A function's constants are plain tensors that it passes on, and they were made in the scope.
        if handle.place is None and not placing_implicitly.get():
            return self.put(ctx, handle, self.anchor, by_scope=True)
        return alias(ctx, handle)

    def anchor_for_variable(self, spec: Spec) -> Handle:
        return DEFAULT_ANCHOR if spec is _RANDOM_STATE else self.anchor

    def take_off(self, ctx: AbstractContext, handle: Handle) -> Handle:
        if placing_implicitly.get() and handle.spec is _RANDOM_STATE:
            states = single_values(handle)
            if all(np.array_equal(state.numpy(), states[0].numpy()) for state in states):
                return states[0]
        return super().take_off(ctx, handle)

    def parts(self, handle: Handle) -> Sequence[Handle]:
        assert isinstance(handle, CustomHandle)
        return [x.handle for x in handle.value]

    def run(self, ctx: AbstractContext, op: Op, inputs: Sequence[Handle], is_placed: bool) -> Sequence[Handle]:
        if op.type in ANCHORED:
            return self._across_components(ctx, op.type, inputs[:-1])
        if placing_implicitly.get() and not any(handle.place is self for handle in inputs):
            return ctx.run(op, inputs)  # the backward pass of ops from before the scope
        if not is_placed:
            self.device.execute(DeviceOperation(op, (), is_placed))
        if graphs_in(op):
            # The constants of a body were made in the scope, and reach the op as plain tensors.
            inputs = [x if isinstance(x, CustomHandle) else self.put(ctx, x, self.anchor, True) for x in inputs]
        return super().run(ctx, op, inputs, is_placed)

    def _across_components(self, ctx: AbstractContext, op_type: str, inputs: Sequence[Handle]) -> Sequence[Handle]:
        if op_type == "TPUReplicatedInput":
            if any(handle.place is self for handle in inputs):
                raise bad_value(f"a value is on {self} already. Make the values outside its `with` block.")
            return [self.packed(ctx, inputs)]
        (x,) = inputs
        if op_type == "TPUReplicatedOutput" and x.place is not self and not placing_implicitly.get():
            raise bad_value(f"this {x.spec} is not on {self}, so it has no components.")
        parts = [part.handle for part in self.value_of(ctx, x)]
        if op_type == "TPUReplicatedOutput":
            return [alias(ctx, part) for part in parts]
        first = place_at(self.device._anchors[0])
        stacked = route(ctx, op_of("Pack", axis=0), parts, first)
        (total,) = route(ctx, op_of("Sum", axis=(0,)), stacked, first)
        return [self.hold(None, self._broadcast(ctx, total))]

    def call(self, ctx: AbstractContext, graph: Graph, inputs: Sequence[Handle]) -> Sequence[Handle]:
        if holds(graph, ANCHORED):
            here = [x if isinstance(x, CustomHandle) else self.put(ctx, x, self.anchor) for x in inputs]
            return [self.put(ctx, y, self.anchor) for y in super().call(ctx, graph, here)]
        values = [self.value_of(ctx, handle) for handle in inputs]
        results = [
            route_graph(ctx, graph, [value[at].handle for value in values], place_at(anchor))
            for at, anchor in enumerate(self.device._anchors)
        ]
        return [self.hold(None, tuple(map(box, parts))) for parts in zip(*results, strict=True)]
