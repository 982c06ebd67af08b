"""What is looked up once for a family of shapes is right for every shape of it."""

import contextlib

import numpy as np
import pytest

import unified_api as ua
from tests.backends.host.support import Call, call, calls_of_op_table, difference, listed, on_host
from tests.backends.host.test_against_xla import calls_of
from unified_api.backends.kernels import KERNELS
from unified_api.core.spec import spec_of
from unified_api.tape.plan import Absent, Plan
from unified_api.tape.registry import default_registry

ANY_SIZE = sorted(name for name, kernel in KERNELS.items() if kernel.host and kernel.any_size)


def specs_of(arrays):
    return [spec_of(x.shape, x.dtype) for x in arrays]


def relatives(made):
    """The call with one size changed within its family: in all the inputs, or in only one, which may be an error."""
    for size in {size for x in made.inputs for size in x.shape if size > 1}:
        for changed in (range(len(made.inputs)), [0], [len(made.inputs) - 1]):
            inputs = list(made.inputs)
            for at in changed:
                inputs[at] = np.resize(inputs[at], [own ^ (own == size) for own in inputs[at].shape])
            yield Call(made.op, tuple(inputs))


def outcome(run, *arguments):
    with contextlib.suppress(Exception), np.errstate(all="ignore"):
        return listed(run(*arguments))
    return None


def large_calls():
    """The op table's inputs are too small for the versions that are chosen by size."""
    normal = lambda *shape: np.random.default_rng(0).standard_normal(shape, np.float32)
    x, labels = normal(70, 40), np.arange(70, dtype=np.int32) % 40
    calls = [call(name, x, axis=axis) for name in ("Sum", "Mean", "Max", "LogSumExp") for axis in (0, 1, None)]
    calls += [call("Mul", normal(2000, 2), normal(2000, 1)), call("BatchMatMul", x, normal(40, 300))]
    calls += [call("TopKV2", normal(600), k=5), call("Select", x > 0, x, np.float32(1)), call("LogAddExp", x, x[0])]
    return [*calls, call("SparseSoftmaxCrossEntropyWithLogits", x, labels), call("Split", x, sizes=(2, 38), axis=1)]


@pytest.mark.parametrize("op_type", ANY_SIZE)
def test_a_host_version_serves_the_other_shapes_of_its_family(op_type):
    for made in [*calls_of(op_type, 8), *[made for made in large_calls() if made.op.type == op_type]]:
        function = KERNELS[op_type].on_host(*specs_of(made.inputs), **made.op.attrs)
        for other in relatives(made) if function else ():
            assert [x.family for x in specs_of(other.inputs)] == [x.family for x in specs_of(made.inputs)]
            found, wanted = outcome(function, *other.inputs), outcome(on_host, other)
            assert (found is None) == (wanted is None), other
            assert not any(map(difference, found or (), wanted or ())), other


def test_what_a_rule_keeps_depends_on_no_size_and_no_tuple_among_the_attributes():
    registry, kept = default_registry(), {}
    for op_type, calls in calls_of_op_table().items():
        for made in [*calls, *[other for first in calls[:3] for other in relatives(first)]]:
            outputs = outcome(lambda made: on_host(made) or [], made)
            if not outputs or not (rule := registry.find(op_type)):
                continue
            inputs, outputs = ([Absent(spec) for spec in specs_of(xs)] for xs in (made.inputs, outputs))
            plan = Plan(made.op, inputs, outputs, tuple([x.spec.is_inexact for x in inputs]), registry, rule)
            attrs = tuple([item for item in made.op.attrs.items() if type(item[1]) is not tuple])
            key = (op_type, attrs, *[(x.dtype, x.spec.ndim) for x in inputs], *[y.dtype for y in outputs])
            kept.setdefault(key, []).append((made, {*plan.kept, *plan.weakly_kept}))
    assert sum(len(plans) > 1 for plans in kept.values()) > 300
    assert [plans for plans in kept.values() if any(places != plans[0][1] for _, places in plans)] == []


@pytest.mark.parametrize(
    ("function", "good", "bad"),
    [
        (lambda i: ua.arange(5.0)[i], [4, -5], [0, 5]),
        (lambda i: ua.arange(5.0)[i], [4, -5], [0, -6]),
        (lambda i: ua.ones((5, 3)).T[i, i], [2, -3], [0, 3]),
        (lambda i: ua.nn.embedding_lookup(ua.ones((5, 2)), i), [4, 0], [0, 5]),
        (lambda i: ua.arange(2) // i, [1, 2], [1, 0]),
        (lambda i: ua.arange(2) % i, [1, 2], [1, 0]),
        (lambda i: ua.nn.sparse_softmax_cross_entropy_with_logits(logits=ua.ones((2, 3)), labels=i), [0, 2], [0, -1]),
        (lambda i: ua.nn.sparse_softmax_cross_entropy_with_logits(logits=ua.ones((1, 3)), labels=i), [2], [-1]),
        (lambda i: ua.nn.sparse_softmax_cross_entropy_with_logits(logits=ua.ones((1, 3)), labels=i), [2], [3]),
    ],
)
def test_a_bad_value_raises_also_after_good_ones(function, good, bad):
    for _ in range(2):
        function(ua.asarray(good)).numpy()
    with pytest.raises(ua.errors.Error, match=r"out of range|by zero"):
        function(ua.asarray(bad)).numpy()
