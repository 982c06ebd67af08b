"""The rule of each op type."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from unified_api.core.caches import Cache
from unified_api.core.context import AbstractContext, use_context
from unified_api.core.errors import AlreadyExistsError, InvalidArgumentError, InvalidTypeError, NotFoundError, bad_type
from unified_api.core.handle import AbstractTensorHandle, Handle
from unified_api.core.op import op_of
from unified_api.core.upstream import ALIASES
from unified_api.ops.convert import apply, to_handle
from unified_api.ops.tensor import Tensor, boxes
from unified_api.tape.masking import Masking as Masking
from unified_api.tape.masking import Routing
from unified_api.tape.outside_values import guarding, guarding_handles
from unified_api.tape.scaling import Scaling

Gradients: TypeAlias = Sequence[Handle | None]
GradientFunction: TypeAlias = Callable[[AbstractContext, Gradients], Gradients]
Factory: TypeAlias = Callable[["ForwardOperation"], Any]
_Factory = TypeVar("_Factory", bound=Factory)

# True during a plain backward pass whose result will count only if it is finite: see passes.py.
on_trial: ContextVar[bool] = ContextVar("on trial", default=False)
_NAN_IF_EXTREME = op_of("NanIfExtreme")


@dataclass(slots=True)
class ForwardOperation:
    """An op that has run. `inputs` and `outputs` are handles for `register`, and tensors for `rule`."""

    op_type: str
    inputs: Sequence[Any]
    outputs: Sequence[Any]
    attrs: Mapping[str, Any]
    registry: GradientRegistry | None = None


class Selective:
    """A backward function `(needed, *gradients)` that wants to know which inputs' gradients are needed."""

    def __init__(self, function: Callable[..., Sequence[Any]]) -> None:
        self.function = function


class WithMasks(Selective):
    """A backward function in handles, `(need, gradients, masks) -> (gradients, masks)`, that deals with masks."""

    def __init__(self, with_masks: Callable[[Any, Gradients, Gradients], tuple[Gradients, Gradients]]) -> None:
        self.with_masks = with_masks

    def function(self, needed: Sequence[int], *gradients: Tensor | None) -> Sequence[Any]:
        handles = [None if g is None else g.handle for g in gradients]
        return boxes(self.with_masks([bool(need) for need in needed], handles, [None] * len(handles))[0])


class Dividing:
    """The backward function `divide(g, *operands())`, which shows its operands so that ranges.py can scale them.

    They are a numerator, where the rule has one, and the divisor.
    """

    __slots__ = ("divide", "operands")

    def __init__(self, operands: Callable[[], Sequence[Tensor]], divide: Callable[..., Tensor]) -> None:
        self.operands, self.divide = operands, divide

    def __call__(self, g: Tensor) -> Tensor:
        *others, divisor = self.operands()
        # A huge divisor could make the gradient a plausible 0. NaN sends it to the careful pass.
        return self.divide(g, *others, apply(_NAN_IF_EXTREME, divisor) if on_trial.get() else divisor)


def call_backward(backward: Any, needed: Sequence[int], gradients: Sequence[Tensor | None]) -> list[Any]:
    """Calls what a rule in tensors returned, in whichever of its forms."""
    if isinstance(backward, (tuple, list)):
        results: Any = []
        for part, need in zip(backward, needed):  # noqa: B905
            g = part(*gradients) if need and part is not None else None
            results.append(g.handle if type(g) is Tensor else None if g is None else to_handle(g))
        return results  # type: ignore[no-any-return]
    results = backward.function(needed, *gradients) if isinstance(backward, Selective) else backward(*gradients)
    if type(results) is Tensor:
        return [results.handle]
    results = results if isinstance(results, (tuple, list)) else [results]
    return [g.handle if type(g) is Tensor else None if g is None else to_handle(g) for g in results]


class TensorGradient:
    """The gradient function, in handles, for what a rule in tensors returned."""

    __slots__ = ("_input_count", "_is_floating", "backward")

    def __init__(self, backward: Any, input_count: int, is_floating: Sequence[bool] = ()) -> None:
        self.backward = backward
        self._is_floating = is_floating
        self._input_count = input_count

    def __call__(self, ctx: AbstractContext, grad_outputs: Gradients) -> Gradients:
        with use_context(ctx):
            return self.only(self._is_floating or [True] * self._input_count, grad_outputs)

    def only(self, needed: Sequence[int], grad_outputs: Gradients) -> Gradients:
        """Runs in the current context, and may give None for inputs that are not needed."""
        return call_backward(self.backward, needed, boxes(grad_outputs))

    def restricted_to(self, tracked: Sequence[bool]) -> TensorGradient:
        """Drops the functions of inputs that can never be needed, and with them what only they keep."""
        if False in tracked and isinstance(self.backward, (tuple, list)) and len(self.backward) == len(tracked):
            self.backward = [part if keep else None for part, keep in zip(self.backward, tracked, strict=True)]
        return self


def checked_gradients(op_type: str, results: Any, count: int) -> Gradients:
    """What a user's gradient function gave for an op of this many inputs."""
    if not isinstance(results, tuple | list) or len(results) != count:
        raise InvalidArgumentError(
            f"The rule for {op_type} must give a gradient, or None, for each of its {count} inputs; "
            f"it gave {len(results) if isinstance(results, tuple | list) else repr(results)}."
        )
    for result in results:
        if result is not None and not isinstance(result, AbstractTensorHandle):
            raise InvalidTypeError(
                f"The gradient function of {op_type} must give handles; it gave a {type(result).__name__}. "
                "Return tensor.handle, or write the rule in tensors with registry.rule."
            )
    return results


class InTensors:
    """The factory, in handles, for a rule in tensors."""

    def __init__(self, rule: Factory) -> None:
        self.rule = rule

    def __call__(self, op: ForwardOperation) -> TensorGradient:
        inputs = op.inputs
        backward = self.rule(ForwardOperation(op.op_type, boxes(inputs), boxes(op.outputs), op.attrs, op.registry))
        if not (callable(backward) or isinstance(backward, (tuple, list, Selective))):
            raise bad_type(
                f"the rule for {op.op_type} must return a function of the outputs' gradients, "
                f"as in `return lambda g: ...`; it returned {backward!r}."
            )
        return TensorGradient(backward, len(inputs), [x.spec.is_inexact for x in inputs])


@dataclass(frozen=True)
class Rule:
    """`factory` is None for an op that is not differentiable."""

    factory: Factory | None
    masking: Masking = Masking.OPAQUE
    scaling: Scaling = Scaling()  # noqa: RUF009  (it is frozen)
    routing: Routing = Routing.NONE
    # The inputs of which the result is a multiple, so that it counts as zero where one of them is.
    multiple_of: tuple[int, ...] = ()
    # A built-in rule is a pure function of shapes, dtypes and attributes, whose factory runs no op. So
    # the tape may call it late, or once for many steps. A user's rule is called every time.
    is_builtin: bool = False
    # Whether a built-in rule looks at values after all, so that its ops must not be remembered.
    inspects_values: bool = False


UNDECLARED = Rule(None)


class GradientRegistry:
    """Maps op types to the factories of their gradient functions."""

    def __init__(self) -> None:
        self.rules: dict[str, Rule] = {}
        # The tape's cache of how to record each op under these rules.
        self.plans: Cache[Any] = Cache(4096)

    def register(self, op_type: str, factory: Factory, replace: bool = False) -> None:
        """Sets `factory(forward_op)`, which returns a function `(ctx, grad_outputs) -> grad_inputs`."""
        if not callable(factory):
            raise bad_type(f"the factory for {op_type} must be callable; got {factory!r}.")
        factory = factory if isinstance(factory, InTensors) else guarding_handles(factory)
        replaced = self.find(op_type)
        is_elementwise = replaced is not None and replaced.masking.is_elementwise
        self._set(op_type, Rule(factory, Masking.ELEMENTWISE if is_elementwise else Masking.OPAQUE), replace)

    def register_not_differentiable(self, op_type: str, replace: bool = False) -> None:
        """Marks an op through which no gradient flows."""
        self._set(op_type, Rule(None, is_builtin=True), replace)

    def rule(self, op_type: str, replace: bool = False) -> Callable[[_Factory], _Factory]:
        """A decorator like `register`, for a rule in tensors.

        The rule takes the forward op. It returns a function from the gradient of each output (None if that
        is unused) to those of the inputs; or a tuple of one such function, or None, per input.
        """

        def register(rule: _Factory) -> _Factory:
            self.register(op_type, InTensors(guarding(rule)), replace)
            return rule

        return register

    def lookup(self, forward_op: ForwardOperation) -> GradientFunction:
        """The gradient function of an op that has run."""
        rule = self.find(forward_op.op_type)
        if rule is None:
            raise missing_rule(forward_op.op_type)
        if rule.factory is None:
            count = len(forward_op.inputs)
            return lambda ctx, grad_outputs: [None] * count
        if forward_op.registry is None:
            forward_op.registry = self
        function: GradientFunction = rule.factory(forward_op)
        return function

    def copy(self) -> GradientRegistry:
        """A registry with the same rules, which can be changed without changing this one."""
        duplicate = GradientRegistry()
        duplicate.rules = dict(self.rules)
        return duplicate

    def find(self, op_type: str) -> Rule | None:
        return self.rules.get(ALIASES.get(op_type, op_type))

    def _set(self, op_type: str, rule: Rule, replace: bool) -> None:
        if self.find(op_type) is not None and not replace:
            raise AlreadyExistsError(f"{op_type} has a gradient rule already; pass replace=True to change it.")
        # A new dict, by which a compiled function notices the change.
        self.rules = {**self.rules, ALIASES.get(op_type, op_type): rule}
        self.plans.clear()

    def is_all_builtin(self) -> bool:
        return all(rule.is_builtin for rule in self.rules.values())


def missing_rule(op_type: str, place: str = "") -> NotFoundError:
    return NotFoundError(
        f"The gradient passes through {op_type}{place}, which has no rule. Give it one with "
        "registry.rule or registry.register, or mark it with registry.register_not_differentiable."
    )


_default = GradientRegistry()


def default_registry() -> GradientRegistry:
    """The registry with the built-in rules, which tapes use unless given another."""
    return _default


def rule(
    op_type: str, masking: Masking = Masking.OPAQUE, scaling: Scaling = UNDECLARED.scaling, **facts: Any
) -> Callable[[_Factory], _Factory]:
    """Declares a built-in rule, with all that the tape knows of its op; see `GradientRegistry.rule` and `Rule`."""

    def register(function: _Factory) -> _Factory:
        _default._set(op_type, Rule(InTensors(function), masking, scaling, is_builtin=True, **facts), replace=False)
        return function

    return register


def not_differentiable(*op_types: str, **facts: Any) -> None:
    for op_type in op_types:
        _default._set(op_type, Rule(None, is_builtin=True, **facts), replace=False)
