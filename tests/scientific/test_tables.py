"""Code on pandas tables has pandas' values under a tape. The reference is the same code on a NumPy array."""

import numpy as np
import pytest

import unified_api as ua
from tests.following.support import assert_as_in_numpy
from tests.support import assert_close

pd = pytest.importorskip("pandas")

X = np.array([0.5, -1.0, 2.0, 1.5])
TABLES = {
    "y": pd.Series([1.0, 2.5, 4.0, 3.0], index=[3, 2, 1, 0]),
    "gappy": pd.Series([1.0, np.nan, 4.0, 3.0], index=[3, 2, 1, 0]),
    "frame": pd.DataFrame([[1, 2, 3, 5], [2, np.nan, 4, 1], [0, 7, 2, 2]], columns=list("abcd")),
}
EXPRESSIONS = """
    (y - x).std()
    (y * x).var(ddof=0)
    np.std(y - x)
    ((gappy - x) ** 2).mean()
    np.mean(np.exp(gappy * x))
    np.sum(np.maximum(gappy - x, 0.7) ** 2)
    (gappy * x).std() + (gappy / x).prod() + (gappy * x).max() - (gappy * x).min()
    (gappy * x).cumsum().pow(2).sum() + np.cumprod(gappy * x).sum()
    (x * (y - x) / y).abs().clip(lower=0.3).std()
    (y**x).values[0] + np.subtract(y, x).to_numpy()[1]
    (y * x)[0] + 2 * (y * x).iloc[0] + (y * x).loc[[1, 3]].std() + (y * x)[1:].var()
    (y - x)[y > 2].std()
    ((y - x) @ x + x @ (y * x) + (y * x) @ (y - x) + np.dot(y - x, y * x)) * (y * x).copy().std()
    np.matmul(y * x, y - x) + np.add(x, y * x).std() + (abs(x) ** (y * x)).std() + (x < y * x).sum()
    (frame * x).sum()
    (frame * x).mean(axis=1)
    (frame * x).T.std(axis="index")
    ((r := frame * x) - r.mean()).pow(2).max()
    np.log1p((frame - x) ** 2).sum().sum()
    (frame * x)["b"].var() + (frame * x)[["a", "c"]].mean().mean() + (frame * x).iloc[0, 3]
    (frame * x).cumsum().sum()
    np.mean(frame * x)
    (y - x).astype(float).std() + np.maximum(y, x).std() + np.hypot(x, gappy).mean()
    ((frame.fillna(0) * x) @ x).std() + (frame.fillna(0) @ np.eye(4) * x).T.dot(x[:3]).std()
    np.flip(y * x).iloc[0] + (gappy * x).clip(np.nan, 2).sum() + np.add.accumulate(y * x).std()
"""


@pytest.mark.parametrize("expression", [line.strip() for line in EXPRESSIONS.strip().splitlines()])
@pytest.mark.parametrize("mode", ["host", pytest.param("traced", marks=pytest.mark.slow)])
def test_values_and_gradients_are_those_of_pandas(expression, mode, run):
    def function(x):
        return eval(expression, {**TABLES, "np": np, "x": x})

    slopes = [(function(X + h) - function(X - h)) / 2e-6 for h in 1e-6 * np.eye(len(X))]
    assert_close(run(function if mode == "traced" else lambda x: ua.vjp(function, x)[0], X), np.array(function(X)))
    assert_close(run(ua.jacobian(function), X), np.array(slopes).T, rtol=1e-6, atol=1e-6)


def test_a_gap_counts_if_asked_to():
    assert ua.isnan(ua.value_and_grad(lambda x: (TABLES["gappy"] - x).sum(skipna=False))(X)[0])


def test_assignment_goes_by_label():
    def function(x):
        residuals = TABLES["y"] * x
        residuals[0] = 0
        residuals[residuals < 0] *= 2
        return residuals.sum()

    assert_close(ua.grad(function)(X), [1, 5, 4, 0])


def test_tables_with_other_labels_are_not_paired_by_position():
    with pytest.raises(ValueError, match=r"align.*\.to_numpy\(\)"):
        ua.grad(lambda x: (TABLES["y"] * x - TABLES["y"].sort_index()).sum())(X)


def test_a_tensor_on_the_left_gives_a_plain_tensor_as_it_does_without_a_tape():
    def spread(x):
        return (x - TABLES["y"]).std()

    for x in (X, ua.asarray(X)):
        assert_close(ua.value_and_grad(spread)(x)[0], spread(x))
    assert_close(spread(ua.asarray(X)), np.std(X - TABLES["y"].values))


@pytest.mark.parametrize("call", ["r.argmax()", "np.argmax(r)", "r.median()", "r.sum(min_count=2)", "r @ r[::-1]"])
def test_what_pandas_would_do_otherwise_is_refused(call):
    with pytest.raises(ua.errors.Error, match=r"to_numpy\(\)"):
        ua.grad(lambda x: eval(call, {"np": np, "r": TABLES["gappy"] * x}))(X)


def test_an_operator_in_place_reaches_every_name_of_a_table():
    def function(x):
        first = second = TABLES["y"] * x
        second *= 2
        return first.sum()

    assert_close(ua.grad(function)(X), 2 * TABLES["y"].values)


FOLLOWED = {
    "a series": lambda x: pd.Series(x, index=TABLES["y"].index).shift(1).diff().abs().sum(),
    "a frame": lambda x: pd.DataFrame({"a": x[:2], "b": TABLES["y"][:2] * x[2], "c": 2}).prod(axis=1).std(),
    "aligned columns": lambda x: pd.DataFrame({"a": pd.Series(x)[:3], "b": TABLES["gappy"]}).std().sum(),
    "joined": lambda x: pd.concat([TABLES["y"], pd.Series([x[0], x[1] ** 2])]).sort_index(kind="stable").tail(5).std(),
    "products": lambda x: (TABLES["frame"].fillna(0) @ x).std() + TABLES["y"].dot(x),
    "gaps": lambda x: (TABLES["gappy"] * x).dropna().std() * (TABLES["gappy"] * x).fillna(x[0]).where(x > 0, 1).std(),
    "its type": lambda x: x[0] if isinstance(TABLES["y"] * x, pd.Series) else x[1],
}


@pytest.mark.parametrize("name", FOLLOWED)
def test_followed_code_makes_and_rearranges_tables(name):
    assert_as_in_numpy(FOLLOWED[name], X)


@pytest.mark.parametrize("name", ["stack", "vstack", "hstack", "dstack", "column_stack", "concatenate"])
def test_a_table_is_no_sequence_of_its_rows(name):
    frame = pd.DataFrame(np.ones((4, 4)))
    for module in (np, ua.numpy):
        with pytest.raises(ua.errors.Error, match="a table is its labels"):
            ua.grad(lambda x, module=module: getattr(module, name)(frame * x).sum())(X)
    assert_as_in_numpy(lambda x: (getattr(np, name)([frame * x, frame]) ** 2).sum())
