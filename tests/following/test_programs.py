"""NumPy code as people write it has, under a transform, the value that it has without one."""

import cmath
import collections
import contextlib
import copy
import dataclasses
import functools
import math
import numbers
import operator
import warnings
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool

import numpy as np
import pytest
import scipy.linalg
import scipy.optimize
import scipy.special
import scipy.stats

import unified_api as ua
from tests.following.support import assert_as_in_numpy, compiled, listed_in

# Those that branch on no value can be compiled, too.
STRAIGHT, BRANCHING = [], []
straight, branching = listed_in(STRAIGHT), listed_in(BRANCHING)
A = np.arange(16.0).reshape(4, 4) / 10


# Buffers


@straight
def a_buffer_of_any_origin(x):
    total = 0
    for u in (
        np.zeros(4),
        np.arange(4.0) * 2,
        A[0].copy(),
        np.full(4, x[0]),
        np.eye(4)[1],
        np.ones((4, 2), order="F").T[1],
    ):
        u[1:3] = x[:2] * x[3]
        u += np.sin(u)
        total += u @ u
    return total


@straight
def views_made_before_the_first_recorded_write(x):
    grid = np.ones((4, 4))
    inner, flat, rows = grid[1:-1, 1:-1], grid.ravel(), list(grid)
    inner *= x[:2]
    flat[::5] += x
    rows[1] -= 1.5
    return np.sum(grid**2) + sum(rows)[1] + np.concatenate(rows)[6]


@straight
def buffers_in_containers_and_attributes(x):
    state = collections.namedtuple("State", "u parts")(np.zeros(2), {"v": [np.ones(2)]})
    state.u[0], state.parts["v"][0][1] = x[0], x[1]
    state.parts["v"][0] *= 3
    a, b = state.u
    return np.stack([state.u, *state.parts["v"]]).sum() ** 2 + a * (b + 1) + sum(u.sum() for u in state.parts["v"])


@straight
def a_buffer_that_is_written_while_it_is_iterated(x):
    u = np.ones(5)
    for at, before in enumerate(u[:-1]):
        u[at + 1] = before * x[at]
    return u.sum()


@straight
def functions_that_write_into_a_buffer(x):
    a, b, c, d = np.zeros(4), np.zeros((4, 4)), np.empty(4), np.ones((4, 4))
    np.add.at(a, [0, 0, 2], x[:3])
    np.fill_diagonal(b, x)
    np.matmul(b, a, out=c)
    d.flat[::5] += c
    d[0].fill(x[1])
    d[2:].flat = x[:3]
    np.copyto(a, x, where=np.arange(4) > 2)
    np.einsum("ii->i", d)[:] *= x
    return np.sum(d * d) + a.sum()


@straight
def a_complex_buffer(x):
    z = np.zeros(2, complex)
    z.real = x[:2]
    z.imag[:] = x[2:]
    real = z.real
    z *= z
    return np.abs(z).sum() + real.sum()


@branching
def a_buffer_of_integers_truncates(x):
    counts = np.zeros(4, int)
    counts[:] = x * 3 + 0.05
    counts[0] = x[2] * 2
    return counts @ x


@straight
def a_buffer_with_no_recorded_value_is_numpys_own(x):
    noise = np.empty(4)
    np.random.default_rng(0).random(out=noise)
    np.random.default_rng(0).shuffle(noise)
    return x @ np.frombuffer(memoryview(noise).tobytes())


@branching
def compiled_code_writes_into_what_has_no_gradient(x):
    noise, order = np.zeros_like(x), np.argsort(x)
    np.random.default_rng(0).random(out=noise)
    np.random.default_rng(0).shuffle(order)
    return x[order] @ noise


@branching
def the_truth_and_the_shape_of_a_buffer(x):
    zero, square = np.ones(1), np.zeros(4)
    zero *= x[0] * 0
    square += x
    square.shape = (2, 2)
    return (x[1] if zero else x[2]) + (zero or square[1, 0]) * (not zero)


@straight
def buffers_in_a_queue(x):
    queue = collections.deque(maxlen=2)
    for v in x:
        queue.append(np.zeros(2))
        queue[-1][0] = v
    return np.array(queue).sum() ** 2 + np.mean(collections.deque(x))


@straight
def our_own_ops_see_what_was_written_into_a_buffer(x):
    u = np.zeros(4)
    u += x
    terms = [
        ua.exp(u) * u,
        u @ ua.stack([u, u]).T,
        ua.asarray(u)[0],
        ua.where(u > 0.6, u, 0),
        ua.concat([u, u]),
        ua.ones_like(u) - u[::-1],
    ]
    return sum(
        ua.sum(term)
        for term in [*terms, ua.maximum(u, ua.mean(u)), ua.linalg.norm(u), ua.take(u, [0]), ua.stop_gradient(u) * 0]
    )


@straight
def a_deep_copy_of_a_buffer(x):
    u = np.zeros(4)
    u[:] = x
    held = copy.deepcopy({"u": [u]})
    u *= 2
    return held["u"][0] @ u


# Conversions


@straight
def lists_of_recorded_numbers(x):
    a, b, c, d = x
    matrix = np.array([[a, 1], [b * c, d]])
    return (
        np.linalg.det(matrix) + np.mean([a, b]) + np.exp([c, d]).sum() + np.dot([a, b], [c, 1]) + (A[0, :2] * [a, b])[1]
    )


@straight
def asarray_gives_the_same_array(x):
    u = x * 1
    np.asarray(u, dtype=float)[0] *= 2
    np.array(u)[1] = 0
    np.atleast_2d(u)[0, 2] = x[0]
    return u @ u


@straight
def methods_of_a_real_array(x):
    return A.dot(x).dot(A[1]) + A.clip(x[0], 1.25).sum() + np.r_[x, 1, x[0]].prod() + np.c_[x, x].sum()


@straight
def numbers_taken_out(x):
    return float(x[0]) * x[1].item() + sum(x.tolist()) ** 2 + np.float64(x[2]) * np.fromiter(map(float, x), float)[3]


@straight
def the_math_module(x):
    a, b, c, d = x
    terms = [math.exp(a) * math.log(b, c), math.atan2(a, d), math.hypot(a, b, c), math.erf(b), math.lgamma(c)]
    return math.fsum(terms) + math.prod(x) + math.pow(a, b) + math.radians(d) + abs(cmath.exp(complex(a, b)) + 1)


@branching
def math_raises_outside_its_domain(x):
    try:
        return math.sqrt(-x[0])
    except ValueError:
        with contextlib.suppress(ZeroDivisionError):
            return 1 / (float(x[0]) * 0)
        return x[1] * math.floor(x[2]) * round(x[0]) * int(x[2]) * math.isfinite(x[3])


@straight
def what_a_value_is(x):
    facts = [isinstance(x, np.ndarray), type(x) is np.ndarray, isinstance(x[0], float), np.isscalar(x.sum())]
    facts += [isinstance(x[0], numbers.Real), not hasattr(x[0], "__len__"), not np.iterable(x[0]), np.ndim([x[0]]) == 1]
    assert all(facts) and type(float(x[0])) is float and not isinstance(x[0], np.ndarray), facts
    return x.sum()


@branching
def counts_are_integers(x):
    count = np.sum(x > 0.4)
    return sum([x[0]] * count) + {3: x[1]}[count] + sum(x[i] for i in range(count)) + A[x.argmax()] @ x


@branching
def vectorize_and_callbacks(x):
    ramp = np.vectorize(lambda v, slope: math.exp(v) if v > 0.6 else slope * v)
    by_size = sorted(x, key=math.cos)
    return ramp(x, x[0]).sum() + functools.reduce(operator.mul, by_size[:2]) + max(x) + sum(map(math.sin, x))


@straight
def draws_are_numpys_own(x):
    rng, rows = np.random.default_rng(0), np.outer(x, x)
    rng.shuffle(rows)
    return rng.normal(x, x[0]).sum() + rng.uniform(0, x[1], 3).sum() + (rows * A).sum() + rng.permutation(x)[0]


@branching
def ranges_and_strides(x):
    windows = np.lib.stride_tricks.as_strided(x, (3, 2), 2 * x.strides)
    return np.arange(x[0], 2, x[1]).prod() + np.arange(x[2]).sum() + windows.prod(1).sum() + np.sum(windows.flat)


@straight
def elements_with_their_indices(x):
    return sum(v**i * j for (i, j), v in np.ndenumerate(np.outer(x, x)))


@straight
def work_that_is_given_to_a_pool(x):
    with ThreadPoolExecutor(1) as executor, ThreadPool(1) as pool:
        total = sum(executor.map(math.sin, x)) + executor.submit(lambda: x[0] * x[1]).result()
        return total + sum(pool.map(math.exp, x)) + executor.submit(factorial, 1.0, 3).result()


# Classes and decorators


class Dual:
    __array_ufunc__ = None

    def __init__(self, *parts):
        self.__parts = np.array(parts)

    def __getitem__(self, at):
        return float(self.__parts[at])

    def __iter__(self):
        yield from np.asarray(self.__parts)

    def __mul__(self, other):
        return Dual(*np.asarray(self.__parts) * other)

    __rmul__ = __mul__

    def __neg__(self):
        return Dual(*[-float(v) for v in self])

    def __call__(self, t):
        return math.exp(self[0] * t)

    @property
    def length(self):
        return math.hypot(*self)

    @length.setter
    def length(self, length):
        self.__parts = self.__parts * (float(length) / self.length)

    @functools.cached_property
    def angle(self):
        return math.atan2(self[1], self[0])


class Shifted(Dual):
    def __init__(self, a, b):
        super().__init__(math.sin(a), b)


@dataclasses.dataclass(frozen=True)
class Spring:
    stiffness: float
    masses: list = dataclasses.field(default_factory=list)

    def __post_init__(self):
        object.__setattr__(self, "masses", np.asarray(self.masses, float))


@straight
def operators_and_properties_of_a_class(x):
    dual = -(x[2] * Shifted(x[0], x[1]) * 2)
    dual.length *= x[3]
    return dual.length + dual.angle + dual(0.5) + Spring(x[0], [x[1], 2]).masses.prod()


class Parameters:
    def __init__(self, **values):
        self.values = values

    def __getattr__(self, name):
        if name not in self.values:
            raise AttributeError(name)
        return np.asarray(self.values[name])

    def __array__(self, dtype=None, copy=None):
        return np.array(self.values["rates"])

    def __enter__(self):
        return math.exp(self.rates[0])

    def __exit__(self, *error):
        pass


@straight
def other_protocols_of_a_class(x):
    with (parameters := Parameters(rates=[x[0], x[1]])) as growth:
        return growth * np.asarray(parameters).prod() + np.sum(parameters) + parameters.rates[1]


@functools.cache
def memoised(a):
    return math.exp(a)


@np.errstate(all="ignore")
@functools.singledispatch
def decorated(a, *, scale=2.0):
    return math.sin(a) * scale


def factorial(a, n):
    return float(a) * factorial(a + 1, n - 1) if n else 1


@straight
def decorated_and_recursive_functions(x):
    return memoised(x[0]) + memoised(1.0) + functools.partial(decorated, scale=x[1])(x[2]) + factorial(x[3], 3)


@straight
def the_rest_of_the_language(x):
    total: float = 0.0

    def add(term):
        nonlocal total
        total += math.exp(term)

    match {"kind": "sum", "of": x}:
        case {"kind": "sum", "of": terms} if (count := len(terms)) > 1:
            [add(v / count) for v in terms]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        warnings.warn("here", stacklevel=1)
    assert caught[0].filename == __file__ and locals()["count"] == 4
    return total


# SciPy


@branching
def scipy_by_its_own_names(x):
    kernel = np.outer(x, x) + np.eye(4)
    solved = scipy.linalg.cho_solve(scipy.linalg.cho_factor(kernel), x)
    density = scipy.stats.norm(x[0], x[1]).logpdf(A[0]).sum() + scipy.stats.gamma.logpdf(x, x[2]).sum()
    return scipy.optimize.rosen(x) + scipy.special.logsumexp(solved) + density + np.polynomial.Polynomial(x)(0.5)


@pytest.mark.filterwarnings("ignore:Setting the shape")
@pytest.mark.parametrize("program", STRAIGHT + BRANCHING)
def test_under_a_transform(program):
    assert_as_in_numpy(program)


@pytest.mark.slow
@pytest.mark.parametrize("program", STRAIGHT)
def test_compiled(program):
    assert_as_in_numpy(program, transform=compiled)
