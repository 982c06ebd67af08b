import functools
import gc
import itertools
import os
from pathlib import Path

# Before JAX starts: several CPU devices, for the tests of placement and sharding.
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "4")
# The workers share one GPU, if there is one.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# Compiling is most of the tests' time, and many programs come again: in another worker, mode or run.
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(Path(__file__).parent.parent / ".jax_cache"))
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")

import jax
import pytest
from hypothesis import HealthCheck, settings

from tests.support import MODES, on_backend

# A pytest plugin may have imported JAX before the variable was set.
jax.config.update("jax_num_cpu_devices", int(os.environ["JAX_NUM_CPU_DEVICES"]))
if jax.default_backend() != "cpu":
    # The tolerances are those of float32; a GPU multiplies in TF32 unless told otherwise.
    jax.config.update("jax_default_matmul_precision", "highest")
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
_tests_run = itertools.count(1)


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="also run the tests marked slow")
    parser.addoption(
        "--op-table-modes", nargs="+", choices=MODES, default=MODES, help="the modes to run the op table in (all)"
    )


def pytest_collection_modifyitems(config, items):
    # A test that is asked for by its full name runs, slow or not.
    if config.getoption("all") or all("::" in argument for argument in config.args):
        return
    config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("slow")])
    items[:] = [item for item in items if not item.get_closest_marker("slow")]


def pytest_collection_finish():
    # Imports and collection leave a large heap, which every full collection would walk again.
    gc.freeze()


@pytest.fixture(params=MODES)
def mode(request):
    return request.param


@pytest.fixture
def run(mode):
    """`run(function, *args)` calls it fused, unfused or traced, and gives NumPy arrays."""
    return lambda function, *args, **kwargs: on_backend(mode, function)(*args, **kwargs)


@pytest.fixture
def backend(mode):
    """A decorator, for a function that a test calls more than once."""
    return functools.partial(on_backend, mode)


@pytest.fixture(autouse=True)
def release_compiled_references():
    """JAX keeps every executable of the references, and a process has room for only so many."""
    yield
    if next(_tests_run) % 20 == 0 and _memory_map_count() > 30_000:
        jax.clear_caches()


def _memory_map_count():
    try:
        with open("/proc/self/maps") as maps:
            return sum(1 for _ in maps)
    except OSError:
        return 0
