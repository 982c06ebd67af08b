import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import unified_api as ua
from tests.support import assert_close, gradient
from unified_api.tape import default_registry
from unified_api.tape.rules import while_loop

RNG = np.random.default_rng(1)
W, H, XS = (RNG.normal(size=shape).astype(np.float32) / 2 for shape in [(3, 3), (3,), (5, 3)])


def recurrent(flow, xp, w, h, xs, reverse=False):
    def step(carry, x):
        h, count = carry
        h = flow.cond(x[0] > 0, lambda h: xp.tanh(h @ w.T + x), lambda h: h * x, h)
        return (h, count + 1), {"y": xp.sum(h * h) * count}

    (h, _), ys = flow.scan(step, (h, 0), xs, reverse=reverse)
    return xp.sum(h) + xp.sum(ys["y"])


@pytest.mark.parametrize("reverse", [False, True])
def test_scan_and_cond_agree_with_jax_to_second_order(run, reverse):
    def orders(t, flow, xp, *args):
        first = t.grad(lambda *a: recurrent(flow, xp, *a, reverse), (0, 1, 2))
        return first(*args), t.grad(lambda *a: sum(xp.sum(g * g) for g in first(*a)), (0, 1, 2))(*args)

    expected = jax.jit(lambda *a: orders(jax, lax, jnp, *a))(W, H, XS)
    assert_close(run(lambda *a: orders(ua, ua, ua, *a), *map(ua.asarray, (W, H, XS))), expected, 1e-4, 1e-5)


def test_scan_in_forward_mode_under_vmap(run):
    def program(t, flow, xp, w):
        return t.vmap(lambda h: t.jvp(lambda w: recurrent(flow, xp, w, h, XS), (w,), (w,))[1])(XS)

    assert_close(run(lambda w: program(ua, ua, ua, w), ua.asarray(W)), program(jax, lax, jnp, W), 1e-4)


def test_the_gradient_of_a_scan_compiles_to_two_loops():
    step = ua.function(ua.value_and_grad(lambda w: ua.sum(ua.scan(lambda h, x: (ua.tanh(h @ w + x), None), H, XS)[0])))
    assert step.stablehlo(W).count("stablehlo.while") == 2


def test_a_part_of_the_carry_that_reaches_no_target_gives_no_nan(run):
    loop = lambda x: ua.scan(lambda c, _: ((c[0] * x, ua.sqrt(c[1] - x)), None), (x, x), length=2)[0][0]
    assert_close(run(gradient, loop, 2.0), 12)


def power_above_ten(x, **options):
    return ua.while_loop(lambda y: y < 10, lambda y: y * x, x, **options)


def test_while_loop_gradient(run):
    bounded = lambda x: power_above_ten(x, max_iterations=10)
    assert_close(run(lambda x: (bounded(x), ua.grad(bounded)(x), ua.hessian(bounded)(x)), 2.0), (16, 32, 48))
    assert_close(run(ua.vmap(ua.grad(bounded)), ua.asarray([2.0, 4.0, 11.0])), [32, 8, 1])


def test_a_gradient_needs_no_bound(run):
    assert_close(gradient(ua.function(power_above_ten), 2.0), 32)
    assert_close(run(ua.grad(power_above_ten), ua.asarray(2.0)), 32)
    assert_close(run(ua.vmap(ua.grad(power_above_ten)), ua.asarray([2.0, 4.0, 11.0])), [32, 8, 1])


def pendulum(xp, state, pull):
    return state[0] + 1e-3 * state[1], state[1] - 1e-3 * pull * xp.sin(state[0])


def swung(angle, pull, steps, **options):
    step = lambda s: (s[0] + 1, pendulum(ua, s[1], pull))
    return ua.while_loop(lambda s: s[0] < steps, step, (0, (angle, 0 * angle)), **options)[1][0]


def swung_in_numpy(angle, pull, steps):
    state = angle, 0
    for _ in range(steps):
        state = pendulum(np, state, pull)
    return state[0]


def slopes_by_complex_steps(steps):
    return [swung_in_numpy(1 + 1e-30j * a, 2 + 1e-30j * b, steps).imag * 1e30 for a, b in np.eye(2)]


@pytest.mark.parametrize("bound", [None, 2**31 - 1])
def test_an_unbounded_loop_of_any_length_has_its_gradient(bound):
    """The lengths lie at the ends of chunks, and beyond what the checkpoints cover in one and in two passes."""
    counts, angle, pull = [0, 1, 31, 32, 33, 64, 1056, 1057, 3000, 18_000], np.array(1.0), np.array(2.0)
    slopes = ua.function(ua.grad(lambda *args: swung(*args, max_iterations=bound), (0, 1)))
    expected = [slopes_by_complex_steps(steps) for steps in counts]
    assert_close([list(slopes(angle, pull, np.int32(steps))) for steps in counts], expected, 1e-9, 1e-12)
    mapped = ua.vmap(slopes, (None, None, 0))(angle, pull, np.int32(counts))
    assert_close(ua.stack(mapped, axis=1), expected, 1e-9, 1e-12)


def test_a_large_state_takes_few_checkpoints(monkeypatch):
    monkeypatch.setattr(while_loop, "_ROOM", 1)
    found = ua.grad(swung, (0, 1))(np.array(1.0), np.array(2.0), 700)
    assert_close(list(found), slopes_by_complex_steps(700), 1e-9)


@pytest.mark.parametrize("outer", [ua.grad, ua.jacfwd])
@pytest.mark.parametrize("inner", [ua.grad, ua.jacfwd])
def test_an_unbounded_loop_has_second_derivatives(outer, inner):
    x = 1.03  # 78 steps
    assert_close(ua.function(outer(inner(power_above_ten)))(np.array(x)), 78 * 77 * x**76)


def test_forward_mode_through_a_root_whose_equation_has_a_loop():
    root = lambda a: ua.implicit_root(lambda u: power_above_ten(u) - a, 2.0)
    assert_close(ua.jacfwd(root)(ua.asarray(16.0)), 1 / 32)


def test_unbounded_loops_nest():
    def triangular(x):
        return lax.fori_loop(0, 40, lambda i, s: lax.fori_loop(0, i, lambda j, s: s * x, s), x)

    assert_close(ua.grad(ua.from_jax(triangular))(np.array(1.001)), 781 * 1.001**780)
    nested = lambda x: ua.while_loop(lambda y: y < 1e3, lambda y: y * power_above_ten(x), x)
    assert_close(ua.function(ua.vmap(ua.grad(nested)))(ua.asarray([2.0, 4.0])), [13 * 2**12, 5 * 4**4])


def test_masks_pass_through_an_unbounded_loop():
    def roots(x, scale):
        step = lambda s: (s[0] + 1, ua.sqrt(s[1] * scale))
        return ua.sum(ua.where(x > 0, ua.while_loop(lambda s: s[0] < 40, step, (0, ua.sqrt(x)))[1], 0))

    of_x, of_scale = ua.function(ua.grad(roots, (0, 1)))(ua.asarray([-1.0, 4.0]), ua.asarray([3.0, 3.0]))
    assert_close((of_x, of_scale), ([0, 0], [0, 1]))


def test_an_unbounded_loop_draws_the_same_numbers_again(capsys):
    def noisy(x):
        def step(state):
            key, own = jax.random.split(state[2])
            return state[0] + 1, state[1] * (1 + 0.1 * jax.random.normal(own)), key

        return lax.while_loop(lambda s: s[0] < 50, step, (0, x, jax.random.key(0)))[1]

    def ours(x):
        step = lambda s: (ua.print("step"), (s[0] + 1, s[1] * (1 + 0.1 * ua.random.normal())))[1]
        return ua.while_loop(lambda s: s[0] < 50, step, (0, x))[1]

    for function in (ua.from_jax(noisy), ours):
        assert_close(*ua.function(ua.value_and_grad(function))(ua.asarray(1.0)))
    jax.effects_barrier()
    assert capsys.readouterr().out.count("step") == 50


def test_reaching_the_bound_raises_and_changes_no_variable(backend):
    steps = ua.Variable(0)

    @backend
    def loop(x):
        return ua.while_loop(lambda y: y < 10, lambda y: (steps.assign_add(1), y * x)[1], x, max_iterations=3)

    assert loop(ua.asarray(2.0)) == 16
    with pytest.raises(ua.errors.FailedPreconditionError, match="max_iterations=3"):
        loop(ua.asarray(1.5))
    assert steps.item() == 3


def test_reaching_the_bound_inside_other_ops_raises_too(run):
    inner = lambda x: power_above_ten(x, max_iterations=3)
    with pytest.raises(ua.errors.FailedPreconditionError, match="max_iterations=3"):
        run(lambda xs: ua.scan(lambda c, row: (c, ua.vmap(inner)(row)), 0, xs), ua.asarray([[2.0, 1.1], [2.0, 2.0]]))


def test_variables_inside_loops_sum_their_reads(run):
    w, calls = ua.Variable(2.0), ua.Variable(0)

    def step(total, x):
        total = total + w * w * x
        w.assign_add(1.0)
        ua.cond(x > 1, lambda: calls.assign_add(1), lambda: calls)
        return total, w

    def program(xs):
        with ua.GradientTape() as tape:
            total, seen = ua.scan(step, 0.0, xs)
            total = total + w
        return total, seen, tape.gradient(total, w)

    assert_close(run(program, ua.asarray([1.0, 10.0])), (4 + 90 + 4, [3, 4], 4 + 60 + 1))
    assert (w.item(), calls.item()) == (4, 1)


def test_draws_inside_loops_follow_the_stream(run):
    ua.random.seed(3)
    expected = [ua.random.normal().item() for _ in range(4)]
    ua.random.seed(3)

    def program():
        _, two = ua.scan(lambda c, _: (c, ua.random.normal()), None, length=2)
        third = ua.while_loop(lambda s: s[0] < 1, lambda s: (s[0] + 1, ua.random.normal()), (0, 0.0))[1]
        return ua.stack([two[0], two[1], third, ua.random.normal()])

    assert_close(run(program), expected)


def test_a_fresh_closure_does_not_recompile():
    def call(rate):
        scale = ua.asarray(np.float32(rate))
        return gradient(lambda h: ua.scan(lambda h, x: (h * scale + x * rate, None), h, XS)[0], H).numpy()

    for rate in (0.3, 0.4, 0.5):
        call(rate)
    before = ua.stats()
    assert_close(call(0.7), [0.7**5] * 3)
    assert (ua.stats() - before).compilations == 0


def test_bodies_honour_the_tapes_rules(run):
    registry = default_registry().copy()
    registry.rule("Exp", replace=True)(lambda op: lambda g: 3 * g)

    def program(x):
        with ua.GradientTape(registry=registry) as tape:
            tape.watch(x)
            y = ua.scan(lambda c, _: (ua.cond(c > -1, ua.exp, ua.negative, c), None), x, length=2)[0]
            y = ua.vmap(ua.exp)(y[None])
        return tape.gradient(y, x)

    assert run(program, ua.asarray(0.0)) == 27


def test_the_branch_not_taken_gives_no_nan(run):
    guarded = lambda x: ua.cond(x > 0, ua.sqrt, lambda x: 2 * x, x)
    assert_close(run(ua.vmap(ua.grad(guarded)), ua.asarray([-1.0, 4.0])), [2, 0.25])


def test_a_python_or_numpy_carry_takes_the_bodys_dtype(run):
    half = ua.ones(2, dtype=ua.float16)
    carry = run(lambda: ua.scan(lambda c, x: ((c[0] + x, c[1] + x), None), (0, np.zeros(())), half)[0])
    assert [(x.dtype, x) for x in carry] == [(np.float16, 2)] * 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ua.cond(True, lambda: ua.ones(2), lambda: ua.ones(3)), r"differ in shape: float32\[2\] in true_fun"),
        (lambda: ua.cond(True, lambda: (1.0, 2.0), lambda: 1.0), "structure"),
        (lambda: ua.cond(ua.ones(2) > 0, list, list), "must be a scalar"),
        (lambda: ua.while_loop(lambda i: i < 3, lambda i: i + 0.5, ua.asarray(0)), "keep its type.*dtype"),
        (lambda: ua.while_loop(lambda i: i < 3, lambda i: i + ua.ones(2), 0.0), "keep its type.*shape"),
        (lambda: ua.scan(lambda c, x: ({"a": c["a"][None]}, x), {"a": 0.0}, ua.ones(2)), r"shape at \['a'\]"),
        (lambda: ua.scan(lambda c, x: c, 0.0, ua.ones(2)), "pair"),
        (lambda: ua.scan(lambda c, x: (c, x), 0.0, (ua.ones(2), ua.ones(3))), "one length"),
    ],
)
def test_misuse_is_named(run, call, message):
    with pytest.raises(ua.errors.InvalidArgumentError, match=message):
        run(call)


def test_a_python_operand_of_cond_serves_as_an_array_or_as_a_size(run):
    assert run(lambda: ua.cond(True, lambda x: x.astype("float32"), lambda x: -x, 1.0)) == 1
    assert run(lambda: ua.cond(True, lambda x: 1 / x, lambda x: x, 0.0)) == np.inf
    assert_close(run(lambda: ua.cond(True, lambda n: ua.ones(n + 1), lambda n: ua.zeros(2), 1)), [1, 1])
    assert run(lambda: ua.cond(False, lambda: ua.ones((), dtype=ua.float16), lambda: 0)).dtype == np.float16
