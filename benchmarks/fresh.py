"""Calls a function in a new process, where nothing is imported, compiled or allocated yet."""

import importlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

# The first two slow NumPy's products, and with the third a new process is not cold.
DISTORTING_VARIABLES = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "JAX_COMPILATION_CACHE_DIR")
ROOT = Path(__file__).parent.parent


@cache
def _bytecode_folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory()


def environment() -> dict[str, str]:
    """Where Python may not write bytecode beside the source, it gets a temporary folder for it.

    Otherwise an import's time could be that of compiling the source, which users do not pay.
    """
    environment = {name: value for name, value in os.environ.items() if name not in DISTORTING_VARIABLES}
    if environment.get("BENCHMARK_CPU_TIME"):
        environment["OPENBLAS_NUM_THREADS"] = "1"  # its idle threads spin, and that would count as work
    if not sys.dont_write_bytecode:
        return environment
    return {**environment, "PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": _bytecode_folder().name}


def run_python(*arguments: str) -> Any:
    """The JSON value on the last line that the new process prints."""
    process = subprocess.run([sys.executable, *arguments], cwd=ROOT, env=environment(), capture_output=True, text=True)
    if process.returncode:
        raise RuntimeError(f"a process ended with status {process.returncode}\n{process.stderr}")
    return json.loads(process.stdout.splitlines()[-1])


def in_fresh_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """The function must be at a module's top level; its arguments and result travel as JSON."""
    return run_python("-m", "benchmarks.fresh", function.__module__, function.__name__, json.dumps(arguments))


if __name__ == "__main__":
    module, name, encoded = sys.argv[1:]
    print(json.dumps(getattr(importlib.import_module(module), name)(*json.loads(encoded))))
