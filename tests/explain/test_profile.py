import itertools

import numpy as np
import pytest

import unified_api as ua
from tests.support import context_of, needs_host
from unified_api.backends.compiler import timeline


def work(x):
    y = ua.tanh(x) * 2  # "<b>first</b>"
    return ua.sum(y).item()


@pytest.mark.parametrize(
    ("mode", "runner"),
    [pytest.param("host", "host", marks=needs_host), ("fused", "XLA program"), ("unfused", "XLA kernels")],
)
def test_each_op_counts_for_the_line_that_called_it_on_its_runner(mode, runner):
    x, first = ua.asarray(np.ones(5, np.float32)), work.__code__.co_firstlineno
    with ua.use_context(context_of(mode)), ua.profile() as report:
        work(x), work(x)
    found = {(row.filename, row.line - first, row.runner, row.ops) for row in report.lines}
    assert found == {(__file__, 1, runner, 4), (__file__, 2, runner, 2)}
    assert 0 < sum(row.seconds for row in [*report.lines, *report.compilations]) <= report.seconds
    assert "<b>first</b>" in str(report) and "&lt;b&gt;first" in report._repr_html_()


def test_each_compilation_has_its_cause():
    double = ua.function(lambda x: x * 2.03125)
    with ua.profile() as report:
        for size in (3, 3, 4):
            double(np.ones(size, np.float32))
    first, second = report.compilations
    assert "first time" in first.cause and "from (3,) to (4,)" in second.cause
    assert second.filename == __file__ and second.cause in str(report)


def test_a_block_that_raises_stops_measuring():
    with pytest.raises(ZeroDivisionError), ua.profile() as report:
        _ = 1 / 0
    ua.ones(3).sum().item()
    assert report.lines == []


def test_compiling_for_ever_new_shapes_warns_once_with_the_line(monkeypatch):
    # Each compilation takes a second by this clock, and nothing else takes any time.
    clock = itertools.count()
    monkeypatch.setattr("unified_api.backends.compiler.executable.perf_counter", lambda: next(clock))
    monkeypatch.setattr(timeline, "perf_counter", lambda: 0.0)
    monkeypatch.setattr(timeline, "watch", type(timeline.watch)())
    monkeypatch.setattr(timeline, "_COMPILATIONS_BEFORE_WARNING", 6)
    with ua.use_context(ua.ImmediateContext(host=False)), pytest.warns(ua.errors.RetracingWarning) as caught:
        for length in range(1301, 1309):
            ua.sum(np.ones(length, np.float32)).item()
    (warning,) = caught
    assert warning.filename == __file__ and "Pad your data" in str(warning.message)
