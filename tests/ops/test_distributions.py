"""The distributions against SciPy's, at ordinary and at extreme parameters."""

import numpy as np
import pytest
from scipy import stats

import unified_api as ua
from tests.support import assert_close, gradient

COUNT = 2000


@pytest.fixture(params=["host", pytest.param("traced", marks=pytest.mark.slow)])
def mode(request):
    """The loops of the quantiles take seconds to compile."""
    return request.param


def assert_follows(draws, distribution):
    """Each column against its own parameters."""
    levels = distribution.cdf(draws.astype(np.float64))
    assert min(stats.kstest(column, "uniform").pvalue for column in levels.T) > 1e-4


def drawn(run, name, *parameters, dtype=ua.float32):
    generator, shape = ua.random.Generator(0), (COUNT, len(parameters[0]))
    tensors = [ua.asarray(x, dtype=dtype) for x in parameters]
    return run(lambda *tensors: getattr(generator, name)(*tensors, shape), *tensors)


@pytest.mark.parametrize("dtype", [ua.float32, pytest.param(ua.float64, marks=pytest.mark.slow)])
def test_gamma(run, dtype):
    a = np.array([0.2, 1, 3.5, 98, 101, 1990, 1e6])
    assert_follows(drawn(run, "gamma", a, dtype=dtype), stats.gamma(a))


def test_truncated_normal_far_into_the_tails(run):
    lower, upper = np.array([-2, 0.5, 9, -np.inf, -np.inf, -31.0]), np.array([2, 0.6, np.inf, -6, np.inf, -30.0])
    draws = drawn(run, "truncated_normal", lower, upper)
    assert ((lower.astype(np.float32) <= draws) & (draws <= upper.astype(np.float32))).all()
    assert_follows(draws, stats.truncnorm(lower, upper))


def test_poisson(run):
    mean = np.array([0.01, 0.7, 4, 60, 990, 1100, 2.0**29])
    counts = drawn(run, "poisson", mean)
    assert counts.dtype == np.int32
    # Spread evenly over each step, the distribution function is uniform.
    noise = np.random.default_rng(0).random(counts.shape)
    assert_follows(stats.poisson.cdf(counts, mean) - noise * stats.poisson.pmf(counts, mean), stats.uniform)


def test_beta_dirichlet_exponential_and_multivariate_normal():
    generator, cov = ua.random.Generator(1), np.array([[2.0, 1], [1, 1]])
    a, b = np.array([0.3, 5.0]), np.array([2.0, 0.5])
    assert_follows(generator.beta(a, b, (COUNT, 2)).numpy(), stats.beta(a, b))
    assert_follows(generator.dirichlet(a, COUNT).numpy(), stats.beta(a, a[::-1]))
    assert_follows(generator.exponential((COUNT, 1)).numpy(), stats.expon)
    for method in ("cholesky", "eigh", "svd"):
        points = generator.multivariate_normal(a, cov, COUNT, method=method).numpy()
        assert_follows(np.linalg.solve(np.linalg.cholesky(cov), (points - a).T).T, stats.norm)


def test_tiny_concentrations_do_not_underflow():
    shares = ua.random.Generator(0).dirichlet([1e-4] * 3, 50).numpy()
    assert_close(shares.sum(-1), np.ones(50))


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("gamma", [[0.3, 2.0, 50.0, 5000.0]]),
        ("beta", [[0.5, 3.0], [2.0, 0.7]]),
        ("dirichlet", [[0.5, 1.0, 4.0]]),
        ("truncated_normal", [[-2.0, 7.0, -np.inf], [2.0, np.inf, -9.0]]),
        ("multivariate_normal", [[1.0, 2.0], [[2.0, 0.5], [0.5, 1.0]]]),
    ],
)
def test_the_gradient_is_the_change_of_the_draw(name, parameters):
    def total(*values):
        draws = getattr(ua.random.Generator(3), name)(*values)
        return ua.sum(draws * np.arange(1, draws.size + 1))

    values, rng = [np.array(x) for x in parameters], np.random.default_rng(0)
    steps = [1e-5 * rng.normal(size=x.shape) for x in values]
    above, below = (total(*[x + sign * h for x, h in zip(values, steps, strict=True)]).item() for sign in (1, -1))
    found = ua.grad(lambda values: total(*values))(values)
    assert_close(sum(np.sum(g.numpy() * h) for g, h in zip(found, steps, strict=True)), (above - below) / 2, 1e-5, 0)


def test_a_gamma_draw_refuses_a_second_derivative():
    with pytest.raises(ua.errors.UnimplementedError, match="second derivative"):
        ua.grad(ua.grad(ua.random.gamma))(2.0)


def test_choice():
    generator, p = ua.random.Generator(0), np.array([1.0, 0, 3, 4])
    assert_close(np.bincount(generator.choice(4, 4000, p=p).numpy()) / 4000, p / 8, atol=0.03)
    assert sorted(generator.choice(4, 3, replace=False, p=p).tolist()) == [0, 2, 3]
    assert sorted(generator.choice([5.0, 6.0, 7.0], 3, replace=False).tolist()) == [5, 6, 7]
    assert generator.choice(np.ones((2, 5, 3)), (4, 0), axis=1).shape == (2, 4, 0, 3)
    assert gradient(lambda a: generator.choice(a, 7).sum(), p).numpy().sum() == 7


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda g: g.gamma(0.0), "a must be positive"),
        (lambda g: g.gamma([1.0, 2.0], (3,)), "broadcast"),
        (lambda g: g.beta(1.0, [1.0, -1.0]), "must be positive"),
        (lambda g: g.dirichlet(1.0), "an axis"),
        (lambda g: g.poisson(-1.0), "from 0 to"),
        (lambda g: g.poisson(1.0, dtype=ua.float32), "signed integer"),
        (lambda g: g.exponential(dtype=ua.int32), "real floating"),
        (lambda g: g.truncated_normal(1, 0), "less than upper"),
        (lambda g: g.multivariate_normal([0.0], np.eye(2)), "mean must have shape"),
        (lambda g: g.choice(3, 4, replace=False), "too few"),
        (lambda g: g.choice(2, 2, replace=False, p=[0.0, 1.0]), "too few"),
        (lambda g: g.choice(2, p=[-1.0, 2.0]), "negative"),
    ],
)
def test_a_refused_draw_leaves_the_stream_alone(call, words):
    generator = ua.random.Generator(0)
    before = generator.state.tolist()
    with pytest.raises(ValueError, match=words):
        call(generator)
    assert generator.state.tolist() == before


def test_bad_tensors_give_no_plausible_draw():
    bad = ua.asarray([-1.0, np.nan])
    assert np.isnan(ua.random.gamma(bad).numpy()).all()
    assert np.isnan(ua.random.truncated_normal(0.0, bad).numpy()).all()


def test_crossed_bounds_have_no_gradient():
    def draws(bounds):
        return ua.random.truncated_normal(bounds[0], bounds[1]).sum()

    gradient = ua.grad(draws)(ua.asarray([[1.0, -1.0, -np.inf], [0.0, 1.0, np.inf]])).numpy()
    assert np.isnan(gradient[:, 0]).all()
    assert (gradient[:, 1] > 0).all()
    assert (gradient[:, 2] == 0).all()
