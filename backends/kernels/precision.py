"""Gives any kernel the attribute `matmul_precision`."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import jax

from unified_api.backends.kernels.table import Kernel


def is_same_on_a_cpu(precision: str) -> bool:
    """Whether a CPU ignores this precision. The others name an algorithm, which only XLA has."""
    return precision in ("default", "high", "highest", "bfloat16", "tensorfloat32", "float32")


def taking_precision(kernel: Kernel) -> Kernel:
    def wrapped(function: Callable[..., Any]) -> Callable[..., Any]:
        def at_precision(*inputs: Any, matmul_precision: str, **attrs: Any) -> Any:
            with jax.default_matmul_precision(matmul_precision):
                return function(*inputs, **attrs)

        return at_precision

    def on_host(*specs: Any, matmul_precision: str, **attrs: Any) -> Any:
        return kernel.on_host(*specs, **attrs) if is_same_on_a_cpu(matmul_precision) else None

    parts = {name: part for name, part in vars(kernel).items() if callable(part) and name not in ("portable", "host")}
    changes: dict[str, Any] = {name: wrapped(part) for name, part in parts.items()}
    return dataclasses.replace(kernel, **changes, portable=None, host=on_host, host_checks=False)
