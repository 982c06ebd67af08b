"""Functions that say what their own gradient is, or that it is to be recomputed."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Protocol, cast, overload

from jax.tree_util import tree_leaves

from unified_api.compiling.bodies import trace_body
from unified_api.compiling.recording import Recording, Substituting
from unified_api.compiling.wrapped import P, R
from unified_api.core import dtypes
from unified_api.core.context import AbstractContext, current_context, use_context
from unified_api.core.errors import InvalidArgumentError, InvalidTypeError
from unified_api.core.handle import Handle, Literal
from unified_api.core.op import IDENTITY, Op, op_of
from unified_api.ops.convert import box_type, cast_handle, to_handle
from unified_api.ops.tensor import Tensor, box
from unified_api.ops.variable import variable_of
from unified_api.pytrees.trees import is_array, is_numeric, pick
from unified_api.tape.nested import or_zeros, trace_pure
from unified_api.tape.registry import GradientRegistry, Gradients
from unified_api.tape.rules.control_flow import recomputed_gradients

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
    """A decorator for a function that returns `(result, grad_fn)`.

    `grad_fn` takes the gradient of each leaf of the result, and returns that of each argument, or None. If it has
    a `variables` parameter and `f` reads trainable variables, it is given those and returns a pair: the arguments'
    gradients and a list of theirs. Any other tensor or variable that `f` closes over gets its ordinary gradient.
    """
    if f is None:
        return custom_gradient

    @functools.wraps(f)
    def with_custom_gradient(*args: Any, **kwargs: Any) -> Any:
        return _CustomCall(f, args, kwargs).run()

    return with_custom_gradient


class _CustomCall:
    def __init__(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.function = function
        self.name: str = getattr(function, "__name__", type(function).__name__)
        # In the order of the parameters, however they were passed.
        bound = inspect.signature(function).bind(*args, **kwargs)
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
        recording = Recording(ctx, ctx, own)
        with use_context(recording):
            returned = self.function(*given[:split], **dict(zip(self.keywords, given[split:], strict=True)))
            if not (isinstance(returned, tuple) and len(returned) == 2 and callable(returned[1])):
                raise InvalidTypeError(f"{self.name} has a custom gradient, so it must return (result, grad_fn).")
            values, result_skeleton = pick(returned[0], is_numeric)
            results = [to_handle(value) for value in values]
        self.grad_fn, self.arguments = returned[1], []
        recording.note_inputs(results)
        outputs = ctx.run(*self._op(recording, own, results))
        return result_skeleton.fill(map(box, outputs))

    def _op(self, recording: Recording, own: list[Handle], results: list[Handle]) -> tuple[Op, list[Handle]]:
        self.values_read = {cell: reads[0] for cell, reads in recording.reads.items()}
        self.takes_variables = inspect.signature(self.grad_fn).parameters.get("variables")
        self.cells = [c for c in recording.reads if self.takes_variables and c.trainable and c.spec.is_inexact]
        self.made_results = {y.id: at for at, y in enumerate(results) if y.id in recording.made}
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
        attrs = {"name": self.name, "result_count": len(results), "source_count": len(sources)}
        if not recording.is_tracing:
            attrs.update(backward=self.backward, given=(True,) * self.declared_count, forward=forward)
            return Op("CustomGradient", attrs, is_transient=True), [*results, *sources]
        closure = self._trace_backward(results, attrs)
        if forward is not None:
            attrs["forward"] = recording.trace(forward, [x.spec for x in sources], self.name).graph
        return op_of("CustomGradient", **attrs), [*results, *sources, *closure]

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

        token = _traced_order.set(_traced_order.get() + 1)
        try:
            function = trace_pure(model, [*[s for s in specs if s.is_inexact], *specs], f"the gradient of {self.name}")
        finally:
            _traced_order.reset(token)
        attrs["backward"] = function.graph
        return function.closure(current_context())

    def backward(
        self, needed: Sequence[bool], gradients: Gradients, outputs: Sequence[Handle], registry: GradientRegistry | None
    ) -> Gradients:
        # Where grad_fn uses a result, the next order comes from grad_fn too. Variables are as they were read.
        results = {identity: outputs[at] for identity, at in self.made_results.items()}
        with use_context(Substituting(current_context(), results, self.values_read)):
            filled = [box(or_zeros(g, y.spec)) for g, y in zip(gradients, outputs, strict=True)]
            of_arguments, of_variables = self._call_grad_fn(filled)
            found = [*self._per_tensor(of_arguments), *of_variables]
            checked = [None if g is None else self._checked(at, g) for at, g in enumerate(found)]
        return [*checked, *[None] * (self.declared_count - len(checked))]

    def _call_grad_fn(self, gradients: Sequence[Tensor]) -> tuple[Any, Sequence[Any]]:
        parameter = self.takes_variables
        if parameter is None or not (self.cells or parameter.default is parameter.empty):
            return self.grad_fn(*gradients), []
        returned = self.grad_fn(*gradients, variables=[variable_of(cell) for cell in self.cells])
        if not (
            isinstance(returned, tuple | list) and len(returned) == 2 and len(_leaves(returned[1])) == len(self.cells)
        ):
            raise InvalidArgumentError(
                f"The gradient of {self.name} takes `variables`, so it must return a pair: the gradients of the "
                f"arguments, and a list with one for each of the {len(self.cells)} variables."
            )
        return returned[0], _leaves(returned[1])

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


def recompute_grad(f: Callable[P, R]) -> Callable[P, R]:
    """`f`, keeping only its inputs for the backward pass, which runs its ops again with the same random draws."""

    @functools.wraps(f)
    def recomputing(*args: Any, **kwargs: Any) -> Any:
        ctx = current_context()
        if ctx.is_tracing:
            function, values, _ = trace_body(lambda _: f(*args, **kwargs), getattr(f, "__name__", "body"))
            outputs = function.commit(ctx, ctx.run(op_of("Recompute", body=function.graph), function.closure(ctx)))
            return values.results(outputs)
        recording = Recording(ctx.without_tapes(), ctx, ())
        with use_context(recording):
            leaves, skeleton = pick(f(*args, **kwargs), is_numeric)
            results = [to_handle(leaf) for leaf in leaves]
        recording.note_inputs(results)
        sources = list(recording.inputs.values())
        return skeleton.fill(map(box, ctx.run(_recomputing_op(f, recording, sources, results), [*results, *sources])))

    return cast(Callable[P, R], recomputing)


def _recomputing_op(f: Any, recording: Recording, sources: Sequence[Handle], results: Sequence[Handle]) -> Op:
    model = recording.replayer(sources, results)

    def backward(
        needed: Sequence[bool], gradients: Gradients, outputs: Sequence[Handle], registry: GradientRegistry | None
    ) -> Gradients:
        return recomputed_gradients(model, sources, needed, gradients, registry)

    attrs = {"name": getattr(f, "__name__", "body"), "result_count": len(results), "source_count": len(sources)}
    return Op(
        "CustomGradient",
        {**attrs, "backward": backward, "given": (True,) * len(sources), "recomputes": True},
        is_transient=True,
    )
