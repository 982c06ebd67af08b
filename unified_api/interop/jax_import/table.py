"""The one table from JAX's primitives to our ops, and the walk over a jaxpr."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax

from unified_api.backends.jax_interop.bridge import JaxFunction
from unified_api.backends.jax_interop.jaxprs import (
    Closed,
    abstract,
    binding,
    is_literal,
    is_plain,
    line_of,
    make_closed,
    spec_of_variable,
)
from unified_api.core import dtypes
from unified_api.core.caches import Interner
from unified_api.core.errors import InvalidArgumentError, InvalidTypeError
from unified_api.core.handle import AbstractTensorHandle, Handle
from unified_api.core.spec import Spec
from unified_api.interop.jax_import.building import builder, run_multiple
from unified_api.interop.jax_import.discarded import is_in_backward_pass, keeping_zeros


class Equation:
    """An equation of a jaxpr. `e["axes"]` is a parameter, and `e.spec` the spec of its first output."""

    def __init__(self, jax_equation: Any) -> None:
        self.jax = jax_equation
        self.name: str = jax_equation.primitive.name
        self.params = jax_equation.params
        self.specs = [spec_of_variable(variable) for variable in jax_equation.outvars]

    def __getitem__(self, name: str) -> Any:
        return self.params[name]

    @property
    def spec(self) -> Spec:
        return self.specs[0]


# `translation(equation, *inputs)` adds ops and gives the outputs; or None, if no op of ours does just that.
Translation = Callable[..., Handle | Sequence[Handle] | None]
_Translation = TypeVar("_Translation", bound=Translation)
PRIMITIVES: dict[str, Translation] = {}
# Our ops do not compute with random keys, but these only pass them on.
_PASSING_KEYS: set[str] = set()


def primitive(*names: str, passes_keys: bool = False) -> Callable[[_Translation], _Translation]:
    def register(translation: _Translation) -> _Translation:
        PRIMITIVES.update(dict.fromkeys(names, translation))
        _PASSING_KEYS.update(names if passes_keys else ())
        return translation

    return register


class NotPlainError(Exception):
    """A jaxpr has values that no op of ours can hold, so it must stay whole."""


def import_jaxpr(closed: Closed, inputs: Sequence[Handle]) -> list[Handle]:
    """Adds the ops of a jaxpr to the graph that is being built."""
    jaxpr, building = closed.jaxpr, builder()
    equations = _needed(jaxpr)
    variables = [*jaxpr.constvars, *jaxpr.invars, *jaxpr.outvars]
    if not all(map(is_plain, variables + [x for e in equations for x in (*e.invars, *e.outvars)])):
        raise NotPlainError
    values = {x: building.known(c, spec_of_variable(x)) for x, c in zip(jaxpr.constvars, closed.constants, strict=True)}
    values.update(zip(jaxpr.invars, inputs, strict=True))

    def read(atom: Any) -> Handle:
        return building.known(atom.val, spec_of_variable(atom)) if is_literal(atom) else values[atom]

    outer, was_backward = building.line, building.is_in_backward_pass
    try:
        for equation in equations:
            building.line = line_of(equation, outer)
            building.is_in_backward_pass = building.follows_masks and (was_backward or is_in_backward_pass(equation))
            e, given = Equation(equation), [read(atom) for atom in equation.invars]
            outputs = _translated(e, given)
            if building.follows_masks:
                outputs = keeping_zeros(e.name, given, outputs, functools.partial(_translated, e))
            values.update(zip(equation.outvars, outputs, strict=True))
    finally:
        building.line, building.is_in_backward_pass = outer, was_backward
    return [read(atom) for atom in jaxpr.outvars]


def _needed(jaxpr: Any) -> list[Any]:
    used, kept = set(map(id, jaxpr.outvars)), []
    for equation in reversed(jaxpr.eqns):
        if equation.effects or not used.isdisjoint(map(id, equation.outvars)):
            used.update(map(id, equation.invars))
            kept.append(equation)
    return kept[::-1]


def inlined(function: Callable[..., Any], *inputs: Handle) -> list[Handle]:
    """Adds the ops of a JAX function: for a primitive that is most easily said in simpler ones."""
    is_wide = any(dtypes.is_wide(x.dtype) for x in inputs)
    return import_jaxpr(make_closed(function, [abstract(x.spec) for x in inputs], is_wide=is_wide), inputs)


def _translated(e: Equation, inputs: list[Handle]) -> Sequence[Handle]:
    translation = PRIMITIVES.get(e.name)
    has_keys = any(dtypes.kind(spec.dtype) == dtypes.OPAQUE for spec in (*e.specs, *[x.spec for x in inputs]))
    if translation is not None and (e.name in _PASSING_KEYS or not has_keys):
        try:
            result = translation(e, *inputs)
        except (NotPlainError, InvalidArgumentError, InvalidTypeError, jax.errors.InconclusiveDimensionOperation):
            result = None  # our op refuses these shapes or dtypes, where JAX's has a value
        outputs = [result] if isinstance(result, AbstractTensorHandle) else result
        if outputs is not None and [y.spec for y in outputs] == e.specs:
            return outputs
    return left_to_jax(e, inputs)


_functions: Interner[JaxFunction] = Interner(limit=1024)


def left_to_jax(e: Equation, inputs: Sequence[Handle]) -> Sequence[Handle]:
    """The equation as one op, which JAX computes and, if need be, differentiates."""
    function = JaxFunction(binding(e.jax), e["name"] if e.name == "jit" else e.name, e.specs)
    key = (e.jax.primitive, *e.params.items(), e.jax.ctx, *[x.spec for x in inputs])
    with contextlib.suppress(TypeError):  # a parameter may have no hash
        function = _functions.get(key, lambda: function)
    return run_multiple("JaxEffect" if e.jax.effects else "JaxFunction", *inputs, function=function)
