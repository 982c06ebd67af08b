import copy
import enum
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import unified_api as ua
from tests.support import assert_close, gradient

Synchronization = enum.Enum("Synchronization", ["AUTO", "ON_READ"])


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_of_a_tensor_keeps_its_gradient_and_is_a_tensor_of_its_own(duplicate, run):
    assert_close(run(gradient, lambda x: ua.sum(duplicate(x) * x), [1.0, 2.0]), [2, 4])
    x = ua.asarray(3.0)
    earlier = duplicate(x)
    with ua.GradientTape() as tape:
        tape.watch(x)
        y = x * earlier
    assert tape.gradient(y, x) == 3


def test_a_deep_copy_of_a_model_keeps_ties_and_devices_and_is_not_a_read():
    w = ua.Variable(ua.ones(2, device="cpu:1"))
    with ua.GradientTape() as tape:
        twin = copy.deepcopy({"embed": w, "head": w})
    assert twin["embed"] is twin["head"] is not w and twin["head"].device == w.device
    assert not tape.watched_variables()


def test_a_frozen_variable_is_not_watched_until_it_is_thawed():
    w = ua.Variable(2.0, trainable=None)
    for trainable in (True, False, True):
        assert w.trainable or trainable
        w.trainable = trainable
        with ua.GradientTape() as tape:
            w * w
        assert (w.trainable, len(tape.watched_variables())) == (trainable, trainable)


@pytest.mark.parametrize(
    "statement", ["h += u * 3", "h -= u", "h *= u + 1", "h /= u", "h **= u", "h[:] = u", "h[:1] += u"]
)
def test_overwriting_a_variable_with_what_a_tape_records_assigns_and_refuses_the_gradient(statement):
    h0, u = ua.Variable([3.0]), ua.Variable([2.0])
    expected = {"h": np.array([3.0]), "u": 2.0}
    exec(statement, expected)
    with ua.GradientTape() as tape:
        exec(statement, {"h": h0, "u": u})
        loss = h0 * u
    with pytest.raises(ua.errors.FailedPreconditionError, match=r"overwrites the variable.*write `h = h"):
        tape.gradient(loss, u)
    assert_close(h0, expected["h"])


def test_an_ordinary_step_does_not_warn():
    p, count = ua.Variable(3.0), ua.Variable(0)
    with ua.GradientTape() as tape:
        loss = p * p
        count += 1
    p -= 0.5 * tape.gradient(loss, p)
    p += ua.ones((), dtype=ua.float16)
    p += jnp.ones((), jnp.int32)
    assert (p.item(), count.item()) == (2, 1)
    with pytest.raises(TypeError, match="cannot take float64"):
        p += ua.ones((), dtype=ua.float64)


def test_plus_equals_from_threads_loses_no_update():
    def add_up(count):
        for _ in range(2000):
            count += 1

    count = ua.Variable(0)
    threads = [threading.Thread(target=add_up, args=[count]) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert count.item() == 6000


def test_tensorflows_keywords():
    w = ua.Variable(
        initial_value=[1, 2],
        trainable=None,
        validate_shape=False,
        caching_device="/cpu:0",
        name="w",
        variable_def=None,
        dtype=ua.float16,
        import_scope=None,
        constraint=None,
        synchronization=Synchronization.AUTO,
        aggregation="MEAN",
        shape=[2],
        experimental_enable_variable_lifting=False,
    )
    assert (w.name, w.dtype, w.trainable) == ("w", ua.float16, True)
    before = w.value()
    w.assign([3, 4], use_locking=True, name="set", read_value=False).assign_add(2, True).assign_sub(1, name="down")
    assert (before.tolist(), w.tolist()) == ([1, 2], [4, 5])
    assert not ua.Variable(1.0, None, synchronization=Synchronization.ON_READ).trainable


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"shape": [None]}, NotImplementedError, "keeps its shape"),
        ({"shape": [3]}, ValueError, r"has shape \(2,\)"),
        ({"constraint": abs}, NotImplementedError, "after each step"),
        ({"variable_def": object()}, NotImplementedError, "CheckpointReader"),
        ({"synchronization": Synchronization.ON_READ}, ValueError, "trainable=False"),
        ({"validate_shape": "w"}, TypeError, "name="),
    ],
)
def test_what_cannot_be_honoured_raises(options, error, message):
    with pytest.raises(error, match=message):
        ua.Variable([1.0, 2.0], **options)


def test_references_are_equal_by_identity():
    w, same_value = ua.Variable([1.0, 2.0]), ua.Variable([1.0, 2.0])
    assert w.ref() == w.ref() != same_value.ref() and w.ref().deref() is w
    assert len({w.ref(), w.ref(), same_value.ref()}) == 2 and w.ref() in [same_value.ref(), w.ref()]


donate = jax.jit(lambda a: a + 1, donate_argnums=0)


@pytest.mark.parametrize(
    "take",
    [
        lambda a: ua.asarray(a, copy=True),
        lambda a: ua.from_dlpack(a, copy=True),
        lambda a: ua.asarray(a) * 1,
        lambda a: ua.Variable(ua.zeros(1000)).assign(a),
        ua.Variable,
    ],
    ids=["asarray", "from_dlpack", "queued", "assign", "Variable"],
)
def test_what_was_made_of_a_jax_array_survives_its_donation(take):
    source = jnp.ones(1000)
    kept = take(source)
    donate(source)
    assert kept.numpy()[0] == 1


def test_what_jax_gives_out_may_be_donated():
    x = ua.asarray(jnp.ones(1000))
    w = ua.Variable(x)
    for given in (x, w, w.read_value()):
        assert donate(given.jax())[0] == 2
    assert x.numpy()[0] == w.numpy()[0] == 1
