import math

import numpy as np
import pytest

import unified_api as ua
from tests.support import assert_close, gradient

INF = math.inf


def sparse(logits, labels):
    return ua.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits)


def value_and_gradient(function):
    return lambda x: (function(x), gradient(function, x))


def test_upstream_values(run):
    logits = np.array([[1, 2, 3], [-5, -4, -3], [2, 0, -1]], np.float32)
    slopes = [[0.090031, -0.755272, 0.665241], [-0.909969, 0.244728, 0.665241], [0.843795, -0.885805, 0.042010]]
    assert_close(
        run(value_and_gradient(lambda x: sparse(x, [1, 0, 1])), logits), ([1.407606, 2.407606, 2.169846], slopes)
    )


def test_confident_predictions_keep_their_digits(run):
    def program(x):
        loss = lambda x: sparse(x, 0)
        return [
            value_and_gradient(loss)(x),
            value_and_gradient(lambda x: -ua.nn.log_softmax(x)[0])(x),
            value_and_gradient(lambda x: ua.nn.softmax_cross_entropy_with_logits(labels=[1, 0], logits=x))(x),
            value_and_gradient(lambda x: ua.nn.sigmoid_cross_entropy_with_logits(labels=1, logits=x[0] - x[1]))(x),
            (ua.nn.softmax(x)[1], gradient(lambda x: -ua.nn.softmax(x)[0], x)),
            (loss(x), gradient(lambda x: -gradient(loss, x)[0], x)),
        ]

    tiny = math.exp(-30)
    assert_close(run(program, np.array([30, 0], np.float32)), [(tiny, [-tiny, tiny])] * 6, rtol=1e-4, atol=0)


def test_huge_logits_fused_with_their_product(run):
    def program(x, scale):
        return ua.nn.softmax(x * scale), ua.exp(ua.nn.log_softmax(x * scale)), sparse(x * scale, [2] * 16)

    x = np.sort(np.random.default_rng(0).normal(size=(16, 3)).astype(np.float32))
    assert_close(run(program, x, np.array(1.2345e20, np.float32)), ([[0, 0, 1]] * 16, [[0, 0, 1]] * 16, [0] * 16))


def test_impossible_classes_take_no_part(run):
    def program(x):
        dense = lambda x: ua.nn.softmax_cross_entropy_with_logits(labels=[1, 0, 0], logits=x)
        binary = ua.nn.sigmoid_cross_entropy_with_logits(labels=[0, 1, 1], logits=[-INF, INF, -INF])
        return [value_and_gradient(f)(x) for f in (lambda x: sparse(x, 0), dense)], sparse(x, 1), binary

    expected = [(math.log(2), [-0.5, 0, 0.5])] * 2, INF, [0, 0, INF]
    assert_close(run(program, np.array([1, -INF, 1], np.float32)), expected)


def test_masked_elements_have_no_effect_even_in_a_whole_row(run):
    mask = np.array([[True, False, True], [False, False, False]])

    def program(x):
        entropy = lambda x: -ua.sum(ua.where(mask, ua.nn.softmax(x, where=mask) * ua.nn.log_softmax(x, where=mask), 0))
        return ua.nn.softmax(x, where=mask), gradient(entropy, x), gradient(lambda x: gradient(entropy, x)[0, 0], x)

    x = np.array([[1, np.nan, 1], [INF, 0, np.nan]], np.float32)
    assert_close(run(program, x), ([[0.5, 0, 0.5], [0] * 3], np.zeros((2, 3)), [[-0.25, 0, 0.25], [0] * 3]))


def test_a_row_without_any_possible_class_is_nan():
    assert np.isnan(ua.nn.softmax([-INF, -INF]).numpy()).all()


@pytest.mark.parametrize("dtype", [ua.bfloat16, ua.float16])
def test_16_bit_sums(run, dtype):
    def program(x):
        return ua.nn.softmax(x)[0], sparse(x, 0), gradient(lambda x: ua.nn.log_softmax(x)[0], x)[1]

    found = run(program, np.zeros(5000, dtype))
    assert all(x.dtype == dtype for x in found)
    assert_close(found, (1 / 5000, math.log(5000), -1 / 5000), rtol=0.005, atol=0)


@pytest.mark.parametrize("labels", [[0, 3], [-1, 0], np.array([0, -1], np.int8), np.array([0, 2**32], np.int64)])
def test_a_known_label_out_of_range_raises(run, labels):
    with pytest.raises(ua.errors.OutOfRangeError, match="out of range for 3 classes") as caught:
        run(lambda logits: sparse(logits, labels), np.zeros((2, 3), np.float32))
    assert isinstance(caught.value, ua.errors.InvalidArgumentError)


def test_a_computed_label_out_of_range_raises():
    def program(x, labels):
        loss = lambda x: sparse(x, labels + 1)
        return loss(x), gradient(loss, x), gradient(lambda x: gradient(loss, x), x)

    x, labels = ua.zeros((3, 3)), ua.asarray([0, 2, -2])
    with pytest.raises(ua.errors.OutOfRangeError):
        program(x, labels)
    with pytest.raises(ua.errors.OutOfRangeError):
        ua.function(program)(x, labels)[0].numpy()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: sparse(x, [0.0, 1.0]), "must be integers"),
        (lambda x: sparse(x, [[0], [1]]), "without their last axis"),
        (lambda x: ua.nn.softmax_cross_entropy_with_logits(labels=[0, 1], logits=x), "use sparse_softmax"),
        (lambda x: ua.nn.sigmoid_cross_entropy_with_logits(labels=[0, 1], logits=x[:, :1]), "one shape"),
        (lambda x: ua.nn.softmax(x, 2), "softmax: axis 2"),
        (lambda x: ua.nn.softmax(x, where=x), "boolean"),
        (lambda x: ua.nn.softmax(x * 1j), "real"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ua.errors.InvalidArgumentError, match=message):
        call(ua.zeros((2, 3)))


def smoothed_losses(logits, probabilities, share):
    targets = probabilities * (1 - share) + share / logits.shape[-1]
    shifted = logits - np.log(np.exp(logits).sum(-1, keepdims=True))
    return -(targets * shifted).sum(-1), np.exp(shifted) - targets


@pytest.mark.parametrize("share", [0.0, 0.1, 1.0])
@pytest.mark.parametrize("as_labels", [np.asarray, ua.asarray])
def test_smoothing_and_an_ignored_label_whose_logits_are_nan(run, share, as_labels):
    logits, labels = np.array([[1, -2, 0.5], [np.nan, 0, 0], [3, 1, 0]], np.float32), np.array([2, -100, 0])
    options = {"label_smoothing": share, "ignore_index": -100}

    def losses(logits, labels):
        sparse = lambda x: ua.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=x, **options)
        hot = ua.nn.one_hot(labels, 3)
        dense = lambda x: ua.nn.softmax_cross_entropy_with_logits(labels=hot, logits=x, **options | {"ignore_index": 0})
        return [(f(logits), ua.grad(lambda x, f=f: ua.sum(f(x)))(logits)) for f in (sparse, dense)]

    loss, slope = smoothed_losses(logits, np.eye(3)[[2, 0, 0]], share)
    loss[1] = slope[1] = 0
    assert_close(run(losses, ua.asarray(logits), as_labels(labels)), [(loss, slope)] * 2)


def test_a_binary_loss_with_smoothing_and_an_ignored_label(run):
    def loss(logits, share):
        labels = [1, -100, 0]
        return ua.nn.sigmoid_cross_entropy_with_logits(
            labels=labels, logits=logits, label_smoothing=share, ignore_index=-100
        )

    logits = np.array([2, np.nan, -1], np.float32)
    expected, slope = smoothed_losses(np.stack([logits, np.zeros(3)], -1), np.eye(2)[[0, 0, 1]], 0.2)
    found = run(lambda x, share: (loss(x, share), ua.grad(lambda x: ua.sum(loss(x, share)))(x)), logits, 0.2)
    assert_close(found, (np.nan_to_num(expected), np.nan_to_num(slope[:, 0])))


def test_only_the_ignored_label_may_be_out_of_range():
    def loss(labels, **options):
        return ua.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=ua.zeros((2, 2)), **options)

    assert_close(loss(np.array([0, 1], np.uint8), ignore_index=-100), [np.log(2)] * 2)
    assert_close(loss([0, 1], ignore_index=0), [0, np.log(2)])
    with pytest.raises(IndexError, match="ignore_index=-1"):
        loss([-100, -1], ignore_index=-100)
    with pytest.raises(ValueError, match="label_smoothing"):
        loss([0, 1], label_smoothing=1.5)
