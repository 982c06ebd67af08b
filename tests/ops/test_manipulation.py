import numpy as np
import pytest

import unified_api as ua
from tests.support import assert_close, gradient

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def test_split_follows_numpy_past_the_end_and_backwards():
    for cuts in ([1, 9], [2, 1], [-1], []):
        assert_close(ua.split(X, cuts, axis=1), np.split(X, cuts, axis=1))


def test_a_result_is_a_new_tensor_even_if_nothing_changed():
    x = ua.asarray(X)
    same = [x[...], x.reshape(2, 3), ua.concat([x]), ua.pad(x, 0, "edge"), ua.roll(x, (), axis=()), ua.split(x, 1)[0]]
    assert all(y.handle is not x.handle for y in same)


def test_anything_array_like_can_be_joined():
    assert_close(ua.stack([1, ua.asarray(2.0), np.array(3.0), ua.Variable(4.0)]), [1, 2, 3, 4])


def test_broadcast_shapes_keeps_unknown_sizes():
    assert ua.broadcast_shapes((None, 1), (3,)) == (None, 3)
    assert ua.broadcast_shapes() == ()


def test_16_bit_copies_sum_their_gradients_in_float32(run):
    copies = (lambda x: ua.tile(x, 4096), lambda x: ua.repeat(x, 4096), lambda x: ua.pad(x, (0, 4095), "edge"))
    found = run(lambda x: [gradient(lambda x, f=f: ua.sum(f(x)), x) for f in copies], ua.ones(1, dtype=ua.bfloat16))
    assert_close(found, [[4096]] * 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ua.reshape(X, (4, -1)), r"reshape: .*\(2, 3\)"),
        (lambda: ua.concat([X, X.T]), r"concat: .*\(3, 2\)"),
        (lambda: ua.concat([]), "concat: needs at least one"),
        (lambda: ua.concat([1.0, 2.0]), "use ua.stack"),
        (lambda: ua.stack([X, X[0]]), r"stack: .*\(3,\)"),
        (lambda: ua.squeeze(X, 0), "squeeze: only axes of size 1"),
        (lambda: ua.expand_dims(X, 3), "expand_dims: axis 3 is out of range"),
        (lambda: ua.moveaxis(X, (0, 1), 0), "equally many"),
        (lambda: ua.matrix_transpose(X[0]), "needs a matrix"),
        (lambda: ua.broadcast_arrays(X, X.T), "do not broadcast"),
        (lambda: ua.split(X, 2, axis=1), "no 2 equal parts"),
        (lambda: ua.roll(X, (1, 2, 3), axis=(0, 1)), "one for each"),
        (lambda: ua.repeat(X, [1, 2], axis=1), "one count or 3"),
        (lambda: ua.function(ua.repeat)(X, ua.asarray(2)), "data-dependent shape"),
        (lambda: ua.stack(3), "expected a list of arrays"),
        (lambda: ua.pad([1, 2], 1, constant_values=0.5), "fractional part"),
        (lambda: ua.pad(X, -1), "must not be negative"),
        (lambda: ua.pad(X, [1, 2, 3]), "a pair for each of 2 axes"),
        (lambda: ua.pad(X, 1, "mean"), "mode must be one of"),
        (lambda: ua.pad(X, 1, "edge", constant_values=1), "only with mode 'constant'"),
        (lambda: ua.pad(X[:0], 1, "wrap"), "axis 0 is empty"),
    ],
)
def test_a_bad_argument_is_explained(call, message):
    with pytest.raises(ua.errors.InvalidArgumentError, match=message):
        call()


@pytest.mark.parametrize("cut", [ua.unstack, list, lambda x: ua.split(x, len(x))], ids=["unstack", "iterate", "split"])
def test_the_gradient_of_many_parts_is_linear_in_their_number(cut):
    def elements_computed(count):
        def program(x):
            return gradient(lambda x: ua.sum(ua.stack(cut(x))), x)

        tracing = ua.TracingContext("parts")
        with ua.use_context(tracing):
            result = program(ua.Tensor(tracing.add_parameter(ua.float32, shape=(count, 2))))
        nodes = tracing.finalize([result.handle]).graph.nodes
        return sum(spec.size for node in nodes for spec in node.signature.output_specs)

    assert elements_computed(64 * 16) < 4.1 * elements_computed(64 * 4)
