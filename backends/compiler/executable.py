"""Compiled XLA programs, under one memory budget."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import jax

from unified_api.backends.compiler.statistics import counters
from unified_api.core.errors import FailedPreconditionError
from unified_api.core.spec import Spec

# An executable holds memory maps, about three and one more for every few ops, and a process that has
# 65,530 of them crashes. The budget is in ops, with a fixed charge for each executable, and a
# ceiling so that one huge program does not push out all the rest.
_BUDGET = 15_000
_CHARGE = 40
_HIGHEST_CHARGE = 2_000
# Well inside the budget, so that none is evicted before it has run.
_MOST_COMPILED_AHEAD = 64
_MOST_COMPILING = 8


class _JaxTraces:
    """Tells which JAX transform is running. Filled on first use, since `jax.extend` is slow to import."""

    current: Callable[[], object]
    outside: object

    def __getattr__(self, name: str) -> Any:
        from jax.extend.core import get_opaque_trace_state

        with jax.core.eval_context():
            self.current, self.outside = get_opaque_trace_state, get_opaque_trace_state()
        return object.__getattribute__(self, name)


jax_traces = _JaxTraces()


class Executable:
    """A function of arrays that is compiled when first called, and again if it was evicted since."""

    __slots__ = ("_function", "name", "size", "is_wide", "_options", "jitted", "was_used")

    def __init__(
        self,
        function: Callable[..., Sequence[Any]],
        name: str,
        size: int,
        is_wide: bool,
        options: dict[str, Any] | None = None,
    ) -> None:
        self._function = function
        self.name = name
        self.size = size
        self.is_wide = is_wide
        self._options = options
        self.jitted: Any = None
        self.was_used = False

    def run(self, arrays: Sequence[Any]) -> Sequence[Any]:
        """Runs on concrete arrays and gives concrete ones, even inside a JAX transform."""
        if jax_traces.current() != jax_traces.outside:
            with jax.core.eval_context():
                return self.run(arrays)
        self.was_used = True
        jitted: Callable[..., Sequence[Any]] = self.jitted or self._admit()
        if self.is_wide:
            with jax.enable_x64(True):
                return jitted(*arrays)
        return jitted(*arrays)

    def call_on_tracers(self, arrays: Sequence[Any]) -> Sequence[Any]:
        if self.is_wide and not jax.enable_x64.value:
            raise FailedPreconditionError(
                f"{self.name} needs 64-bit values inside a JAX transform, where only JAX can allow them: "
                'call jax.config.update("jax_enable_x64", True), or cast to 32 bits.'
            )
        return self._function(*arrays)

    def stablehlo(self, abstract_values: Sequence[Any]) -> str:
        with jax.core.eval_context(), jax.enable_x64(self.is_wide):
            return str(self._jit().lower(*abstract_values).as_text())

    def _jit(self) -> Any:
        function = self._function

        # JAX's caches live as long as the function they were made for, so each jit gets its own.
        def program(*arrays: Any) -> Sequence[Any]:
            return function(*arrays)

        program.__name__ = program.__qualname__ = self.name
        return jax.jit(program, compiler_options=self._options)

    def _admit(self) -> Any:
        jitted = self.jitted = self._jit()
        counters.compilations += 1
        _resident.add(self)
        return jitted


def compile_together(executables: Mapping[Executable, Sequence[Spec]]) -> None:
    """Compiles on several cores what is about to run on inputs of these specs, on the default device.

    It only fills JAX's cache, so a failure is left for the run to report.
    """
    # 64-bit mode would not hold in another thread.
    fresh = [executable for executable in executables if executable.jitted is None and not executable.is_wide]
    if len(fresh) < 2:
        return
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_COMPILING)) as pool, jax.core.eval_context():
        for executable in fresh[:_MOST_COMPILED_AHEAD]:
            abstract_values = [jax.ShapeDtypeStruct(spec.shape, spec.dtype) for spec in executables[executable]]
            with suppress(Exception):
                pool.submit(executable._admit().lower(*abstract_values).compile)


def _cost_of(executable: Executable) -> int:
    return min(_CHARGE + executable.size, _HIGHEST_CHARGE)


class _Resident:
    """The compiled executables. When over budget, those not used since the last sweep go first."""

    def __init__(self) -> None:
        self._executables: deque[Executable] = deque()
        self._cost = 0
        self._lock = threading.Lock()

    def add(self, executable: Executable) -> None:
        with self._lock:
            self._cost += _cost_of(executable)
            while self._cost > _BUDGET and self._executables:
                oldest = self._executables.popleft()
                if oldest.was_used:
                    oldest.was_used = False
                    self._executables.append(oldest)
                    continue
                self._cost -= _cost_of(oldest)
                jitted, oldest.jitted = oldest.jitted, None
                if jitted is not None:
                    jitted.clear_cache()
            self._executables.append(executable)


_resident = _Resident()
