"""An open tape that is asked inside a loop, a branch or a map answers as it would in a Python loop."""

import pytest

import unified_api as ua
from tests.support import assert_close


def with_cube(use, persistent=True):
    """`use(tape, x, y)` inside the block of a tape that has seen y = x ** 3."""

    def program(x):
        with ua.GradientTape(persistent) as tape:
            tape.watch(x)
            return use(tape, x, x**3)

    return program


def scanned(f):
    return ua.scan(lambda c, k: (c, f(k)), 0.0, ua.asarray([1.0, 2.0]))[1]


def mapped(f, ks=(1.0, 2.0)):
    return ua.vmap(f)(ua.asarray(ks))


CASES = {
    "scan": (lambda t, x, y: scanned(lambda k: t.gradient(k * y, x)), [12, 24]),
    "vmap, by two paths": (lambda t, x, y: mapped(lambda k: t.gradient(k * y + x * x, x)), [16, 28]),
    "cond": (lambda t, x, y: ua.cond(x > 0, lambda: t.gradient(2 * y, x), lambda: t.gradient(y, x)), 24),
    "while_loop": (
        lambda t, x, y: ua.while_loop(lambda s: s < 100, lambda s: t.gradient(ua.stop_gradient(s) * y, x), 1.0),
        144,
    ),
    "nested": (
        lambda t, x, y: scanned(lambda k: mapped(lambda j, h=k * y: t.gradient(j * h, x))),
        [[12, 24], [24, 48]],
    ),
    "slices that depend on the source": (
        lambda t, x, y: mapped(lambda h: t.gradient(h * h, x), ua.stack([x, y])),
        [4, 192],
    ),
    "slices of a scan, backwards": (
        lambda t, x, y: ua.scan(lambda c, h: (c, t.gradient(h * x, x)), 0.0, ua.stack([x, y]), reverse=True)[1],
        [4, 32],
    ),
    "state that does not depend on the source": (
        lambda t, x, y: ua.scan(lambda c, _: ((c[0] + t.gradient(c[1] * y, x), c[1] * 2), None), (0.0, 1.0), length=3)[
            0
        ][0],
        84,
    ),
    "by the state itself": (
        lambda t, x, y: ua.scan(lambda s, _: (t.watch(s) or s - t.gradient(s * s, s) / 4, None), y, length=2)[0],
        2,
    ),
    "jacobian": (lambda t, x, y: scanned(lambda k: t.jacobian(ua.stack([k * y, x]), x)), [[12, 1], [24, 1]]),
}


@pytest.mark.parametrize("name", CASES)
def test_an_open_tape_answers(name, run):
    use, expected = CASES[name]
    assert_close(run(with_cube(use), ua.asarray(2.0)), expected)


def test_per_example_gradients_of_a_variable_leave_the_tape_usable_and_have_a_gradient(run):
    w = ua.Variable(3.0)

    def program():
        with ua.GradientTape() as outer, ua.GradientTape() as tape:
            slopes = mapped(lambda x: tape.gradient(x * w * w, w))
            y = w * 5
        return slopes, tape.gradient(y, w), outer.gradient(slopes, w)

    assert_close(run(program), ([6, 12], 5, 6))


def test_an_open_accumulator_answers():
    x = ua.asarray(2.0)
    with ua.ForwardAccumulator(x, 1.0) as accumulator:
        y = x**3
        assert_close(mapped(lambda k: accumulator.jvp(k * y)), [12, 24])


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda t, x, y: ua.scan(lambda s, _: (s * x, t.gradient(s * x, x)), 1.0, length=2), "earlier steps"),
        (lambda t, x, y: ua.scan(lambda s, _: (s, t.gradient(s * s, x)), y, length=2), "earlier steps"),
        (lambda t, x, y: ua.function(lambda k: t.gradient(k * y, x))(2.0), "outside a traced function"),
        (lambda t, x, y: mapped(lambda k: t.gradient(k * k, x, unconnected_gradients="raise")), "not connected"),
    ],
)
def test_what_cannot_be_answered_raises(use, message):
    with pytest.raises(ua.errors.Error, match=message):
        with_cube(use)(ua.asarray(2.0))
