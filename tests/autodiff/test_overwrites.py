"""`h += u` on a variable cuts the gradient, so one that would pass through it raises, and no other does."""

import pytest

import unified_api as ua
from tests.support import assert_close


def refused():
    return pytest.raises(ua.errors.FailedPreconditionError, match=r"`h \+= u` at .*test_overwrites.py")


# Ways to run `f(x)`, whose result is like `x`.
PLACES = {
    "inline": lambda f: f,
    "function": ua.function,
    "cond": lambda f: lambda x: ua.cond(True, lambda x: f(x) * 1, lambda x: x, x),
    "scan": lambda f: lambda x: ua.scan(lambda _, x: (None, f(x)), None, x[None])[1][0],
    "while_loop": lambda f: lambda x: ua.while_loop(lambda s: s[0] < 1, lambda s: (1, f(s[1])), (0, x))[1],
    "recompute_grad": ua.recompute_grad,
}


@pytest.mark.parametrize("wrap", [lambda f: f, ua.function], ids=["immediate", "traced"])
@pytest.mark.parametrize("place", PLACES.values(), ids=PLACES)
@pytest.mark.parametrize("inside", ["the update", "the read", "both"])
def test_a_gradient_through_the_update_raises_wherever_that_runs(wrap, place, inside):
    h, w = ua.Variable(1.0), ua.Variable(2.0)

    def update(u):
        nonlocal h
        h += u
        return u

    def read(u):
        return h * u

    parts = {"the update": [place(update), read], "the read": [update, place(read)]}
    steps = parts.get(inside, [place(lambda u: read(update(u)))])

    @wrap
    def slope():
        with ua.GradientTape() as tape:
            y = w * 3
            for step in steps:
                y = step(y)
        return tape.gradient(y, w)

    with refused():
        slope()


def test_a_later_step_of_a_loop_reads_what_an_earlier_one_wrote():
    h, w = ua.Variable(1.0), ua.Variable(2.0)

    def step(total, _):
        nonlocal h
        total = total + h * w
        h += w
        return total, None

    with ua.GradientTape() as tape:
        total, _ = ua.scan(step, 0.0, length=2)
    with refused():
        tape.gradient(total, w)


def test_only_the_sources_behind_the_update_are_refused():
    h, w, v = ua.Variable([1.0]), ua.Variable(2.0), ua.Variable(5.0)
    with ua.GradientTape(persistent=True) as tape:
        before = h * w
        h += w * 3
        h.assign_add(1.0)
        after = h * v
        h.assign([4.0])
        anew = h * w
    assert_close([tape.gradient(before, w), tape.gradient(after, [v, h]), tape.gradient(anew, w)], [1, [8, [5]], 4])
    with refused():
        tape.gradient(after, w)
    with ua.GradientTape() as tape:
        h += w
    with ua.GradientTape() as tape:
        y = h * w
    assert tape.gradient(y, w) == 6


@pytest.mark.parametrize("place", PLACES.values(), ids=PLACES)
def test_training_with_running_statistics_is_silent(place, run):
    w, mean = ua.Variable(2.0), ua.Variable(0.0, trainable=False)

    def layer(x):
        nonlocal mean
        mean += 0.5 * (x - mean)
        return x * x

    def two_steps():
        nonlocal w
        for _ in range(2):
            with ua.GradientTape() as tape:
                loss = place(layer)(w * 1) + place(layer)(w * 1)
            w -= 0.125 * tape.gradient(loss, w)

    run(two_steps)
    assert_close([w, mean], [0.5, 1.125])


def test_forward_mode_is_refused_too():
    h = ua.Variable(1.0)

    def f(x):
        nonlocal h
        h += x
        return h * x

    with refused():
        ua.jvp(f, (1.0,), (1.0,))


def test_other_ways_to_the_variable_are_refused_and_explained():
    h, w = ua.Variable(1.0), ua.Variable(2.0)
    with ua.GradientTape(persistent=True) as tape:
        h += w
        imported = ua.from_jax(lambda x: x * h.jax())(w)
    for target in (h, imported):
        with refused():
            tape.gradient(target, w)
    explanation = tape.explain(imported, w)
    assert explanation.cause == "assignment" and "h = h + u" in explanation
    with tape:
        ua.assign([h], [5.0])
        y = h * w
    assert tape.gradient(y, w) == 5
