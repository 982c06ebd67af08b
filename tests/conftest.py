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

from tests.support import MODES, modes, on_backend
from unified_api.backends.compiler import timeline

# Making machine code is most of the tests' time, and their arrays are too small to gain from its being good. These
# compile two to six times as fast. XLA's passes over the program, fusion among them, stay as they are.
HASTY = {"xla_backend_optimization_level": 0}
if jax.__version_info__[:2] == (0, 10):  # XLA refuses an option that it no longer has.
    HASTY |= {"xla_cpu_use_fusion_emitters": False, "xla_cpu_parallel_codegen_split_count": 1}
HASTY_FLAGS = " ".join(f"--{name}={value}".lower() for name, value in HASTY.items())

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
# The warning about time spent compiling reads a clock.
timeline.watch.has_warned = True
_tests_run = itertools.count(1)


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="run every test")
    parser.addoption("--optimised", action="store_true", help="compile as for users, which takes twice as long")
    parser.addoption(
        "--op-table-modes", nargs="+", choices=MODES, help="run every record of the op table in these modes"
    )


def pytest_configure(config):
    flags = os.environ.get("XLA_FLAGS", "")
    if not config.getoption("optimised") and HASTY_FLAGS not in flags:
        os.environ["XLA_FLAGS"] = f"{HASTY_FLAGS} {flags}"
    # A pytest plugin may have imported JAX before the variables were set.
    jax.config.update("jax_compilation_cache_dir", os.environ["JAX_COMPILATION_CACHE_DIR"])
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    jax.config.update("jax_num_cpu_devices", int(os.environ["JAX_NUM_CPU_DEVICES"]))
    if jax.default_backend() != "cpu":
        # The tolerances are those of float32; a GPU multiplies in TF32 unless told otherwise.
        jax.config.update("jax_default_matmul_precision", "highest")


def pytest_collection_modifyitems(config, items):
    left_out = [] if config.getoption("optimised") else ["optimised"]
    # A test that is asked for by its full name runs, slow or not.
    if not (config.getoption("all") or all("::" in argument for argument in config.args)):
        left_out.append("slow")
    config.hook.pytest_deselected(items=[item for item in items if any(map(item.get_closest_marker, left_out))])
    items[:] = [item for item in items if not any(map(item.get_closest_marker, left_out))]


def pytest_collection_finish():
    # Imports and collection leave a large heap, which every full collection would walk again.
    gc.freeze()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """Other libraries import JAX's private names, and so may not load for some days after a release of JAX."""
    try:
        return (yield)
    except ImportError as error:
        if not str(error.name).startswith("jax._src"):
            raise
        pytest.skip(f"a library does not load with JAX {jax.__version__}: {error}")


@pytest.fixture(params=modes(slow=["unfused"]))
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
