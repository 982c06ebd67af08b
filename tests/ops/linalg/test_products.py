import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import unified_api as ua
from tests.support import assert_close, gradient
from unified_api.ops.linalg import einsum_plan

_SIZES = {"i": 2, "j": 3, "K": 2, "l": 1}


@settings(max_examples=20)
@given(st.lists(st.text("ijKl", max_size=3), min_size=1, max_size=4), st.booleans(), st.randoms())
def test_einsum_agrees_with_numpy(terms, optimize, random):
    letters = sorted(set("".join(terms)))
    output = "->" + "".join(random.sample(letters, random.randint(0, len(letters))))
    subscripts = ",".join(terms) + random.choice(["", output])
    rng = np.random.default_rng(0)
    operands = [rng.integers(-3, 4, [_SIZES[letter] for letter in term]).astype(np.int32) for term in terms]
    assert_close(ua.einsum(subscripts, *operands, optimize=optimize), np.einsum(subscripts, *operands))


def test_einsum_takes_lists_of_axes():
    a = np.arange(6, dtype=np.float32).reshape(2, 3)
    assert_close(ua.einsum(a, [0, 1], a, [2, 1], [2, 0]), a @ a.T)
    assert_close(ua.einsum(a, [..., 1], a, [..., 1]), (a * a).sum(-1))


def test_einsum_starts_with_the_cheap_pair():
    plan = einsum_plan.plan("ij,jk,k->i", ((50, 50), (50, 50), (50,)), True)
    assert plan.steps[0][:2] == (1, 2)


def test_elements_off_a_diagonal_have_no_effect(run):
    x = ua.asarray([[4.0, -1.0], [0.0, 1.0]])
    assert_close(run(lambda x: gradient(lambda y: ua.einsum("ii", ua.sqrt(y)), x), x), [[0.25, 0], [0, 0.5]])


def test_16_bit_products_accumulate_in_float32(run):
    def program(x):
        small = x / 4096
        return ua.vecdot(x, small), ua.tensordot(x, small, 1), ua.einsum("i,i,->", x, x, small[0])

    found = run(program, ua.full(4096, 8, dtype=ua.float16))
    assert [(y.dtype, float(y)) for y in found] == [(ua.float16, 64), (ua.float16, 64), (ua.float16, 512)]


@pytest.mark.parametrize(
    ("subscripts", "shapes", "message"),
    [
        ("ij,jk", [(2, 3)], "names 2 operands, but 1"),
        ("ij,jk", [(2, 3), (4, 2)], "'j' has both size 3 and size 4"),
        ("ii", [(1, 3)], "'i' has both size 1 and size 3"),
        ("...,...", [(2,), (3,)], "an axis of '...' has both"),
        ("i", [(2, 3)], "names 1 axes, but operand 0 has shape"),
        ("ij->k", [(2, 3)], "'k', which no operand has"),
        ("ij->ii", [(2, 3)], "'i' twice"),
        ("i..j", [(2, 3)], "stray '.'"),
        ("ij-i", [(2, 3)], "stray '-'"),
    ],
)
def test_bad_subscripts_say_what_is_wrong(subscripts, shapes, message):
    with pytest.raises(ua.errors.InvalidArgumentError, match=f"einsum: .*{message}"):
        ua.einsum(subscripts, *map(ua.ones, shapes))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ua.tensordot(x, x, 1), "tensordot: .*same sizes"),
        (lambda x: ua.tensordot(x, x, 3), "tensordot: axes must be from 0 to 2"),
        (lambda x: ua.vecdot(x, x[:, :1]), "vecdot: .*same size"),
        (lambda x: ua.vecdot(x, x[0], axis=0), "vecdot: axis 0 is ambiguous"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ua.errors.InvalidArgumentError, match=message):
        call(ua.ones((2, 3)))
