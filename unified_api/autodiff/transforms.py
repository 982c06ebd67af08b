"""JAX's derivatives as functions, all taken by this library's tape."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from contextvars import Token
from typing import Any, Self

from jax.tree_util import tree_leaves

from unified_api.autodiff.jacobians import jacobians
from unified_api.core import dtypes
from unified_api.core.cell import StateCell
from unified_api.core.context import AbstractContext, chosen_context, current_context, use_context
from unified_api.core.errors import FailedPreconditionError, bad_type, bad_value
from unified_api.core.handle import Handle
from unified_api.core.op import IDENTITY
from unified_api.core.precision import keeping_precision
from unified_api.ops.convert import to_handle
from unified_api.ops.creation import zeros
from unified_api.ops.tensor import Tensor, box
from unified_api.ops.variable import Variable, cell_of
from unified_api.pytrees.trees import is_numeric, leaves_like, pick
from unified_api.tape import GradientRegistry, Tape, TapeContext, default_registry
from unified_api.tape.forward_mode import linear_only, tangents
from unified_api.tape.nested import or_zeros
from unified_api.tape.selection import chosen, spread

Argnums = int | Sequence[int]


class _Taped:
    """One call of a function under a tape of its own, which watches the numbers and arrays in `primals`."""

    def __init__(
        self,
        function: Callable[[Any], Any],
        primals: Any,
        has_aux: bool,
        *,
        persistent: bool = False,
        allow_int: bool = True,
        registry: GradientRegistry | None = None,
    ) -> None:
        ctx = current_context()
        ctx.start_step()
        self.aux: Any
        self.tape = Tape(persistent, watch_accessed_variables=False)
        leaves, self.inputs = pick(primals, is_numeric)
        self.sources = [ctx.run(IDENTITY, (to_handle(leaf),))[0] for leaf in leaves]
        for source in self.sources:
            if not (source.spec.is_inexact or allow_int):
                raise bad_type(f"derivatives need floating inputs; got {source.dtype}. Pass floats, or allow_int=True.")
            self.tape.watch(source)
        with use_context(keeping_precision(TapeContext(ctx, self.tape, registry))):
            result = function(self.inputs.fill(map(box, self.sources)))
            if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
                raise bad_type(f"with has_aux=True the function must return a pair (output, aux); got {result!r}.")
            result, self.aux = result if has_aux else (result, None)
            leaves, self.outputs = pick(result, is_numeric)
            self.targets = [current_context().run(IDENTITY, (to_handle(leaf),))[0] for leaf in leaves]
        self.value = self.outputs.fill(map(box, self.targets))

    def gradients(self, seeds: Sequence[Handle | None] | None) -> Any:
        """Without seeds, of the sum of the targets; a seed of None is zero."""
        present = [True] * len(self.targets) if seeds is None else [seed is not None for seed in seeds]
        given = None if seeds is None else chosen(seeds, present)
        found = self.tape.compute_gradient(current_context(), chosen(self.targets, present), self.sources, given)
        return self.inputs.fill(_zero_filled(found, self.sources), keep_rest=False)

    def require_outputs(self, holomorphic: bool) -> None:
        wanted = dtypes.COMPLEX_KIND if holomorphic else dtypes.FLOATING
        for handle in (*self.targets, *(self.sources if holomorphic else ())):
            if dtypes.kind(handle.dtype) != wanted:
                raise bad_type(
                    f"holomorphic=True needs complex inputs and outputs; got {handle.dtype}."
                    if holomorphic
                    else f"the output must be real floating; got {handle.dtype}. For complex, pass holomorphic=True."
                )


def _zero_filled(found: Sequence[Handle | None], likes: Sequence[Handle]) -> list[Tensor | None]:
    pairs = zip(found, likes, strict=True)
    return [None if dtypes.kind(x.dtype) == dtypes.OPAQUE else box(or_zeros(g, x.spec)) for g, x in pairs]


def _directions(template: Any, tree: Any, likes: Sequence[Any], name: str, template_name: str) -> list[Handle | None]:
    """Tangents or cotangents, checked against what they belong to. None stands for zero."""
    given = chosen(leaves_like(template, tree, name, template_name), [is_numeric(x) for x in tree_leaves(template)])
    found = [
        to_handle(g, x.spec.dtype) if g is not None and x.spec.is_inexact else None
        for g, x in zip(given, likes, strict=True)
    ]
    for direction, like in zip(found, likes, strict=True):
        if direction is not None and direction.spec is not like.spec:
            raise bad_value(f"{name} must have the shapes of {template_name}; got {direction.spec} for {like.spec}.")
    return found


def _of_arguments(fun: Callable[..., Any], argnums: Argnums, args: Sequence[Any], kwargs: Any) -> tuple[Any, Any]:
    """`fun` as a function of the chosen arguments alone, and those."""
    numbers = [argnums] if isinstance(argnums, int) else list(argnums)
    if any(not -len(args) <= number < len(args) for number in numbers) or len({n % len(args) for n in numbers}) < len(
        numbers
    ):
        raise bad_type(f"argnums={argnums} must name distinct positional arguments, of which there are {len(args)}.")

    def partial(primals: Any) -> Any:
        full = list(args)
        for number, value in zip(numbers, [primals] if isinstance(argnums, int) else primals, strict=True):
            full[number] = value
        return fun(*full, **kwargs)

    return partial, args[argnums] if isinstance(argnums, int) else tuple(args[number] for number in numbers)


def value_and_grad(
    fun: Callable[..., Any],
    argnums: Argnums = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Callable[..., Any]:
    """A function that gives the scalar value of `fun` and its gradient, as `jax.value_and_grad` does."""

    @functools.wraps(fun, updated=())
    def value_and_gradient(*args: Any, **kwargs: Any) -> Any:
        taped = _Taped(*_of_arguments(fun, argnums, args, kwargs), has_aux, allow_int=allow_int)
        if not isinstance(taped.value, Tensor) or taped.value.ndim:
            found = taped.outputs.fill([y.spec for y in taped.targets])
            raise bad_type(
                f"the function must return a scalar; got {found}. Sum it, or use ua.jacobian or has_aux=True."
            )
        taped.require_outputs(holomorphic)
        return (taped.value, taped.aux) if has_aux else taped.value, taped.gradients(None)

    return value_and_gradient


def grad(
    fun: Callable[..., Any],
    argnums: Argnums = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Callable[..., Any]:
    """A function that gives the gradient of the scalar `fun`, as `jax.grad` does."""
    both = value_and_grad(fun, argnums, has_aux, holomorphic, allow_int)

    @functools.wraps(fun, updated=())
    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, gradients = both(*args, **kwargs)
        return (gradients, value[1]) if has_aux else gradients

    return gradient


def vjp(fun: Callable[..., Any], *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """The value of `fun`, and a function from its cotangent to those of `primals`, as `jax.vjp` gives."""
    taped = _Taped(lambda values: fun(*values), primals, has_aux, persistent=True)

    def pullback(cotangent: Any) -> Any:
        return taped.gradients(_directions(taped.value, cotangent, taped.targets, "the cotangents", "the outputs"))

    return (taped.value, pullback, taped.aux) if has_aux else (taped.value, pullback)


def jvp(fun: Callable[..., Any], primals: Any, tangents: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """The value of `fun` and its derivative along `tangents`, as `jax.jvp` gives."""
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise bad_type("primals and tangents must be tuples, with one entry for each argument of the function.")
    registry = linear_only(default_registry())
    taped = _Taped(lambda values: fun(*values), primals, has_aux, registry=registry)
    directions = _directions(primals, tangents, taped.sources, "the tangents", "the primals")
    found = _push_forward(taped.tape, registry, taped.targets, taped.sources, directions)
    derivative = taped.outputs.fill(_zero_filled(found, taped.targets), keep_rest=False)
    return (taped.value, derivative, taped.aux) if has_aux else (taped.value, derivative)


def _push_forward(
    tape: Tape,
    registry: GradientRegistry,
    targets: Sequence[Handle | StateCell],
    sources: Sequence[Handle | StateCell],
    directions: Sequence[Handle | None],
) -> list[Handle | None]:
    inexact, moving = [y.spec.is_inexact for y in targets], [d is not None for d in directions]
    given = [direction for direction in directions if direction is not None]
    return spread(tangents(tape, registry, chosen(targets, inexact), chosen(sources, moving), given), inexact)


def jacobian(
    fun: Callable[..., Any],
    argnums: Argnums = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Callable[..., Any]:
    """A function that gives, for each output of `fun`, its derivative by each input, as `jax.jacobian` does."""

    @functools.wraps(fun, updated=())
    def whole_derivative(*args: Any, **kwargs: Any) -> Any:
        taped = _Taped(*_of_arguments(fun, argnums, args, kwargs), has_aux, persistent=True, allow_int=allow_int)
        taped.require_outputs(holomorphic)

        def blocks(y: Handle) -> Any:
            pairs = zip(jacobians(taped.tape, y, taped.sources, batched=False), taped.sources, strict=True)
            found = [zeros(y.spec.shape + x.spec.shape, dtype=x.dtype) if j is None else j for j, x in pairs]
            return taped.inputs.fill(found, keep_rest=False)

        result = taped.outputs.fill(map(blocks, taped.targets), keep_rest=False)
        return (result, taped.aux) if has_aux else result

    return whole_derivative


def hessian(
    fun: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False, holomorphic: bool = False
) -> Callable[..., Any]:
    """A function that gives the second derivatives of `fun`, as `jax.hessian` does."""
    first = jacobian(fun, argnums, has_aux, holomorphic)
    if not holomorphic:
        return jacobian(first, argnums, has_aux)

    # The first derivative comes conjugated, and the conjugate of a holomorphic function is not holomorphic.
    def unconjugated(*args: Any, **kwargs: Any) -> Any:
        result = first(*args, **kwargs)
        leaves, skeleton = pick(result[0] if has_aux else result)
        plain = skeleton.fill([leaf.conj() for leaf in leaves])
        return (plain, result[1]) if has_aux else plain

    return jacobian(unconjugated, argnums, has_aux, holomorphic)


class ForwardAccumulator:
    """Forward mode for a `with` block: `jvp(y)` is the derivative of `y` as `primals` move along `tangents`.

    Like a persistent tape, it holds what the block's rules need for as long as it lives.
    """

    def __init__(self, primals: Any, tangents: Any) -> None:
        leaves = tree_leaves(primals)
        if not all(isinstance(leaf, Tensor) for leaf in leaves):
            raise bad_type("primals must be tensors or variables; convert them first with ua.asarray.")
        self._sources = [_on_tape(leaf) for leaf in leaves]
        self._directions = _directions(primals, tangents, self._sources, "the tangents", "the primals")
        self._tape = Tape(persistent=True, watch_accessed_variables=False)
        self._registry = linear_only(default_registry())
        self._parent: AbstractContext | None = None
        self._token: Token[AbstractContext | None] | None = None
        for source in self._sources:
            self._tape.watch(source)

    def __enter__(self) -> Self:
        if self._token is not None:
            raise FailedPreconditionError("This accumulator is recording already; nest a new one instead.")
        self._parent = current_context()
        self._token = chosen_context.set(TapeContext(self._parent, self._tape, self._registry))
        return self

    def __exit__(self, *exception: object) -> None:
        assert self._token is not None
        chosen_context.reset(self._token)
        self._token = None

    def jvp(self, primals: Any, unconnected_gradients: str = "none") -> Any:
        """The tangent of each tensor in `primals`; "none" or "zero" for one that does not move."""
        if unconnected_gradients not in ("none", "zero"):
            raise bad_value(f'unconnected_gradients must be "none" or "zero"; got {unconnected_gradients!r}.')
        leaves, skeleton = pick(primals, lambda leaf: isinstance(leaf, Tensor))
        targets = [_on_tape(leaf) for leaf in leaves]
        # As upstream, a tangent counts as computed with its op: the tapes that were open then see it.
        with use_context(self._parent or current_context()):
            found = _push_forward(self._tape, self._registry, targets, self._sources, self._directions)
            if unconnected_gradients == "zero":
                found = [or_zeros(tangent, y.spec) for tangent, y in zip(found, targets, strict=True)]
        return skeleton.fill([None if tangent is None else box(tangent) for tangent in found], keep_rest=False)


def _on_tape(tensor: Tensor) -> Handle | StateCell:
    return cell_of(tensor) if isinstance(tensor, Variable) else tensor.handle
