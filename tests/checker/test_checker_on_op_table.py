"""The checker against every rule, true and planted wrong. The quick run takes a fixed sample."""

import difflib
import functools
import random

import jax
import numpy as np
import pytest

import unified_api as ua
from tests.checker.planting import planted
from tests.op_table import RECORDS
from tests.op_table.record import Record, op, real
from unified_api.tape import default_registry


def sampled(items, count):
    quick = random.Random(5).sample(range(len(items)), count)
    return [pytest.param(item, marks=[] if at in quick else pytest.mark.slow) for at, item in enumerate(items)]


def is_floating(x):
    return jax.dtypes.issubdtype(x.dtype, np.inexact)


def is_full_precision(case):
    return all(x.size and x.dtype.itemsize > 2 for x in case if is_floating(x))


def opaque_with_an_effect(x):
    def square(x):
        jax.debug.callback(lambda _: None, x)
        return x * x

    whole = jax.sharding.PartitionSpec()
    return jax.shard_map(square, mesh=jax.sharding.Mesh(jax.devices()[:1], "one"), in_specs=whole, out_specs=whole)(x)


IMAGES = ([real(1, 4, 4, 2)],)
# For the rules on which no gradient of the op table depends.
BEYOND_THE_TABLE = [
    Record("NextAfter", ua.nextafter, None, ([real(3), real(3)],), order=1),
    Record("ReadAfterAssign", op("ReadAfterAssign"), None, ([real(3), real(3)],), order=1),
    Record("RefuseGradient", op("RefuseGradient", message=""), None, ([real(3)],), order=1),
    Record("Recompute", lambda x: ua.function(ua.recompute_grad(ua.sin))(x), None, ([real(3)],)),
    Record("JaxEffect", ua.from_jax(opaque_with_an_effect), None, ([real(3)],), order=1),
    Record("AvgPoolGrad", lambda x: ua.nn.avg_pool(x, 2) ** 2, None, IMAGES),
    Record("ResizeGrad", lambda x: ua.nn.resize(x, 3) ** 2, None, IMAGES),
    Record("MaxPoolGradGrad", lambda x: ua.grad(lambda x: ua.sum(ua.nn.max_pool(x, 2) ** 2))(x) ** 2, None, IMAGES),
]
DIFFERENTIABLE = sorted(
    (
        record
        for record in RECORDS + BEYOND_THE_TABLE
        if record.order and any(is_floating(x) for case in record.inputs() for x in case)
    ),
    key=lambda record: record.name,
)
RULES = sorted(op_type for op_type, rule in default_registry().rules.items() if rule.factory is not None)
# This one only refuses to give a second derivative.
RULES.remove("GammaQuantileSlope")
# This one occurs only inside another op's rule.
PART_OF = {"LastDerivative": "MatrixFunction"}


@pytest.mark.parametrize("record", sampled(DIFFERENTIABLE, 8), ids=lambda record: record.name)
def test_true_rules_pass(record):
    def connected(*inputs):
        # None is never a pass, and it is the right gradient of floor or of a condition.
        return record.function(*inputs), [x * 0 for x in inputs if is_floating(x)]

    for case in record.inputs():
        if any(map(is_floating, case)):
            ua.check_gradients(connected, *case, order=record.order).raise_if_failed()


def gradients(record, case, order, registry):
    sources = [ua.asarray(x) for x in case]
    floating = [x for x in sources if is_floating(x)]

    def derivative(order):
        if order == 0:
            return [y for y in jax.tree.leaves(record.function(*sources)) if is_floating(y)]
        with ua.GradientTape(registry=registry) as tape:
            tape.watch(floating)
            targets = derivative(order - 1)
        weights = [np.random.default_rng(order).uniform(0.5, 1.5, y.shape) for y in targets]
        return tape.gradient(targets, floating, weights, "zero") if targets else []

    return derivative(order)


@functools.cache
def rules_used(position, order):
    """The first case of a record that uses each rule. They are only traced, where they can be."""
    record, found = DIFFERENTIABLE[position], {}
    for case in filter(is_full_precision, record.inputs()):

        def factory(forward, case=case):
            found.setdefault(forward.op_type, case)
            return default_registry().lookup(forward)

        spying = default_registry().copy()
        for op_type in RULES:
            spying.register(op_type, factory, replace=True)
        run = functools.partial(gradients, record, case, order, spying)
        ua.function(run).graph() if record.traceable else run()
    return found


def case_that_shows(op_type):
    """A record, a case and an order whose gradient changes when this rule is planted wrong; and those rules."""

    def unlikeness(position):
        name = DIFFERENTIABLE[position].name.split()[0].rpartition(".")[2].replace("_", "")
        return -difflib.SequenceMatcher(None, op_type.lower(), name.lower()).ratio()

    positions = sorted(range(len(DIFFERENTIABLE)), key=unlikeness)
    nearest, rest = positions[:10], positions[10:]
    for order, group in [(1, nearest), (2, nearest), (3, positions), (1, rest), (2, rest)]:
        for position in group:
            record = DIFFERENTIABLE[position]
            case = rules_used(position, order).get(op_type) if order <= record.order else None
            if case is None:
                continue
            true = gradients(record, case, order, None)
            # A slope of zero, as that of floor, can only be wrong by a sum.
            registry = planted(op_type, offset=0 if any(g.numpy().any() for g in true) else 0.01)
            for a, b in zip(true, gradients(record, case, order, registry), strict=True):
                if np.abs(a.numpy() - b.numpy()).max() > max(2e-3 * np.abs(a.numpy()).max(), 1e-5):
                    return record, case, order, registry
    pytest.fail(f"No record of the op table depends on the rule of {op_type}.")


@pytest.mark.parametrize("op_type", sampled(RULES, 10))
def test_planted_rule_is_named(op_type):
    record, case, order, registry = case_that_shows(op_type)
    report = ua.check_gradients(record.function, *case, order=order, registry=registry)
    assert not report.ok, f"{record.name}\n{report}"
    # A custom gradient goes by the name of its function.
    culprit = PART_OF.get(op_type, op_type)
    assert report.culprit == culprit or (op_type == "CustomGradient" and report.culprit), f"{record.name}\n{report}"
