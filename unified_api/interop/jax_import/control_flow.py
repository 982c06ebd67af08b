"""Primitives that hold jaxprs: calls, branches and loops."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax

from unified_api.backends.jax_interop.jaxprs import closed, scan_counts
from unified_api.core import dtypes
from unified_api.core.handle import Handle, Literal
from unified_api.core.spec import spec_of
from unified_api.interop.jax_import.building import nested, number, reshaped, run, run_multiple
from unified_api.interop.jax_import.library import from_library
from unified_api.interop.jax_import.table import Equation, import_jaxpr, primitive


def _call(jaxpr: Any, *inputs: Handle) -> list[Handle]:
    return import_jaxpr(closed(jaxpr), inputs)


@primitive("jit", "call", "closed_call", "eval_jaxpr", passes_keys=True)
def call(e: Equation, *inputs: Handle) -> Sequence[Handle] | None:
    if any(isinstance(sharding, jax.sharding.Sharding) for sharding in e.params.get("out_shardings", ())):
        return None
    jaxpr = e["jaxpr"] if "jaxpr" in e.params else e["call_jaxpr"]
    return from_library(e, jaxpr, inputs) or _call(jaxpr, *inputs)


@primitive("remat2", "checkpoint", passes_keys=True)
def checkpoint(e: Equation, *inputs: Handle) -> Sequence[Handle]:
    (body,), captures = nested([lambda _: _call(e["jaxpr"], *inputs)], ())
    return run_multiple("Recompute", *captures, body=body)


@primitive("scan", passes_keys=True)
def scan(e: Equation, *inputs: Handle) -> Sequence[Handle]:
    constant_count, carry_count = scan_counts(e.params)
    constants, rest = inputs[:constant_count], inputs[constant_count:]
    specs = [x.spec if at < carry_count else spec_of(x.spec.shape[1:], x.dtype) for at, x in enumerate(rest)]
    (body,), captures = nested([lambda values: _call(e["jaxpr"], *constants, *values)], specs)
    attrs = {"length": e["length"], "reverse": e["reverse"], "unroll": e["unroll"] or True}
    return run_multiple(
        "Scan", *rest, *captures, body=body, carry_count=carry_count, xs_count=len(rest) - carry_count, **attrs
    )


@primitive("while", passes_keys=True)
def while_loop(e: Equation, *inputs: Handle) -> Sequence[Handle]:
    middle, end = e["cond_nconsts"], e["cond_nconsts"] + e["body_nconsts"]
    test = partial(_call, e["cond_jaxpr"], *inputs[:middle])

    def goes_on(carry: Sequence[Handle]) -> tuple[Handle, Handle]:
        """Under `jax.vmap` each example has a condition. The second result is whether any holds."""
        (each,) = test(*carry)
        return each, run("Any", each) if each.spec.shape else each

    def step(values: Sequence[Handle]) -> list[Handle]:
        before = values[1:]
        after = _call(e["body_jaxpr"], *inputs[middle:end], *before)
        if first.spec.shape:
            each, _ = goes_on(before)
            after = [_per_example(each, new, old) for new, old in zip(after, before, strict=True)]
        return [goes_on(after)[1], *after]

    first, starts = goes_on(inputs[end:])
    (body,), captures = nested([step], [starts.spec, *e.specs])
    return run_multiple("While", starts, *inputs[end:], *captures, body=body, max_iterations=None)[1:-1]


def _per_example(condition: Handle, x: Handle, y: Handle) -> Handle:
    shape = condition.spec.shape
    return run("Select", reshaped(condition, shape + (1,) * (x.spec.ndim - len(shape))), x, y)


@primitive("cond", passes_keys=True)
def cond(e: Equation, index: Handle, *operands: Handle) -> Sequence[Handle]:
    branches, platforms = e["branches"], e.params.get("branches_platforms")
    if platforms is not None:
        own = ("cuda", "rocm") if jax.default_backend() == "gpu" else (jax.default_backend(),)
        fitting = (b for b, names in zip(branches, platforms, strict=True) if names is None or set(own) & set(names))
        return _call(next(fitting, branches[-1]), *operands)
    if type(index) is Literal:
        return _call(branches[min(max(int(index.numpy()), 0), len(branches) - 1)], *operands)

    def among(first: int, end: int, _: Sequence[Handle] = ()) -> Sequence[Handle]:
        if end - first == 1:
            return _call(branches[first], *operands)
        middle = (first + end) // 2
        is_later = index if index.dtype == dtypes.bool_ else run("GreaterEqual", index, number(middle, index))
        (later, earlier), captures = nested([partial(among, middle, end), partial(among, first, middle)], ())
        return run_multiple("Cond", is_later, *captures, if_true=later, if_false=earlier)

    return among(0, len(branches))
