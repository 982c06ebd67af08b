"""Splits the arguments of a compiled function into run-time values and the key of its trace."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Number
from operator import is_
from typing import Any

import jax
import numpy as np
from jax.tree_util import keystr, tree_flatten_with_path

from unified_api.core import dtypes
from unified_api.core.context import AbstractContext
from unified_api.core.errors import bad_type, bad_value
from unified_api.core.handle import AbstractTensorHandle, Handle, literal
from unified_api.core.spec import Spec, partial_shape, spec_of
from unified_api.ops.convert import as_tensor, box_type, is_weak, to_handle
from unified_api.ops.foreign_arrays import is_foreign_array
from unified_api.ops.ndarray.array import Array
from unified_api.ops.tensor import LooseTensor, NumPyScalar, ScalarStandIn, Tensor, WideScalar
from unified_api.ops.variable import Variable, cell_of
from unified_api.pytrees.structure import LEAF_TYPES, Structure
from unified_api.pytrees.trees import leaves_like, tree_flatten

_PLAIN_TYPES = frozenset({int, bool, str, type(None)})


@dataclass(frozen=True)
class TensorSpec:
    """The `shape` and `dtype` that an argument must have. `name` is only a label.

    A size of None is free, and a shape of None is any shape.

    >>> total = ua.function(ua.sum, input_signature=[ua.TensorSpec([None, 2], ua.float32)])
    >>> total([[1, 2], [3, 4]]).item()
    10.0
    """

    shape: Any
    dtype: Any = dtypes.float32
    name: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", partial_shape(self.shape))
        object.__setattr__(self, "dtype", dtypes.as_dtype(self.dtype))


def spec_of_tensor_spec(declared: TensorSpec) -> Spec:
    return spec_of(declared.shape, declared.dtype)


class Placeholder(AbstractTensorHandle):
    """An argument of which only the spec is given. It can be traced for, but not run on."""

    __slots__ = ()
    is_concrete = False


@dataclass(frozen=True)
class Static:
    """An argument named in `static_argnames`: one leaf, whatever is inside."""

    value: Any


class Arguments:
    """The arguments of one call, flattened."""

    __slots__ = ("args", "kwargs", "leaves", "structure", "key", "handles", "_kinds")

    def __init__(self, ctx: AbstractContext, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.args, self.kwargs = args, kwargs
        leaves: Sequence[Any] = args
        # None if each argument is positional and one leaf, as most are.
        self.structure: Structure | None = None
        if kwargs or not LEAF_TYPES.issuperset(map(type, args)):
            leaves, structure = tree_flatten((args, kwargs or None))
            if kwargs or len(leaves) != len(args) or not all(map(is_, leaves, args)):
                self.structure = structure
        self.leaves = leaves
        key: list[Any] = [self.structure, dtypes.default_float()]
        handles: list[Handle] = []
        self._kinds: dict[int, type[Tensor]] = {}
        for leaf in leaves:
            kind = type(leaf)
            if kind is Tensor:
                handle = leaf.handle
                key.append(handle.spec)
            elif kind is Variable:
                key.append(cell_of(leaf))
                continue
            elif (found := _run_time_value(ctx, leaf)) is not None:
                handle, kind = found
                self._kinds[id(leaf)] = kind
                key.append(handle.spec if kind is Tensor else (kind, handle.spec))
            else:
                key.append(static_key(leaf))
                continue
            handles.append(handle)
        self.key = tuple(key)
        self.handles = handles

    @property
    def places(self) -> list[tuple[int, type[Tensor]]]:
        """For each handle, the leaf that it came from and the kind of box that stands for that in the trace."""
        kinds = [Tensor if type(leaf) is Tensor else self._kinds.get(id(leaf)) for leaf in self.leaves]
        return [(place, kind) for place, kind in enumerate(kinds) if kind is not None]

    def with_values(self, boxes: Sequence[Tensor]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The arguments, with these tensors for the run-time values."""
        leaves = [leaf.value if type(leaf) is Static else leaf for leaf in self.leaves]
        for (place, _), tensor in zip(self.places, boxes, strict=True):
            leaves[place] = tensor
        args, kwargs = (tuple(leaves), None) if self.structure is None else self.structure.unflatten(leaves)
        return args, kwargs or {}

    def described(self, function: Callable[..., Any]) -> dict[str, tuple[Any, str]]:
        """By the name of each leaf, its part of the key and a text for it."""
        names = positional_names(function)
        specs = {place: handle.spec for (place, _), handle in zip(self.places, self.handles, strict=True)}
        found = {}
        for place, ((kind, argument, *inner), leaf) in enumerate(tree_flatten_with_path((self.args, self.kwargs))[0]):
            name = (
                argument.key
                if kind.idx
                else names[argument.idx]
                if argument.idx < len(names)
                else f"args[{argument.idx}]"
            )
            value = leaf.value if type(leaf) is Static else leaf
            text = (
                str(specs[place])
                if place in specs
                else f"the {cell_of(leaf)} #{cell_of(leaf).id}"
                if isinstance(leaf, Variable)
                else repr(value)
            )
            found[name + keystr(tuple(inner))] = (self.key[place + 2], text)
        return found


def _run_time_value(ctx: AbstractContext, leaf: Any) -> tuple[Handle, type[Tensor]] | None:
    # A Python float goes in with all its digits, since it may meet a float64 tensor.
    if type(leaf) is float:
        return literal(leaf, dtypes.float64), ScalarStandIn
    if type(leaf) is complex:
        return literal(leaf, dtypes.complex128), ScalarStandIn
    if isinstance(leaf, np.ndarray):
        return ctx.constant(leaf), Array
    if isinstance(leaf, jax.Array):
        return ctx.borrow(leaf), ScalarStandIn if getattr(leaf, "weak_type", False) else Tensor
    if isinstance(leaf, np.generic) and dtypes.scalar_kind(leaf) is not None:
        return literal(leaf, dtypes.canonical(leaf.dtype)), WideScalar if is_weak(leaf) else NumPyScalar
    if isinstance(leaf, Tensor) and not isinstance(leaf, Variable):
        return leaf.handle, type(leaf) if isinstance(leaf, NumPyScalar | WideScalar) else box_type(leaf)
    if is_foreign_array(leaf):
        return to_handle(leaf), Tensor
    return None


def static_key(leaf: Any) -> Any:
    """Tells apart what is equal in Python but not in a program: 1, 1.0 and True; 0.0 and -0.0."""
    value = leaf.value if type(leaf) is Static else leaf
    if type(value) in _PLAIN_TYPES:
        return type(value), value
    if isinstance(value, Variable):
        return cell_of(value)
    if isinstance(value, tuple) or type(value) is list:
        return (type(value), *map(static_key, value))
    if type(value) is dict:
        return (dict, *map(static_key, value.items()))
    if isinstance(value, frozenset):
        return type(value), frozenset(map(static_key, value))
    if isinstance(value, Number | np.number):
        return type(value), _digits(value)
    if is_foreign_array(value):
        raise bad_type(f"a {type(value).__name__} can change, so it cannot be static. Pass its .tolist() as a tuple.")
    try:
        hash(value)
    except TypeError:
        raise bad_type(
            f"an argument that is not an array is part of the signature, so it must be hashable, and a "
            f"{type(value).__name__} is not. Freeze it, register it as a pytree, or close over it."
        ) from None
    return type(value), value, *_numbers_in(value)


def _digits(number: Any) -> Any:
    return number.tobytes() if isinstance(number, np.generic) else repr(number)


def _numbers_in(value: Any) -> list[Any]:
    """What the `==` of a dataclass overlooks."""
    if isinstance(value, Number | np.number):
        return [type(value), _digits(value)]
    if isinstance(value, tuple):
        parts = value
    elif dataclasses.is_dataclass(value) and type(value).__eq__ not in (object.__eq__, type.__eq__):
        parts = tuple([getattr(value, field.name, None) for field in dataclasses.fields(value) if field.compare])
    else:
        return []
    return [found for part in parts for found in _numbers_in(part)]


def positional_names(function: Callable[..., Any]) -> list[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def has_variable_keywords(function: Callable[..., Any]) -> bool:
    try:
        return any(p.kind is p.VAR_KEYWORD for p in inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return True


def mark_static(
    names: Sequence[str], static: frozenset[str], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    marked = [Static(x) if at < len(names) and names[at] in static else x for at, x in enumerate(args)]
    return tuple(marked), {name: Static(x) if name in static else x for name, x in kwargs.items()}


def conform(
    signature: Sequence[Any], names: Sequence[str], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The arguments, with those that `signature` covers checked against it and made tensors."""
    kwargs = dict(kwargs)
    given = [*args, *[kwargs.pop(name) for name in names[len(args) : len(signature)] if name in kwargs]]
    if len(given) < len(signature):
        raise bad_value(f"input_signature has {len(signature)} entries; got {len(given)} arguments for them.")
    for position, expected in enumerate(signature):
        name = names[position] if position < len(names) else f"args[{position}]"
        specs, structure = tree_flatten(expected)
        values = leaves_like(expected, given[position], name, "its input_signature")
        given[position] = structure.unflatten([_conforming(name, *pair) for pair in zip(specs, values, strict=True)])
    return tuple(given), kwargs


def _conforming(name: str, expected: TensorSpec, value: Any) -> Tensor:
    handle = to_handle(value)
    has_own_dtype = isinstance(value, Tensor | jax.Array) and not isinstance(value, LooseTensor)
    if not has_own_dtype and dtypes.kind(handle.dtype) <= dtypes.kind(expected.dtype):
        handle = to_handle(value, expected.dtype)
    if not (spec := spec_of_tensor_spec(expected)).accepts(handle.spec):
        raise bad_value(f"input_signature wants {spec} for {name}; got {handle.spec}.")
    return as_tensor(Tensor(handle))
