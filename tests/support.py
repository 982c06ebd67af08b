"""The four ways to run a program, and helpers that most tests share."""

import sys
import threading
from unittest import mock

import jax
import numpy as np
import pytest

import unified_api as ua
from unified_api.backends.queueing import policy
from unified_api.tape import shortcuts

MODES = ("host", "fused", "unfused", "traced")
# Not one way to run, but all those through which a step passes as it keeps coming back.
CROSSING = "crossing"
_UNFUSED = ua.ImmediateContext(fuse=False)


def modes(slow):
    """As parameters. The quick run leaves out the `slow` ones, which compile the most."""
    return [pytest.param(mode, marks=[pytest.mark.slow] * (mode in slow)) for mode in MODES]


def context_of(mode):
    """The library compiles a queue only when that pays. Here it does always, or for "host" never."""
    if mode == "unfused":
        return _UNFUSED
    context = ua.ImmediateContext(host=mode == "host")
    context.programs.policy.should_compile = lambda signatures, is_training: mode != "host"
    return context


def on_backend(mode, function):
    """`function`, made to run in this mode and to give NumPy arrays in place of tensors."""
    if mode == CROSSING:
        return lambda *args, **kwargs: _same_across_hand_overs(function, args, kwargs)
    compiled = ua.function(function) if mode == "traced" else function

    def call(*args, **kwargs):
        with ua.use_context(context_of(mode)):
            return to_numpy(compiled(*args, **kwargs))

    return call


def across_hand_overs(function, *args, **kwargs):
    """What `function` gives at each of its runs, with every hand-over brought forward to the first ones.

    It goes by the rules, by traced steps on bare arrays, through the queue on the host, and then as a program.
    """
    ua.clear_caches()
    context, results = ua.ImmediateContext(), []
    context.programs.policy.runs_needed = lambda signatures, log: 2
    with ua.use_context(context), mock.patch.object(policy, "_RUNS_BEFORE_ESTIMATE", 1):
        for run in range(5):
            with mock.patch.object(shortcuts, "_USES_BEFORE_TRACING", 0 if run else 10**9):
                context.start_step()
                results.append(to_numpy(function(*args, **kwargs)))
    return results


def _same_across_hand_overs(function, args, kwargs):
    *earlier, last = across_hand_overs(function, *args, **kwargs)
    for found in earlier:
        halves = any(leaf.dtype.itemsize == 2 for leaf in jax.tree.leaves(found))
        # XLA flushes subnormal numbers.
        assert_close(found, last, rtol=0.02 if halves else 1e-4, atol=2e-38)
    return last


def in_racing_threads(work, count):
    """Runs `work` in that many threads, between which Python switches far more often than it usually does."""
    threads, interval = [threading.Thread(target=work) for _ in range(count)], sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    finally:
        sys.setswitchinterval(interval)


def to_numpy(tree):
    return jax.tree.map(lambda leaf: leaf.numpy() if isinstance(leaf, ua.Tensor) else leaf, tree)


def assert_close(actual, expected, rtol=1e-5, atol=1e-6):
    """Compares pytrees: structure, shapes and values. `expected` may have nested lists for arrays."""
    leaves, structure = jax.tree.flatten(to_numpy(actual), is_leaf=lambda leaf: leaf is None)
    for found, wanted in zip(leaves, structure.flatten_up_to(to_numpy(expected)), strict=True):
        if found is None or wanted is None:
            assert found is None and wanted is None, f"{found} != {wanted}"
            continue
        found, wanted = np.asarray(found), np.asarray(wanted)
        assert found.shape == wanted.shape, f"shape {found.shape} != {wanted.shape}"
        np.testing.assert_allclose(_widened(found), _widened(wanted), rtol=rtol, atol=atol)


def _widened(array):
    return array.astype(np.float32) if array.dtype == ua.bfloat16 else array


def gradient(function, *values):
    """The tape's gradient of `function` for each value; the gradient alone if there is one value."""
    sources = [ua.asarray(value, copy=True) for value in values]
    with ua.GradientTape() as tape:
        tape.watch(sources)
        target = function(*sources)
    gradients = tape.gradient(target, sources, unconnected_gradients="none")
    return gradients[0] if len(values) == 1 else gradients


def counted(work):
    """What `work()` added to `ua.stats()`."""
    before = ua.stats()
    work()
    return ua.stats() - before


# As text it is evaluated late, once the devices are configured.
needs_host = pytest.mark.skipif(
    "__import__('jax').default_backend() != 'cpu'", reason="only a CPU runs ops on the host"
)
