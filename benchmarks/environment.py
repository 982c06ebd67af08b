"""The versions and the hardware that the figures belong to."""

import importlib
import os
import platform
import re
from pathlib import Path

from benchmarks.contenders import CONTENDERS, core_count
from benchmarks.fresh import DISTORTING_VARIABLES
from benchmarks.report import print_table

LIBRARIES = {"jax": "JAX", "numpy": "NumPy", "torch": "PyTorch", "tensorflow": "TensorFlow"}


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return found[1] if found else platform.processor() or platform.machine()


def print_environment(contenders: list[str]) -> None:
    import jax

    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    rows = [
        ["Processor", f"{_processor()}, {core_count()} cores, {platform.system()}"],
        ["JAX's device", jax.devices()[0].device_kind],
        ["Python", platform.python_version()],
    ]
    missing = {CONTENDERS[name].module for name in contenders if not CONTENDERS[name].installed} - {"unified_api"}
    used = {"jax", "numpy", *(CONTENDERS[name].module for name in contenders)}
    for module, label in LIBRARIES.items():
        if module in used:
            rows.append([label, "missing" if module in missing else importlib.import_module(module).__version__])
    rows += [[f"`{name}`", os.environ[name]] for name in DISTORTING_VARIABLES if name in os.environ]
    print_table("Environment", ["Part", "Version"], rows)
    if jax.default_backend() != "cpu":
        print("TensorFlow runs on the CPU here, as does a PyTorch without CUDA. The targets are those of a CPU.\n")
