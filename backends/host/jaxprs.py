"""Runs JAX code on NumPy by evaluating its jaxpr, for the ops that have no other way to run on the host."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from unified_api.backends.host.arrays import HostArray
from unified_api.backends.host.primitives import PRIMITIVES
from unified_api.backends.host.random import is_threefry
from unified_api.core import dtypes
from unified_api.core.spec import Spec

_Evaluator = Callable[..., Sequence[HostArray]]

# Code that takes more steps than this at each call is better compiled.
_MOST_STEPS = 2000
# The primitives that only call a jaxpr, and the parameter that holds it.
_CALLS = {
    "jit": "jaxpr",
    "checkpoint": "jaxpr",
    "remat2": "jaxpr",
    "closed_call": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
}


def interpreted(function: Callable[..., Any], specs: Sequence[Spec], is_wide: bool) -> Callable[..., Any] | None:
    """`function` of JAX arrays as one of NumPy arrays with these specs; None if the host cannot run all of it."""
    abstract_values = [jax.ShapeDtypeStruct(spec.shape, spec.dtype) for spec in specs]
    with jax.core.eval_context(), jax.enable_x64(is_wide):
        jaxpr = jax.make_jaxpr(function)(*abstract_values)
    if jaxpr.effects or any(value.dtype not in dtypes.ALL for value in jaxpr.out_avals):
        return None
    try:
        evaluate, steps = _evaluator(jaxpr)
    except NotImplementedError:
        return None
    if steps > _MOST_STEPS:
        return None
    return (lambda *arrays: evaluate(*arrays)[0]) if len(jaxpr.out_avals) == 1 else evaluate


def is_literal(atom: Any) -> bool:
    return hasattr(atom, "val")


def scan_counts(params: Any) -> tuple[int, int]:
    """How many of a scan's inputs are constants, and how many after those are its carry."""
    if "num_carry" in params:
        return params["num_consts"], params["num_carry"]
    constants, carry, _ = params["ft_in"].unpack()
    return len(constants), len(carry)


def _constant(value: Any, variable: Any) -> HostArray:
    if isinstance(value, jax.core.Tracer) or variable.aval.dtype not in dtypes.ALL:
        raise NotImplementedError("a constant has no value on the host")
    return np.asarray(value).astype(variable.aval.dtype, copy=False)


def _evaluator(closed: Any) -> tuple[_Evaluator, int]:
    """A function that evaluates a jaxpr, and how many primitives a call of it runs."""
    jaxpr, constants = (closed.jaxpr, closed.consts) if hasattr(closed, "consts") else (closed, ())
    slots = {variable: at for at, variable in enumerate([*jaxpr.invars, *jaxpr.constvars])}
    # The values of a call: its inputs, then this.
    rest = [_constant(value, variable) for value, variable in zip(constants, jaxpr.constvars, strict=True)]

    def new_slot(value: HostArray = None) -> int:
        rest.append(value)
        return len(jaxpr.invars) + len(rest) - 1

    def slot_of(atom: Any) -> int:
        return new_slot(_constant(atom.val, atom)) if is_literal(atom) else slots[atom]

    program, steps = [], 0
    for equation in jaxpr.eqns:
        run, count = _step(equation)
        inputs = [slot_of(atom) for atom in equation.invars]
        slots.update({variable: new_slot() for variable in equation.outvars})
        program.append((run, inputs, [slots[variable] for variable in equation.outvars]))
        steps += count
    results = [slot_of(atom) for atom in jaxpr.outvars]
    last_uses = {slot: at for at, (_, inputs, _) in enumerate(program) for slot in inputs if slot not in results}
    spent = [[slot for slot in inputs if last_uses.get(slot) == at] for at, (_, inputs, _) in enumerate(program)]

    def evaluate(*arrays: HostArray) -> Sequence[HostArray]:
        values = [*arrays, *rest]
        for (run, inputs, outputs), unneeded in zip(program, spent, strict=True):
            for slot, value in zip(outputs, run(*[values[slot] for slot in inputs]), strict=True):
                values[slot] = value
            for slot in unneeded:
                values[slot] = None
        return tuple([values[slot] for slot in results])

    return evaluate, steps


def _step(equation: Any) -> tuple[_Evaluator, int]:
    name, params = equation.primitive.name, equation.params
    if name in _CALLS:
        return _evaluator(params[_CALLS[name]])
    if name == "cond":
        branches, counts = zip(*map(_evaluator, params["branches"]), strict=True)
        return (lambda index, *arrays: branches[int(index)](*arrays)), max(counts)
    if name == "scan" and params["length"]:
        body, count = _evaluator(params["jaxpr"])
        return functools.partial(_scan, body, params), count * params["length"]
    if name not in PRIMITIVES:
        raise NotImplementedError(name)
    function = PRIMITIVES[name](*[atom.aval for atom in equation.invars], **params)
    wanted = [_dtype_on_host(variable.aval.dtype) for variable in equation.outvars]
    for atom in equation.invars:
        _dtype_on_host(atom.aval.dtype)
    # Each result takes the dtype that JAX gave it, so NumPy's rules of promotion do not matter.
    if equation.primitive.multiple_results:
        return (lambda *xs: [y.astype(to, copy=False) for y, to in zip(function(*xs), wanted, strict=True)]), 1
    return (lambda *xs: (function(*xs).astype(wanted[0], copy=False),)), 1


def _dtype_on_host(dtype: Any) -> Any:
    if dtype in dtypes.ALL:
        return dtype
    if not is_threefry(dtype):
        raise NotImplementedError(str(dtype))
    # The two words of a key are one element, so that arrays of keys can be sliced and reshaped as any other.
    return dtypes.uint64


def _scan(body: _Evaluator, params: Any, *arrays: HostArray) -> Sequence[HostArray]:
    start, carried = scan_counts(params)
    stop = start + carried
    order = -1 if params["reverse"] else 1
    carry, rows = arrays[start:stop], []
    for at in range(params["length"])[::order]:
        outputs = tuple(body(*arrays[:start], *carry, *[x[at] for x in arrays[stop:]]))
        carry = outputs[: stop - start]
        rows.append(outputs[stop - start :])
    return [*carry, *[np.stack(column) for column in zip(*rows[::order], strict=True)]]
