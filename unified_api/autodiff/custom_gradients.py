"""Functions that say what their own gradient is."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from operator import is_
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, cast, overload

from jax.tree_util import tree_leaves

from unified_api.autodiff.pauses import stop_gradient
from unified_api.compiling.bodies import boxed_like, new_trace_of_users_code
from unified_api.compiling.recording import Recording, Substituting
from unified_api.compiling.wrapped import P, R
from unified_api.core import dtypes
from unified_api.core.cell import StateCell
from unified_api.core.context import AbstractContext, Model, current_context, use_context
from unified_api.core.errors import InvalidArgumentError, InvalidTypeError, UnknownShapeError
from unified_api.core.handle import Handle, Literal
from unified_api.core.op import IDENTITY, Op, op_of
from unified_api.core.scopes import Choice
from unified_api.ops.autocasting import without_autocast
from unified_api.ops.convert import box_type, cast_handle, to_handle
from unified_api.ops.tensor import Tensor, box
from unified_api.ops.variable import variable_of
from unified_api.pytrees.trees import is_array, is_numeric, pick, tree_flatten
from unified_api.tape.nested import or_zeros, taped
from unified_api.tape.outside_values import OutsideValues
from unified_api.tape.registry import GradientRegistry, Gradients

if TYPE_CHECKING:
    from unified_api.compiling.wrapped import Like

# A gradient function may call the function it belongs to, and a trace has to stop somewhere.
_HIGHEST_TRACED_ORDER = 4
_traced_order: ContextVar[int] = ContextVar("traced_order", default=0)


class _Decorator(Protocol):
    def __call__(self, f: Callable[P, tuple[R, Any]], /) -> Like[P, R]: ...


@overload
def custom_gradient(f: Callable[P, tuple[R, Any]]) -> Like[P, R]: ...
@overload
def custom_gradient(f: None = None) -> _Decorator: ...
def custom_gradient(f: Callable[..., Any] | None = None) -> Any:
    """A decorator for a function `f` that returns `(result, grad_fn)`.

    `grad_fn` takes the gradient of each leaf of the result, and returns that of each argument, or None. If it takes
    `variables` and `f` reads trainable variables, it is given those and returns a pair: the arguments' gradients
    and a list of theirs. Any other tensor or variable that `f` closes over gets its ordinary gradient.

    >>> @ua.custom_gradient
    ... def rounded(x):
    ...     return ua.round(x), lambda g: g
    >>> ua.value_and_grad(rounded)(2.25)
    (Tensor(2., dtype=float32), Tensor(1., dtype=float32))
    """
    if f is None:
        return custom_gradient

    signature = inspect.signature(f)

    @functools.wraps(f)
    def with_custom_gradient(*args: Any, **kwargs: Any) -> Any:
        return _CustomCall(f, signature.bind(*args, **kwargs)).run()

    return with_custom_gradient


def grad_pass_through(f: Callable[P, R]) -> Like[P, R]:
    """`f` with the gradient of the identity: each array argument gets that of the result in its place.

    Nothing else that `f` reads gets any.

    >>> ua.value_and_grad(lambda x: 3 * ua.grad_pass_through(ua.round)(x))(2.25)
    (Tensor(6., dtype=float32), Tensor(3., dtype=float32))
    """

    def passing(*args: Any, **kwargs: Any) -> Any:
        return stop_gradient(f(*args, **kwargs)), lambda *gradients: gradients

    passing.__name__ = getattr(f, "__name__", type(f).__name__)
    return cast("Like[P, R]", functools.update_wrapper(custom_gradient(passing), f, updated=()))


@dataclass(frozen=True)
class _Untraceable:
    """In place of a gradient function that raised as it was traced. Only a backward pass needs it."""

    description: str
    error: Exception = field(compare=False, repr=False)

    def __call__(self, *args: Any) -> Gradients:
        raise self.error


class _State(NamedTuple):
    """The cells of a traced gradient function. A plain tuple would count as a shape, by which no plan is told apart."""

    reads: tuple[StateCell, ...]
    writes: tuple[StateCell, ...]


class _CustomCall:
    def __init__(self, function: Callable[..., Any], bound: inspect.BoundArguments) -> None:
        self.function = function
        self.name: str = getattr(function, "__name__", type(function).__name__)
        # In the order of the parameters, however they were passed.
        self.keywords = list(bound.kwargs)
        self.arguments = [*bound.args, *bound.kwargs.values()]
        self.parameter_count = len(bound.signature.parameters)

    def run(self) -> Any:
        ctx = current_context()
        leaves, skeleton = pick(self.arguments)
        # Copies, to tell an argument from the same tensor used through the closure.
        own = [ctx.run(IDENTITY, (leaf.handle if isinstance(leaf, Tensor) else to_handle(leaf),))[0] for leaf in leaves]
        given = skeleton.fill([box_type(leaf)(handle) for leaf, handle in zip(leaves, own, strict=True)])
        self.layouts = _layouts(given, self.parameter_count)
        self.leaf_counts = [len(_leaves(argument)) for argument in given]
        split = len(given) - len(self.keywords)
        self.outside = OutsideValues(ctx, self.function)
        recording = Recording(ctx, ctx, own)
        with use_context(self.outside.watching(recording)):
            returned = self.function(*given[:split], **dict(zip(self.keywords, given[split:], strict=True)))
            if not (isinstance(returned, tuple) and len(returned) == 2 and callable(returned[1])):
                raise InvalidTypeError(f"{self.name} has a custom gradient, so it must return (result, grad_fn).")
            values, result_skeleton = pick(returned[0], is_numeric)
            results = [to_handle(value) for value in values]
        self.grad_fn, self.arguments = returned[1], []
        self.structures = skeleton.structure, result_skeleton.structure
        recording.note_inputs(results)
        outputs = ctx.run(*self._op(recording, own, results))
        return result_skeleton.fill(map(boxed_like, values, outputs))

    def _op(self, recording: Recording, own: list[Handle], results: list[Handle]) -> tuple[Op, list[Handle]]:
        self.values_read = {cell: reads[0] for cell, reads in recording.reads.items()}
        self.takes_variables = _parameter_for_variables(self.grad_fn)
        self.cells = [c for c in recording.reads if self.takes_variables and c.trainable and c.spec.is_inexact]
        made = recording.made | self.outside.returned
        self.made_results = {y.id: at for at, y in enumerate(results) if y.id in made}
        declared = [*own, *[self.values_read[cell] for cell in self.cells]]
        self.specs = [x.spec for x in declared]
        # Later reads of a variable that grad_fn answers for are declared too, with no gradient of their own.
        later = {x.id: x for cell in self.cells for x in recording.reads[cell] if x.id != self.values_read[cell].id}
        covered = {x.id for x in declared} | set(later)
        captured = [x for x in recording.inputs.values() if x.id not in covered]
        sources = [*declared, *later.values(), *captured]
        self.declared_count = len(declared) + len(later)
        has_captures = any(x.spec.is_inexact and type(x) is not Literal for x in captured)
        forward = recording.replayer(sources, results) if has_captures else None
        # With `**kwargs`, grad_fn may leave the variables their ordinary gradients.
        self.ordinary: tuple[Model, list[Handle]] | None = None
        if self.cells and self.takes_variables and self.takes_variables.kind is inspect.Parameter.VAR_KEYWORD:
            self.ordinary = recording.replayer(sources, results), sources
        attrs = {"name": self.name, "result_count": len(results), "source_count": len(sources)}
        if not recording.is_tracing:
            attrs.update(backward=self.backward, given=(True,) * self.declared_count, forward=forward)
            return Op("CustomGradient", attrs, is_transient=True), [*results, *sources]
        closure = self._trace_backward(results, attrs)
        if forward is not None:
            attrs["forward"] = recording.trace(forward, [x.spec for x in sources], self.name).graph
        return op_of("CustomGradient", **attrs), [*results, *sources, *closure]

    @without_autocast
    def _trace_backward(self, results: Sequence[Handle], attrs: dict[str, Any]) -> list[Handle]:
        """Puts the backward graph in `attrs`, and gives what it captured."""
        attrs.update(backward=None, given=(True,) * self.declared_count)
        if _traced_order.get() >= _HIGHEST_TRACED_ORDER:
            return []
        specs = [y.spec for y in results]
        count = sum(spec.is_inexact for spec in specs)

        def model(ctx: AbstractContext, values: Sequence[Handle]) -> list[Handle]:
            gradients = iter(values[:count])
            found = self.backward((), [next(gradients) if s.is_inexact else None for s in specs], values[count:], None)
            attrs["given"] = tuple(g is not None for g in found)
            return [g for g in found if g is not None]

        try:
            with Choice(_traced_order, _traced_order.get() + 1):
                inputs = [*[spec for spec in specs if spec.is_inexact], *specs]
                tracing = new_trace_of_users_code(current_context(), f"the gradient of {self.name}")
                with tracing.active():
                    function = tracing.finalize(model(tracing, [tracing.add_input(spec) for spec in inputs]))
        except UnknownShapeError:
            raise  # the whole function is then traced for each shape
        except Exception as error:
            attrs.update(backward=_Untraceable(repr(error), error), given=(True,) * self.declared_count)
            return []
        attrs["backward"] = function.graph
        if function.reads:
            attrs["state"] = _State(tuple(function.reads), tuple(function.writes))
        return function.closure(current_context())

    def backward(
        self, needed: Sequence[bool], gradients: Gradients, outputs: Sequence[Handle], registry: GradientRegistry | None
    ) -> Gradients:
        # Where grad_fn uses a result, the next order comes from grad_fn too. Variables are as they were read.
        results = {identity: outputs[at] for identity, at in self.made_results.items()}
        ctx, uses = current_context(), self.outside.uses(self.grad_fn)
        # A seed may be a literal, which would be taken for a number of grad_fn's own.
        own = [ctx.run(IDENTITY, (g,))[0] if type(g) is Literal else g for g in gradients]
        filled = [box(or_zeros(g, y.spec)) for g, y in zip(own, outputs, strict=True)]
        with use_context(Substituting(uses.watching(ctx), results, self.values_read)):
            of_arguments, of_variables = self._call_grad_fn(filled)
            self._check_order(filled, of_arguments)
            found = [*self._per_tensor(of_arguments), *(of_variables or ())]
            checked = [None if g is None else self._checked(at, g) for at, g in enumerate(found)]
        if of_variables is None and self.ordinary is not None:
            model, sources = self.ordinary
            wanted = [len(checked) <= at < self.declared_count for at in range(len(sources))]
            checked += taped(model, sources, wanted, registry)[1](ctx, gradients)[len(checked) : self.declared_count]
        return uses.guarded(self.name, [*checked, *[None] * (self.declared_count - len(checked))])

    def _call_grad_fn(self, gradients: Sequence[Tensor]) -> tuple[Any, Sequence[Any] | None]:
        parameter = self.takes_variables
        is_optional = parameter is not None and parameter.kind is parameter.VAR_KEYWORD
        if parameter is None or not (self.cells or (parameter.default is parameter.empty and not is_optional)):
            return self.grad_fn(*gradients), None
        variables = [variable_of(cell) for cell in self.cells]
        try:
            returned = self.grad_fn(*gradients, variables=variables)
        except TypeError as error:
            # It has passed its keywords on to a function that does not take this one.
            if not (is_optional and "unexpected keyword argument 'variables'" in str(error)):
                raise
            return self.grad_fn(*gradients), None
        is_pair = (
            isinstance(returned, tuple | list) and len(returned) == 2 and len(_leaves(returned[1])) == len(variables)
        )
        if is_optional and not (
            is_pair and isinstance(returned[1], tuple | list) and len(_leaves(returned[0])) in self.layouts
        ):
            return returned, None
        if not is_pair:
            raise InvalidArgumentError(
                f"The gradient of {self.name} takes `variables`, so it must return a pair: the gradients of the "
                f"arguments, and a list with one for each of the {len(self.cells)} variables."
            )
        return returned[0], _leaves(returned[1])

    def _check_order(self, given: Sequence[Tensor], returned: Any) -> None:
        """grad_fn may iterate over a dict argument, whose order is not that of gradients passed by position."""
        of_arguments, of_result = self.structures
        if of_arguments.is_sorted() or all(map(is_, _leaves(returned), given)):
            return
        if not (of_result.is_sorted() and tree_flatten(returned)[1].orders):
            raise InvalidArgumentError(
                f"{self.name} takes a dict whose keys are not in sorted order, but the gradients that its grad_fn "
                "takes or returns by position are in that order. Return a dict of gradients for a dict argument, "
                "and give the results as a tuple or with sorted keys."
            )

    def _per_tensor(self, returned: Any) -> list[Any]:
        """What grad_fn returned, as one gradient for each tensor among the arguments."""
        if isinstance(returned, tuple | list) and len(returned) == len(self.leaf_counts):
            returned = [[None] * count if g is None else g for g, count in zip(returned, self.leaf_counts, strict=True)]
        flat = _leaves(returned)
        positions = self.layouts.get(len(flat))
        if positions is None:
            raise InvalidArgumentError(
                f"The gradient of {self.name} returned {len(flat)} values for {sum(self.leaf_counts)} arguments; "
                "return one for each, with None for those that have no gradient."
            )
        return [None if place is None else flat[place] for place in positions]

    def _checked(self, position: int, gradient: Any) -> Handle | None:
        spec = self.specs[position]
        if not spec.is_inexact:
            return None
        handle = to_handle(gradient) if is_array(gradient) else to_handle(gradient, spec.dtype)
        if handle.spec.shape != spec.shape:
            raise InvalidArgumentError(
                f"The gradient of {self.name} has shape {handle.spec.shape} for input {position}, whose shape is "
                f"{spec.shape}. Return that shape; sum over the axes along which the input was broadcast."
            )
        return current_context().run(IDENTITY, (cast_handle(handle, spec.dtype),))[0]


def _parameter_for_variables(grad_fn: Callable[..., Any]) -> inspect.Parameter | None:
    parameters = inspect.signature(grad_fn).parameters
    return parameters.get("variables") or next((p for p in parameters.values() if p.kind is p.VAR_KEYWORD), None)


def _leaves(tree: Any) -> list[Any]:
    return list(tree_leaves(tree, is_leaf=lambda leaf: leaf is None))


def _layouts(arguments: Sequence[Any], parameter_count: int) -> dict[int, list[int | None]]:
    """By the number of gradients returned, the place among them of each tensor's.

    grad_fn may answer for every argument, defaults too; or for the tensors only; or for the floating ones only.
    """
    leaves = _leaves(arguments)
    tensors = [(at, leaf) for at, leaf in enumerate(leaves) if isinstance(leaf, Tensor)]
    floating = [at for at, leaf in tensors if dtypes.is_inexact(leaf.dtype)]
    layouts: dict[int, list[int | None]] = {
        len(floating): [floating.index(at) if at in floating else None for at, _ in tensors],
        len(tensors): list(range(len(tensors))),
    }
    for defaults in range(max(parameter_count - len(arguments), 0) + 1):
        layouts[len(leaves) + defaults] = [at for at, _ in tensors]
    return layouts
