"""A trace is used only for calls that it is right for."""

import collections
import dataclasses
import types

import numpy as np
import pytest

import unified_api as ua
from tests.support import assert_close
from unified_api.tape import default_registry


def test_a_replaced_rule_is_seen_through_nested_functions_too():
    registry, w = default_registry().copy(), ua.Variable(0.0)

    @ua.function
    def slope():
        with ua.GradientTape(registry=registry) as tape:
            y = ua.sin(w)
        return tape.gradient(y, w)

    outer, unrelated = ua.function(lambda: slope() + 1), ua.function(lambda: w + 1)
    assert (slope(), outer(), unrelated()) == (1, 2, 1)
    registry.register_not_differentiable("AnotherOp")
    assert (slope(), slope.trace_count) == (1, 1)
    registry.rule("Sin", replace=True)(lambda op: lambda g: 7 * g)
    assert (outer(), slope(), unrelated(), unrelated.trace_count) == (8, 7, 1, 1)


def test_a_replaced_op_is_seen_inside_a_body_too():
    scale = ua.register_op("StaleScale", lambda x: 2 * x, replace=True)
    compiled = ua.function(lambda x: ua.cond(x > 0, scale, ua.negative, x))
    assert compiled(1.0) == 2
    ua.register_op("StaleScale", lambda x: 3 * x, replace=True)
    assert compiled(1.0) == 3


def test_freezing_in_turn_keeps_both_traces():
    w = ua.Variable(3.0)

    @ua.function
    def slope():
        with ua.GradientTape() as tape:
            y = w * w
        return tape.gradient(y, w, unconnected_gradients="zero")

    for w.trainable in (True, False, True, False):
        assert slope() == (6 if w.trainable else 0)
    assert slope.trace_count == 2


@dataclasses.dataclass(frozen=True)
class Config:
    value: object


Named = collections.namedtuple("Named", "value")


@pytest.mark.filterwarnings("ignore::unified_api.errors.RetracingWarning")
@pytest.mark.parametrize(
    "holder", [lambda x: x, Named, Config, lambda x: Config((Config(x),)), lambda x: frozenset([x])]
)
def test_static_values_that_are_equal_in_python_stay_apart(holder):
    shown = ua.function(lambda x: repr(x), static_argnames="x")
    values = [3, 3.0, np.float32(3), 1, True, 0.0, -0.0, 0j, complex(0, -0.0), np.float64(0), np.float64(-0.0)]
    assert [shown(holder(x)) for x in values * 2] == [repr(holder(x)) for x in values * 2]
    assert shown.trace_count == len(values)


def test_numpy_float64_scalars_are_as_wide_and_as_weak_as_without_a_trace():
    w, a = ua.Variable(2.0), np.float64(0.1)
    calls = [
        ua.function(ua.exp),
        ua.grad(ua.exp),
        ua.jacfwd(ua.exp),
        ua.recompute_grad(ua.exp),
        ua.custom_gradient(lambda a: (ua.exp(a), lambda g: g)),
        lambda a: ua.cond(False, lambda a: 0.0, ua.exp, a),
        ua.function(ua.grad(ua.exp)),
        lambda a: ua.jvp(ua.exp, (a,), (1.0,))[1],
        lambda a: ua.cond(True, ua.exp, lambda a: 0.0, a),
        lambda a: ua.scan(lambda c, _: (ua.exp(c), None), a, length=1)[0],
    ]
    for call in calls:
        assert_close(call(a), np.exp(a), rtol=1e-14, atol=0)
        assert (w * call(a)).dtype == ua.float32
    assert ua.cond(False, lambda: w * 1, lambda: a).dtype == ua.float32


@pytest.mark.parametrize(
    "use",
    [
        lambda a: ua.function(lambda x: x + a),
        lambda a: ua.function(lambda x: x + a.tolist()),
        lambda a: ua.function(ua.function(lambda x: x + a)),
        lambda a: ua.function(lambda x: ua.cond(x >= 0, lambda: x + a, lambda: a * 0)),
        lambda a: ua.from_jax(lambda x: x + a.jax()),
        lambda a: ua.function(ua.from_jax(lambda x: x + a.jax())),
    ],
    ids=["op", "value", "nested", "branch", "imported", "compiled import"],
)
def test_a_write_to_a_captured_tensor_is_seen(use):
    a = ua.zeros(2)
    add = use(a)
    for value in (0, 1, 2):
        a[0] = value
        assert add(ua.ones(())).tolist() == [1 + value, 1]


def test_only_a_write_to_what_was_captured_costs_a_trace():
    a = ua.zeros(2)
    other, add = a.copy(), ua.function(lambda x: x + a)
    for written, count in ((other, 1), (other, 1), (a, 2), (other, 2)):
        written[0] = 1
        add(1.0)
        assert add.trace_count == count


TABLE = np.ones(3, np.float32)


def scaled_by_table(x):
    return x * TABLE.sum()


class Holder:
    def __init__(self, data):
        self.parts = {"data": data}

    def total(self):
        return self.parts["data"].sum()

    def __call__(self, x):
        return x * self.total()


@pytest.mark.parametrize("wrap", [ua.function, ua.from_jax])
@pytest.mark.parametrize(
    "closing_over",
    [
        lambda a: lambda x: (x * a).sum(),
        lambda a: lambda x: (x * (2 * a.T)).sum() / 2,
        lambda a: lambda x, a=a: (x * a).sum(),
        lambda a: Holder(a),
        lambda a: Holder(a).__call__,
    ],
    ids=["itself", "computed from", "default", "object", "method"],
)
def test_a_write_to_a_closed_over_numpy_array_is_seen(wrap, closing_over):
    data, one = np.ones((2, 3), np.float32), ua.asarray(1.0)
    compiled = wrap(closing_over(data))
    assert compiled(one) == 6
    data[1, 1] = 5
    assert compiled(one) == 10


def test_a_global_array_is_seen_through_helpers_transforms_and_nested_traces():
    inner = ua.function(lambda x: scaled_by_table(x))
    compiled, one = ua.function(ua.grad(lambda x: inner(x))), ua.asarray(1.0)
    assert (compiled(one), compiled(one), compiled.trace_count) == (3, 3, 1)
    TABLE[0] += 1
    assert (compiled(one), compiled(one), compiled.trace_count) == (4, 4, 2)
    TABLE[0] -= 1


def test_a_large_array_that_is_filled_again_is_seen():
    data = np.zeros((300, 300), np.float32)
    compiled = ua.function(lambda x: (x * data).sum())
    assert compiled(ua.asarray(1.0)) == 0
    data[:, :] = 1
    assert compiled(ua.asarray(1.0)) == data.size


def test_an_array_in_another_of_the_users_modules_is_seen():
    physics, one = types.ModuleType("physics"), ua.asarray(1.0)
    exec("def weight(x): return x * MASSES.sum()", vars(physics))
    physics.MASSES = np.ones(2, np.float32)
    compiled = ua.function(lambda x: physics.weight(x))
    assert compiled(one) == 2
    physics.MASSES[0] = 4
    assert compiled(one) == 5
