"""Collects the calls that the op table makes, and runs a call on the host and on XLA."""

import functools
from typing import NamedTuple

import jax
import numpy as np
from ml_dtypes import finfo

import unified_api as ua
from tests.op_table import RECORDS
from tests.op_table.test_op_table import derivatives, tape_step
from unified_api.backends.kernels import find_kernel
from unified_api.core import dtypes
from unified_api.core.context import ContextWrapper
from unified_api.core.op import Op, op_of
from unified_api.core.spec import spec_of


class Call(NamedTuple):
    op: Op
    inputs: tuple

    def __repr__(self):
        return f"{self.op} of {[spec_of(x.shape, x.dtype) for x in self.inputs]}"


def call(op_type, *inputs, **attrs):
    return Call(op_of(op_type, **attrs), tuple(map(np.asarray, inputs)))


def listed(result):
    return list(result) if isinstance(result, tuple | list) else [result]


def read_only(x):
    x = x.view()
    x.flags.writeable = False
    return x


def on_host(call, form=read_only):
    """The outputs, or None if the host declines. `form` gives each input a layout."""
    specs = [spec_of(x.shape, x.dtype) for x in call.inputs]
    function = find_kernel(call.op.type).on_host(*specs, **call.op.attrs)
    if function is None:
        return None
    with np.errstate(all="ignore"):
        outputs = listed(function(*map(form, call.inputs)))
    assert all(isinstance(y, np.ndarray | np.generic) for y in outputs if y.dtype in dtypes.ALL), call
    return outputs


def _kernel_of(call):
    return lambda *inputs: listed(find_kernel(call.op.type).function(*inputs, **call.op.attrs))


def _is_wide(call):
    stated = [value for value in call.op.attrs.values() if isinstance(value, np.dtype)]
    return any(map(dtypes.is_wide, [*stated, *[x.dtype for x in call.inputs]]))


def specs_by_jax(call):
    """The shape and dtype of each output, or None if the JAX kernel rejects the call."""
    try:
        with jax.enable_x64(_is_wide(call)):
            return [(y.shape, y.dtype) for y in jax.eval_shape(_kernel_of(call), *call.inputs)]
    except Exception:
        return None


def on_xla(calls):
    """The outputs of each call, from one program."""
    with jax.enable_x64(any(map(_is_wide, calls))):
        program = jax.jit(lambda inputs: [_kernel_of(call)(*xs) for call, xs in zip(calls, inputs, strict=True)])
        return jax.device_get(program([call.inputs for call in calls]))


def reversed_in_memory(x):
    """Equal values, in Fortran's order and with negative strides; a NumPy scalar in place of a 0-d array."""
    return read_only(np.flip(np.asfortranarray(np.flip(x)))) if x.ndim else x[()]


def difference(found, wanted, tolerance=1):
    """What is wrong with an output of the host's, or None."""
    found, wanted = np.asarray(found), np.asarray(wanted)
    if (found.shape, found.dtype) != (wanted.shape, wanted.dtype):
        return f"{found.dtype}{found.shape}, not {wanted.dtype}{wanted.shape}"
    is_wrong = found != wanted
    if dtypes.is_inexact(wanted.dtype):
        rtol = (
            tolerance * {2: 2, 4: 200, 8: 1e5}[dtypes.real_of(wanted.dtype).itemsize] * float(finfo(wanted.dtype).eps)
        )
        tiny = float(finfo(wanted.dtype).tiny)
        with np.errstate(all="ignore"):
            found, wanted = (x.astype(dtypes.promote(x.dtype, ua.float64)) for x in (found, wanted))
            # A sum may cancel, so an element is judged beside the others, unless they differ by far.
            sizes = np.abs(wanted[np.isfinite(wanted)])
            atol = rtol * min(sizes.max(initial=0), 10) + tiny
            is_wrong = ~np.isclose(found, wanted, rtol, atol, equal_nan=True)
    if is_wrong.any():
        places = np.argwhere(is_wrong)[:4].tolist()
        return f"{found[is_wrong][:4]}, not {wanted[is_wrong][:4]}, at {places} and {is_wrong.sum()} in all"
    return None


def disagreements(calls, tolerance=1):
    """How the host differs from XLA on these calls, in either layout."""
    problems = []
    for call, expected in zip(calls, on_xla(calls), strict=True):
        for form in (read_only, reversed_in_memory):
            found = [difference(*pair, tolerance) for pair in zip(on_host(call, form), expected, strict=True)]
            if any(found):
                problems.append(f"{call}, {form.__name__}: {found}")
                break
    return problems


class _Collector(ContextWrapper):
    """Runs what it can on the host itself, so that nothing is compiled."""

    def __init__(self, parent, calls):
        super().__init__(parent)
        self.calls = calls

    def run(self, op, inputs):
        kernel = find_kernel(op.type)
        has_keys = op.type == "StatelessRandomKey" or any(x.spec.dtype not in dtypes.ALL for x in inputs)
        if kernel.forwards or kernel.infer or has_keys:
            return self.parent.run(op, inputs)
        made = Call(op, tuple(np.asarray(x.numpy()) for x in inputs))
        self.calls.setdefault(op.type, {}).setdefault((op, *[x.spec for x in inputs]), made)
        outputs = on_host(made)
        return self.parent.run(op, inputs) if outputs is None else [self.parent.constant(y) for y in outputs]

    def call(self, graph, inputs):
        return graph.replay(self, inputs)

    enqueue = call

    def without_tapes(self):
        return self

    def rebased(self, base):
        return base


@functools.cache
def calls_of_op_table():
    """By op type, a call for each signature that the records meet, up to their first derivatives and beyond."""
    calls = {}
    with ua.use_context(_Collector(ua.ImmediateContext(), calls)):
        for record in RECORDS:
            if record.function.__module__.endswith(".placement"):
                continue
            derivatives(record.function, tape_step, record.order)(jax.tree.map(ua.asarray, record.inputs()))
    return {op_type: list(found.values()) for op_type, found in calls.items()}
