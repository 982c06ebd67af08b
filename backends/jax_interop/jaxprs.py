"""Making jaxprs, and reading the parts of them that differ between versions of JAX."""

from __future__ import annotations

import contextlib
import functools
import gc
import sys
import sysconfig
import types
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from unified_api.core import dtypes
from unified_api.core.caches import cached
from unified_api.core.source_lines import SourceLine
from unified_api.core.spec import Spec, spec_of


class Closed(NamedTuple):
    """A jaxpr, and the arrays that it closed over."""

    jaxpr: Any
    constants: Sequence[Any]


def closed(jaxpr: Any) -> Closed:
    """Reads a parameter that holds a jaxpr, with constants or without."""
    return Closed(getattr(jaxpr, "jaxpr", jaxpr), getattr(jaxpr, "consts", ()))


def is_literal(atom: Any) -> bool:
    return hasattr(atom, "val")


def scan_counts(params: Any) -> tuple[int, int]:
    """How many of a scan's inputs are constants, and how many after those are its carry."""
    if "num_carry" in params:
        return params["num_consts"], params["num_carry"]
    constants, carry, _ = params["ft_in"].unpack()
    return len(constants), len(carry)


def inner_jaxprs(jaxpr: Any) -> Iterator[Any]:
    from jax.extend.core import subjaxprs  # slow to import

    for inner in subjaxprs(jaxpr):
        yield inner
        yield from inner_jaxprs(inner)


def abstract(spec: Spec, *, is_weak: bool = False) -> Any:
    return jax.ShapeDtypeStruct(spec.shape, spec.dtype, weak_type=is_weak)


def make_closed(function: Callable[..., Sequence[Any]], abstract_values: Sequence[Any], *, is_wide: bool) -> Closed:
    with jax.enable_x64(is_wide):
        # Equations keep the mesh that they were traced under, so only a function that needs the user's gets it.
        if not jax.sharding.get_abstract_mesh().empty:
            with contextlib.suppress(Exception), jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), ())):
                return closed(jax.make_jaxpr(function)(*abstract_values))
        return closed(jax.make_jaxpr(function)(*abstract_values))


def spec_of_variable(variable: Any) -> Spec:
    return spec_of(variable.aval.shape, variable.aval.dtype)


def is_plain(variable: Any) -> bool:
    """Whether the value is an array that our ops can hold: no token, reference, float8 or axis of a mesh."""
    aval = variable.aval
    if not isinstance(aval, jax.core.ShapedArray) or any(aval.sharding.spec):
        return False
    return dtypes.kind(aval.dtype) != dtypes.OPAQUE or jax.numpy.issubdtype(aval.dtype, jax.dtypes.prng_key)


def binding(equation: Any) -> Callable[..., Sequence[Any]]:
    """One equation as a function of arrays."""
    return functools.partial(_bind, equation.primitive, equation.params, equation.ctx)


def _bind(primitive: Any, params: Any, settings: Any, *arrays: Any) -> Sequence[Any]:
    with settings.manager:
        result = primitive.bind(*arrays, **primitive.get_bind_params(params))
    return list(result) if primitive.multiple_results else [result]


# Whose code it is

_JAX = Path(jax.__file__).parent
_OURS = ("unified_api", "unified_api.backends", "unified_api.tape")
_INSTALLED = ("site-packages", "dist-packages")


@cached(1024)
def _standing(filename: str) -> int:
    """2 for the user's own file, 1 for that of an installed library, 0 for JAX's and Python's, -1 for ours."""
    path = Path(filename)
    if any(path.is_relative_to(sys.modules[package].__path__[0]) for package in _OURS):
        return -1
    if path.is_relative_to(_JAX):
        return 0
    if any(part in _INSTALLED for part in path.parts):
        return 1
    return 0 if filename.startswith((sysconfig.get_path("stdlib"), "<frozen ")) else 2


def line_of(equation: Any, outer: SourceLine | None) -> SourceLine | None:
    """The innermost line of the user's that led to an equation, or else of a library such as Flax.

    `outer` is the line of the equation that holds this one.
    """
    traceback = equation.source_info.traceback
    best, needed = outer, 1 if outer is None else _standing(outer.filename)
    for code, instruction in zip(*traceback.raw_frames(), strict=True) if traceback else ():
        standing = _standing(code.co_filename)
        if standing < 0:
            break
        if standing >= needed:
            best, needed = SourceLine(code, instruction), standing + 1
    return best


def origin_of(jaxpr: Any) -> tuple[str | None, str]:
    """The module of JAX, if any, that has the function that a jaxpr was traced from; and the function's name."""
    info = jaxpr.debug_info
    path = Path(info.func_filename or "")
    return "/".join(path.with_suffix("").parts[-2:]) if path.is_relative_to(_JAX) else None, info.func_name


# The rules of custom_jvp and custom_vjp, as plain functions of arrays. None of JAX's differentiation runs here.


_HOLD_NO_TRACER = (type, types.ModuleType, types.FrameType, jax.Array, jax.core.AbstractValue)
_MOST_OBJECTS_SEARCHED = 100_000


def _rules(equation: Any) -> Sequence[Any]:
    rules: Sequence[Any] = equation.primitive.get_bind_params(equation.params)["subfuns"]
    return rules[1:]


def may_close_over_tracers(equations: Sequence[Any]) -> bool:
    """Whether a traced array can be reached from the functions of these rules. Tracing them costs far more."""
    pending = [value for e in equations for name, value in e.params.items() if name != "call_jaxpr"]
    seen = set(map(id, pending))
    for value in pending:
        if isinstance(value, jax.core.Tracer) or len(seen) > _MOST_OBJECTS_SEARCHED:
            return True
        if isinstance(value, types.FunctionType):
            parts = [value.__closure__, value.__defaults__, value.__kwdefaults__, vars(value)]
        else:
            parts = (
                [] if isinstance(value, _HOLD_NO_TRACER) or hasattr(type(value), "eqns") else gc.get_referents(value)
            )
        fresh = {id(part): part for part in parts if id(part) not in seen}
        seen.update(fresh)
        pending += fresh.values()
    return False


def _zero_tangent(equation: Any, primal: Any) -> Any:
    aval = jax.typeof(primal).to_tangent_aval()
    if equation.params["symbolic_zeros"]:
        return jax.custom_derivatives.SymbolicZero(aval)
    return np.zeros(aval.shape, aval.dtype) if aval.dtype == jax.dtypes.float0 else jax.numpy.zeros_like(primal)


_ARRAYS = (jax.Array, np.ndarray, np.generic, int, float, complex)


def _chosen(values: Sequence[Any], like: Sequence[Any], wanted: Sequence[bool]) -> list[Any]:
    """The wanted values, with real zeros for JAX's symbolic ones."""
    triples = zip(values, like, wanted, strict=True)
    return [
        jax.numpy.asarray(x, y.dtype) if isinstance(x, _ARRAYS) else jax.numpy.zeros_like(y) for x, y, w in triples if w
    ]


def pushing_forward(equation: Any, needed: Sequence[bool], present: Sequence[bool]) -> Callable[..., list[Any]]:
    """A `custom_jvp` rule: from the inputs and the tangents of the needed ones, those of the present outputs."""

    def push(*arrays: Any) -> list[Any]:
        primals, given = arrays[: len(needed)], iter(arrays[len(needed) :])
        tangents = [
            next(given) if need else _zero_tangent(equation, x) for x, need in zip(primals, needed, strict=True)
        ]
        results = _rules(equation)[0].call_wrapped(*primals, *tangents)
        return _chosen(results[len(present) :], results[: len(present)], present)

    return push


def pulling_back(equation: Any, needed: Sequence[bool], present: Sequence[bool]) -> Callable[..., list[Any]]:
    """A `custom_vjp` rule: from the inputs and the gradients of the present outputs, those of the needed inputs."""

    def pull(*arrays: Any) -> list[Any]:
        primals, given = arrays[: len(needed)], iter(conjugated(arrays[len(needed) :]))
        forward, backward = _rules(equation)
        results = forward.call_wrapped(*[item for pair in zip(primals, needed, strict=True) for item in pair])
        kept, outputs = iter(results[: len(results) - len(present)]), results[len(results) - len(present) :]
        # An input that the rule keeps as it is, is not among the results.
        residuals = [next(kept) if at is None else primals[at] for at in equation.params["out_trees"]()[2]]
        gradients = [
            next(given) if has else _zero_tangent(equation, y) for y, has in zip(outputs, present, strict=True)
        ]
        found = backward.call_wrapped(*residuals, *gradients)
        return conjugated(_chosen(found[0] if isinstance(found, tuple) else found, primals, needed))

    return pull


def solving_transposed(equation: Any) -> Callable[..., list[Any]]:
    """For a `custom_linear_solve`: from its constants and a right side, the solution of the adjoint system."""
    counts, params = equation.params["const_lengths"], {k: v.transpose() for k, v in equation.params.items()}

    def solve(*arrays: Any) -> list[Any]:
        rest = iter(arrays)
        matvec, vecmat, forward, transposed = ([next(rest) for _ in range(count)] for count in counts)
        constants = [*vecmat, *matvec, *transposed, *forward]
        return conjugated(_bind(equation.primitive, params, equation.ctx, *constants, *conjugated(list(rest))))

    return solve


def conjugated(gradients: Sequence[Any]) -> list[Any]:
    """Our complex gradients are the conjugates of JAX's."""
    return [jax.numpy.conj(g) if dtypes.is_complex(g.dtype) else g for g in gradients]
