"""XLA's threads do not survive a fork, so a forked process that waited for them would hang. It keeps to the host."""

from __future__ import annotations

import contextlib
import os

import jax

from unified_api.core.errors import FailedPreconditionError


class _Process:
    has_started_xla = False
    has_lost_xla = False


process = _Process()


def require_ready() -> None:
    """For whatever needs XLA's threads."""
    if process.has_lost_xla:
        raise FailedPreconditionError(
            "This needs XLA, which cannot run in a process that was forked after JAX had started. Start workers with "
            'multiprocessing.get_context("spawn"), or keep to plain ops outside ua.function, which run on NumPy.'
        )


def _before_fork() -> None:
    if process.has_started_xla and not process.has_lost_xla:
        for array in jax.live_arrays():
            with contextlib.suppress(RuntimeError):  # whoever reads a failed array is told
                array.block_until_ready()


def _in_child() -> None:
    process.has_lost_xla = process.has_started_xla


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_in_child)
