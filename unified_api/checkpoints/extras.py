"""The optional dependencies, imported when they are first needed."""

from __future__ import annotations

import importlib
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray


def require(module: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise missing_extra(module.partition(".")[0]) from error


def missing_extra(package: str) -> ImportError:
    return ImportError(
        f"Checkpoints need the package {package}. In the clone that you installed this library from, "
        "run: pip install '.[checkpoints]'",
        name=package,
    )


def crc32c(data: bytes | NDArray[Any], start: int = 0) -> int:
    """The CRC-32C of bytes or of a C-contiguous array, continued from `start`."""
    if isinstance(data, np.ndarray):
        data = data.reshape(-1).view(np.uint8)
    return int(require("google_crc32c").extend(start, data))
