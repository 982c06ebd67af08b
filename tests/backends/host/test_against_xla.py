"""Every call that the op table makes, and variations of them, on the host against the JAX kernel."""

import warnings

import jax
import numpy as np
import pytest

import unified_api as ua
from tests.backends.host.support import Call, calls_of_op_table, disagreements, on_host, specs_by_jax
from unified_api.backends.kernels import KERNELS
from unified_api.core import dtypes

ON_THE_HOST = sorted(name for name, kernel in KERNELS.items() if kernel.portable or kernel.host)


def calls_of(op_type, most):
    """Some of them, evenly spread."""
    calls = calls_of_op_table().get(op_type, [])
    return calls[:: max(1, -(-len(calls) // most))]


def cast(x, dtype):
    with warnings.catch_warnings(action="ignore"):
        return np.asarray(np.abs(x) if dtype in dtypes.UNSIGNED and x.dtype != bool else x).astype(dtype)


def in_other_dtypes(call, others=dtypes.ALL):
    """All the inputs that share the dtype of the last floating one, or else of the last one, change together."""
    if call.inputs:
        own = ([x.dtype for x in call.inputs if dtypes.is_inexact(x.dtype)] or [call.inputs[-1].dtype])[-1]
        for dtype in others:
            yield Call(call.op, tuple(cast(x, dtype) if x.dtype == own else x for x in call.inputs))


def spoilt(call):
    """Calls that may be wrong: one input has another dtype or shape, is missing or extra, or an axis is off."""
    for at, x in enumerate(call.inputs[:3]):
        shapes = [(), (1, *x.shape), (*x.shape[:-1], 7), (*x.shape[:-1], 0), x.shape[1:]]
        for changed in [cast(x, ua.float16), cast(x, ua.int8), *[np.zeros(shape, x.dtype) for shape in shapes]]:
            yield Call(call.op, (*call.inputs[:at], changed, *call.inputs[at + 1 :]))
    yield Call(call.op, call.inputs[:-1])
    yield Call(call.op, (*call.inputs, *call.inputs[-1:]))
    yield Call(call.op.with_attrs(unheard_of=1), call.inputs)
    if "axis" in call.op.attrs:
        for axis in (-1, 9, (0, 0), None):
            yield Call(call.op.with_attrs(axis=axis), call.inputs)


def specs_on_host(call):
    """None if the host rejects the call."""
    try:
        outputs = on_host(call)
    except Exception:
        return None
    return "declined" if outputs is None else [(y.shape, y.dtype) for y in outputs]


def runs_on_host(call):
    return specs_on_host(call) not in (None, "declined")


def wrong_specs(calls, *, may_decline):
    pairs = [(call, specs_on_host(call)) for call in calls]
    triples = [(call, found, specs_by_jax(call)) for call, found in pairs if found != "declined" or not may_decline]
    is_wrong = lambda found, wanted: found != wanted and (found != "declined" or wanted is not None)
    return [f"{call}: {found}, not {wanted}" for call, found, wanted in triples if is_wrong(found, wanted)]


def test_only_these_ops_do_not_run_on_the_host():
    passed_on = {name for name, kernel in KERNELS.items() if kernel.forwards or kernel.is_foreign}
    assert sorted(set(KERNELS) - passed_on - set(ON_THE_HOST)) == [
        *["Call", "CollectiveReduce", "Cond", "Const", "Deferred", "Print", "RaiseFailure"],
        *["Recompute", "Scan", "TPUReplicatedInput", "TPUReplicatedOutput", "ToDevice"],
        *["Vmap", "While"],
    ]


def test_the_host_runs_every_call_of_the_op_table_without_jax(monkeypatch):
    calls = [call for op_type in ON_THE_HOST for call in calls_of_op_table().get(op_type, [])]
    assert len(calls) > 2000
    # Tracing would begin with one of these; anything else of JAX's would give an array that is not NumPy's.
    for name in ("jit", "make_jaxpr", "eval_shape"):
        monkeypatch.delattr(jax, name)
    assert [call for call in calls if on_host(call) is None] == []


@pytest.mark.parametrize("op_type", ON_THE_HOST)
def test_shapes_and_dtypes_are_those_of_the_jax_kernel(op_type):
    assert wrong_specs(calls_of(op_type, 4), may_decline=False) == []


@pytest.mark.slow
@pytest.mark.parametrize("op_type", ON_THE_HOST)
def test_the_host_takes_and_rejects_what_the_jax_kernel_does(op_type):
    assert wrong_specs([x for call in calls_of(op_type, 1) for x in in_other_dtypes(call)], may_decline=False) == []
    assert wrong_specs([x for call in calls_of(op_type, 1) for x in spoilt(call)], may_decline=True) == []


@pytest.mark.slow
@pytest.mark.parametrize("op_type", ON_THE_HOST)
def test_values_are_those_of_xla(op_type):
    calls = calls_of(op_type, 4)
    others = [x for call in calls[:1] for x in in_other_dtypes(call, [ua.bfloat16, ua.int8]) if runs_on_host(x)]
    assert disagreements(calls + others) == []
