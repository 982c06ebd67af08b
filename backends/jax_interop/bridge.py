"""The bridge to JAX: the one place where JAX differentiates for us, and where it is shown our gradients."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import jax

from unified_api.backends.compiler.executable import Executable
from unified_api.backends.compiler.signatures import is_wide
from unified_api.backends.jax_interop.jaxprs import Closed, conjugated, make_closed, spec_of_variable
from unified_api.backends.kernels import KERNELS, kernel
from unified_api.backends.kernels.lowering import kernels_replaced, lower
from unified_api.core import dtypes
from unified_api.core.caches import clear_caches
from unified_api.core.cell import FAILURE
from unified_api.core.errors import FailedPreconditionError, UnimplementedError
from unified_api.core.graph import Graph
from unified_api.core.op import forget_ops
from unified_api.core.spec import Spec


class Source(NamedTuple):
    """A Python function, and the positions of its inputs that one of its custom rules closes over."""

    function: Callable[..., Sequence[Any]]
    closed_over: Collection[int] = ()


def as_one_function(closed: Closed, name: str, source: Source | None = None) -> JaxFunction:
    """A jaxpr as the attribute of an op, whose inputs begin with the arrays that it closed over.

    With `source`, the Python function that it was traced from, JAX differentiates that in its place.
    """
    jaxpr, count = closed.jaxpr, len(closed.constants)
    specs = [spec_of_variable(y) for y in jaxpr.outvars]
    if closed.constants:
        # They may be tracers, or large, and some versions of JAX keep them in the jaxpr. This one has none.
        values = [x.aval for x in (*jaxpr.constvars, *jaxpr.invars)]
        closed = make_closed(functools.partial(_evaluate, jaxpr, len(closed.constants)), values, is_wide=True)
    evaluate = functools.partial(_evaluate, closed.jaxpr, len(closed.constants), *closed.constants)
    if source is not None:
        again = functools.partial(_run_again, source.function, count, specs)
        source = Source(again, [count + at for at in source.closed_over])
    return JaxFunction(evaluate, name, specs, source)


def _run_again(source: Callable[..., Sequence[Any]], skipped: int, specs: Sequence[Spec], *arrays: Any) -> list[Any]:
    return [
        y.astype(spec.dtype) for y, spec in zip(map(jax.numpy.asarray, source(*arrays[skipped:])), specs, strict=True)
    ]


def _evaluate(jaxpr: Any, constant_count: int, *arrays: Any) -> Sequence[Any]:
    return jax.core.eval_jaxpr(jaxpr, arrays[:constant_count], *arrays[constant_count:])


class JaxFunction:
    """A traced JAX function of flat arrays: the attribute of a `JaxFunction` op."""

    def __init__(
        self,
        function: Callable[..., Sequence[Any]],
        name: str,
        output_specs: Sequence[Spec],
        source: Source | None = None,
    ) -> None:
        self._function, self._source = function, source or Source(function)
        self._name = name
        self.output_specs = tuple(output_specs)
        self._pullbacks: dict[Any, JaxFunction] = {}

    def __call__(self, *arrays: Any) -> Sequence[Any]:
        return self._function(*arrays)

    def __repr__(self) -> str:
        return self._name

    def pullback(self, input_specs: Sequence[Spec], needed: Sequence[bool], present: Sequence[bool]) -> JaxFunction:
        """The function from the inputs and the `present` output gradients to the `needed` input gradients."""
        if any(needed[at] for at in self._source.closed_over):
            raise FailedPreconditionError(
                f"A custom rule in {self._name} closes over an array whose gradient is needed, and gives none for it. "
                "Make that array an argument of the function that has the rule, or stop its gradient."
            )
        key = (tuple(needed), tuple(present))
        if key not in self._pullbacks:
            specs = [spec for spec, need in zip(input_specs, needed, strict=True) if need]
            function = functools.partial(_pull_back, self._source.function, *key)
            self._pullbacks[key] = JaxFunction(function, f"gradient of {self._name}", specs)
        return self._pullbacks[key]


def _pull_back(
    function: Callable[..., Sequence[Any]], needed: Sequence[bool], present: Sequence[bool], *arrays: Any
) -> list[Any]:
    inputs, gradients = arrays[: len(needed)], arrays[len(needed) :]

    def of_needed(*chosen: Any) -> list[Any]:
        remaining = iter(chosen)
        outputs = function(*[next(remaining) if need else x for x, need in zip(inputs, needed, strict=True)])
        return [y for y, is_present in zip(outputs, present, strict=True) if is_present]

    try:
        _, pullback = jax.vjp(of_needed, *[x for x, need in zip(inputs, needed, strict=True) if need])
    except NotImplementedError as error:
        raise UnimplementedError(
            f"Neither this library nor JAX has a derivative here. JAX says: {error}. Give the function that "
            "makes this call a ua.custom_gradient, or pass its arguments through ua.stop_gradient."
        ) from error
    return conjugated(pullback(conjugated(gradients)))


def lower_for_jax(graph: Graph, arrays: Sequence[Any], name: str) -> Sequence[Any]:
    """The graph's outputs, as JAX code that JAX can transform, with custom gradients as `jax.custom_vjp`."""
    function = functools.partial(_lower_with_custom_gradients, graph)
    if any(isinstance(array, jax.core.Tracer) for array in arrays) or not is_wide(graph):
        return Executable(function, name, graph.size, is_wide(graph)).call_on_tracers(arrays)
    with jax.enable_x64(True):
        return function(*arrays)


def _lower_with_custom_gradients(graph: Graph, *arrays: Any) -> Sequence[Any]:
    with kernels_replaced({"CustomGradient": _custom_vjp}):
        return lower(graph, arrays)


def _custom_vjp(
    *arrays: Any,
    name: str,
    result_count: int,
    source_count: int,
    backward: Any,
    given: tuple[bool, ...],
    forward: Graph | None = None,
    state: Any = None,
) -> Sequence[Any]:
    if hasattr(backward, "in_jax"):  # it came from JAX
        outputs: Sequence[Any] = backward.in_jax(*arrays[result_count : result_count + source_count])
        return outputs

    @jax.custom_vjp
    def identity(results: Any, sources: Any, closure: Any) -> Any:
        return results

    def keep(results: Any, sources: Any, closure: Any) -> Any:
        outputs = identity(results, sources, closure)
        return outputs, (outputs, sources, closure)

    def pull(kept: Any, cotangents: Any) -> Any:
        if backward is None:
            raise UnimplementedError(f"The gradient of {name} calls itself, and was not traced to this order.")
        if not isinstance(backward, Graph):
            backward()  # raises what the gradient function raised while it was traced
        if state and (changed := [cell for cell in state[1] if cell is not FAILURE]):
            raise UnimplementedError(
                f"The gradient of {name} changes the {changed[0]}, which it cannot do inside a JAX transform. "
                "Take the gradient with a tape or ua.grad."
            )
        outputs, sources, closure = kept
        present = [dtypes.is_inexact(y.dtype) for y in outputs]
        gradients = conjugated([g for g, is_present in zip(cotangents, present, strict=True) if is_present])
        found = iter(_lower_with_custom_gradients(backward, *gradients, *outputs, *closure))
        ours = [next(found) if is_given else None for is_given in given]
        if forward is not None:
            captured = [at >= len(given) and dtypes.is_inexact(x.dtype) for at, x in enumerate(sources)]
            again = functools.partial(_lower_with_custom_gradients, forward)
            found = iter(_pull_back(again, captured, present, *sources, *gradients))
            ours += [next(found) if is_captured else None for is_captured in captured[len(given) :]]
        ours += [None] * (source_count - len(ours))
        return None, [None if g is None else conjugated([g])[0] for g in ours], None

    identity.defvjp(keep, pull)
    split = result_count + source_count
    results: Sequence[Any] = identity(
        list(arrays[:result_count]), list(arrays[result_count:split]), list(arrays[split:])
    )
    return results


_user_ops: set[str] = set()


def add_user_kernel(op_type: str, function: Callable[..., Any], replace: bool) -> None:
    """Adds a kernel that may leave dtypes to JAX's defaults: it gets 64 bits only for 64-bit inputs."""

    @functools.wraps(function)
    def run(*arrays: Any, **attrs: Any) -> Any:
        with jax.enable_x64(any(dtypes.is_wide(array.dtype) for array in arrays)):
            return function(*arrays, **attrs)

    if replace and op_type in _user_ops:
        del KERNELS[op_type]
        forget_ops(op_type)
        clear_caches()  # a trace of JAX code that called the op holds its old kernel, and no op
    kernel(op_type, is_foreign=True)(run)
    _user_ops.add(op_type)
