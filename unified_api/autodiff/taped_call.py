"""One call of a function under a tape of its own: what `grad` and its kin share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from unified_api.compiling.assumptions import assume_rules
from unified_api.compiling.bodies import boxed_like
from unified_api.core import dtypes
from unified_api.core.cell import StateCell
from unified_api.core.context import AbstractContext, Wrapping, current_context
from unified_api.core.errors import bad_type, bad_value
from unified_api.core.handle import Handle
from unified_api.core.op import IDENTITY
from unified_api.core.precision import keeping_precision
from unified_api.core.threads import ThreadWatch
from unified_api.following.arguments import Overlaps
from unified_api.following.boundary import at_full_width, call_followed
from unified_api.ops.convert import cast_handle, to_handle, weak_box
from unified_api.ops.foreign_arrays import is_foreign_array, plain_array
from unified_api.ops.ndarray.arithmetic import numpy_value, refuse_subclass
from unified_api.ops.ndarray.array import Array, array_like, array_of
from unified_api.ops.ndarray.shadows import Scope, Untouched, by_owner, is_following
from unified_api.ops.tensor import NumPyScalar, ScalarStandIn, Tensor, WideScalar, box
from unified_api.pytrees.model_changes import ModelChanges
from unified_api.pytrees.tied import whole_gradients
from unified_api.pytrees.trees import Skeleton, is_numeric, leaves_like, pick, pick_primals, tree_flatten
from unified_api.tape import GradientRegistry, Tape, TapeContext, default_registry
from unified_api.tape.forward_mode import linear_only, tangents
from unified_api.tape.nested import or_zeros
from unified_api.tape.selection import chosen, spread

Argnums: TypeAlias = int | Sequence[int]


class Partial:
    """A function of the arguments at `argnums` alone. With None, it takes them all."""

    __slots__ = ("function", "args", "kwargs", "argnums")

    def __init__(
        self,
        function: Callable[..., Any],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
        argnums: Argnums | None = None,
    ) -> None:
        self.function, self.args, self.kwargs, self.argnums = function, args, kwargs or {}, argnums

    def arguments(self, primals: Any) -> Sequence[Any]:
        argnums, full = self.argnums, list(self.args)
        if argnums is None:
            return primals  # type: ignore[no-any-return]
        if isinstance(argnums, int):
            full[argnums] = primals
        else:
            for number, value in zip(argnums, primals, strict=True):
                full[number] = value
        return full

    def __call__(self, value: Any) -> Any:
        """For one that is of a single array."""
        assert isinstance(self.argnums, int)
        args = self.arguments(value)
        if not is_following():
            return self.function(*args, **self.kwargs)
        return self.followed(args, [self.args[self.argnums]], [value], current_context())

    def followed(
        self, args: Sequence[Any], primals: Sequence[Any], copies: Sequence[Any], outside: AbstractContext
    ) -> Any:
        """The call with `args`, which hold `copies` in place of the caller's `primals`."""
        if len(args) == 1 == len(copies) and args[0] is copies[0] and not self.kwargs and type(primals[0]) is not Array:
            return call_followed(self.function, args, self.kwargs, outside)
        everything = (*args, *self.kwargs.values())
        overlaps = Overlaps(primals, copies, everything)
        # The scope outlasts the block, so that an argument which has a shadow gets its own numbers back.
        with Scope() as scope:
            with Untouched(everything):
                result = call_followed(self.function, args, self.kwargs, outside)
                overlaps.check()
            scope.check((), outside)
        return result


class TapedCall:
    """The tape watches the numbers and arrays in `primals`. With `forward`, it can give tangents too."""

    def __init__(
        self,
        function: Callable[[Any], Any],
        primals: Any,
        has_aux: bool,
        *,
        persistent: bool = False,
        allow_int: bool = True,
        forward: bool = False,
    ) -> None:
        ctx = current_context()
        ctx.start_step()
        if ctx.is_tracing:
            assume_rules(default_registry())
        self.aux: Any
        registry = self.registry = linear_only(default_registry()) if forward else default_registry()
        tape = self.tape = Tape(persistent, watch_accessed_variables=False)
        self.primals, self.inputs = pick_primals(primals)
        self.sources = [ctx.run(IDENTITY, (source_handle(leaf),))[0] for leaf in self.primals]
        for source in self.sources:
            if not (source.spec.is_inexact or allow_int):
                raise bad_type(f"derivatives need floating inputs; got {source.dtype}. Pass floats, or allow_int=True.")
            tape.watch(source)
        with Wrapping(lambda outside: keeping_precision(TapeContext(outside, tape, registry))):
            given = list(map(stand_in, self.primals, self.sources))
            is_numpy_code = not {Tensor}.issuperset(map(type, given))
            arguments = self.inputs.fill(given)
            models = ModelChanges("The function", arguments) if self.inputs.structure.has_models else None
            partial = function if type(function) is Partial else Partial(function, (primals,), argnums=0)
            args = partial.arguments(arguments)
            if is_numpy_code or is_following():
                with ThreadWatch(current_context(), self.sources[0].id if self.sources else 0):
                    result = partial.followed(args, self.primals, given, ctx)
            else:
                result = partial.function(*args, **partial.kwargs)
            if models is not None:
                models.require_kept(result)
            if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
                raise bad_type(f"with has_aux=True the function must return a pair (output, aux); got {result!r}.")
            result, self.aux = result if has_aux else (result, None)
            self.results, self.outputs = pick(result, is_numeric)
            if is_numpy_code:
                self.results = list(map(at_full_width, self.results))
            self.targets = [current_context().run(IDENTITY, (to_handle(leaf),))[0] for leaf in self.results]
        self.value = self.outputs.fill(map(boxed_like, self.results, self.targets))

    def gradients(self, seeds: Sequence[Handle | None] | None) -> Any:
        """Without seeds, of the sum of the targets; a seed of None is zero."""
        targets = self.targets
        if seeds is not None:
            present = [seed is not None for seed in seeds]
            targets, seeds = chosen(targets, present), chosen(seeds, present)
        found = self.tape.compute_gradient(current_context(), targets, self.sources, seeds)
        if len(found) > 1:
            found = whole_gradients(self.primals, found)
        return self.inputs.fill(map(self._gradient, found, self.sources, self.primals), keep_rest=False)

    def _gradient(self, found: Handle | None, source: Handle, leaf: Any) -> Any:
        if found is not None and (type(leaf) is Tensor or type(leaf) is np.ndarray) and found.spec.ndim:
            return box(found)
        return None if dtypes.kind(source.dtype) == dtypes.OPAQUE else self.by(leaf, or_zeros(found, source.spec))

    def by(self, leaf: Any, derivative: Handle) -> Tensor:
        """A derivative by this primal. A Python float has no width, so that by one is only as wide as the value."""
        if not _is_python_float(leaf):
            return boxed_like(leaf, derivative)
        if any(y.spec.is_inexact and dtypes.is_wide(y.dtype) for y in self.targets):
            return weak_box(derivative)
        return box(cast_handle(derivative, dtypes.default_of_kind(dtypes.kind(derivative.dtype))))

    def tangents(self, directions: Sequence[Handle | None]) -> Any:
        found = push_forward(self.tape, self.registry, self.targets, self.sources, directions)
        return self.outputs.fill(map(_zero_filled, found, self.targets, self.results), keep_rest=False)

    def require_dtypes(self, holomorphic: bool, *, real: str = "output") -> None:
        wanted = dtypes.COMPLEX_KIND if holomorphic else dtypes.FLOATING
        checked = self.targets if real == "output" else self.sources
        for handle in (*self.targets, *self.sources) if holomorphic else checked:
            if dtypes.kind(handle.dtype) != wanted:
                raise bad_type(
                    f"holomorphic=True needs complex inputs and outputs; got {handle.dtype}."
                    if holomorphic
                    else f"the {real} must be real floating; got {handle.dtype}. For complex, pass holomorphic=True."
                )


def _is_python_float(leaf: Any) -> bool:
    if type(leaf) is ScalarStandIn:
        return leaf.dtype.type in dtypes.WIDE_SCALARS
    return type(leaf) is float or type(leaf) is complex


def source_handle(leaf: Any) -> Handle:
    """Python and NumPy compute with all the digits of a scalar."""
    if isinstance(leaf, Tensor):
        return leaf.handle
    if type(leaf) is np.ndarray and not by_owner:
        return current_context().constant(leaf)
    return to_handle(
        leaf, dtypes.as_dtype(np.result_type(leaf)) if _is_python_float(leaf) or isinstance(leaf, np.generic) else None
    )


def stand_in(leaf: Any, source: Handle) -> Tensor:
    """What the function is given for a primal: a value with the same meaning."""
    if type(leaf) is Tensor:
        return box(source)
    if type(leaf) is np.ndarray and leaf.flags.c_contiguous:
        return array_of(source)
    if isinstance(leaf, np.ndarray | Array):
        refuse_subclass(leaf)
        return array_like(leaf, source)
    if isinstance(leaf, np.generic | NumPyScalar | WideScalar):
        return numpy_value(source)  # type: ignore[no-any-return]
    return ScalarStandIn(source) if _is_python_float(leaf) else boxed_like(leaf, source)


def with_numpy_arrays(tree: Any) -> Any:
    """The tree with NumPy's array for each of another library's arrays of numbers, such as a pandas Series."""
    leaves, structure = tree_flatten(tree)
    return structure.unflatten(map(plain_array, leaves)) if any(map(is_foreign_array, leaves)) else tree


def as_primal(argument: Any) -> Any:
    """An argument to differentiate by."""
    if type(argument) is Tensor or type(argument) is np.ndarray:
        return argument
    if is_numeric(argument):
        return plain_array(argument)
    if not isinstance(argument, list | tuple | dict) and any(leaf is argument for leaf in tree_flatten(argument)[0]):
        raise bad_type(
            f"derivatives are by numbers, arrays and pytrees of those; got a {type(argument).__name__}. Register "
            "its class with jax.tree_util, choose another argument, or use a GradientTape for its variables."
        )
    return with_numpy_arrays(argument)


def _zero_filled(found: Handle | None, like: Handle, leaf: Any) -> Any:
    return None if dtypes.kind(like.dtype) == dtypes.OPAQUE else boxed_like(leaf, or_zeros(found, like.spec))


def directions_of(
    template: Any, picked: Skeleton, tree: Any, likes: Sequence[Any], name: str, template_name: str
) -> list[Handle | None]:
    """Tangents or cotangents, checked against what they belong to. None stands for zero."""
    given = picked.pick(leaves_like(template, tree, name, template_name))
    found = [
        to_handle(g, x.spec.dtype) if g is not None and x.spec.is_inexact else None
        for g, x in zip(given, likes, strict=True)
    ]
    for direction, like in zip(found, likes, strict=True):
        if direction is not None and direction.spec is not like.spec:
            raise bad_value(f"{name} must have the shapes of {template_name}; got {direction.spec} for {like.spec}.")
    return found


def push_forward(
    tape: Tape,
    registry: GradientRegistry,
    targets: Sequence[Handle | StateCell],
    sources: Sequence[Handle | StateCell],
    directions: Sequence[Handle | None],
) -> list[Handle | None]:
    inexact, moving = [y.spec.is_inexact for y in targets], [d is not None for d in directions]
    given = [direction for direction in directions if direction is not None]
    return spread(tangents(tape, registry, chosen(targets, inexact), chosen(sources, moving), given), inexact)


def of_arguments(fun: Callable[..., Any], argnums: Argnums, args: Sequence[Any], kwargs: Any) -> tuple[Partial, Any]:
    """`fun` as a function of the chosen arguments alone, and those."""
    count = len(args)
    if isinstance(argnums, int) and 0 <= argnums < count:
        return Partial(fun, args, kwargs, argnums), as_primal(args[argnums])
    numbers = [argnums] if isinstance(argnums, int) else list(argnums)
    if len({number % count for number in numbers if -count <= number < count}) < len(numbers):
        raise bad_type(f"argnums={argnums} must name distinct positional arguments, of which there are {count}.")

    primals = tuple([as_primal(args[number]) for number in numbers])
    return Partial(fun, args, kwargs, argnums), primals[0] if isinstance(argnums, int) else primals
