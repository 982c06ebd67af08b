"""Compiled XLA programs, under one memory budget."""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter
from typing import Any

import jax
import numpy as np
from jax.sharding import get_abstract_mesh

from unified_api.backends.compiler import timeline
from unified_api.backends.compiler.forks import process, require_ready
from unified_api.backends.compiler.statistics import counters
from unified_api.backends.host.heap import release_freed_memory
from unified_api.backends.kernels.lowering import is_for_jax
from unified_api.core.caches import on_clear
from unified_api.core.errors import FailedPreconditionError
from unified_api.core.locks import Lock
from unified_api.core.scopes import Choice

# An executable holds memory maps, about three and one more for every few ops, and a process that has
# 65,530 of them crashes. The budget is in ops, with a fixed charge for each executable, and a
# ceiling so that one huge program does not push out all the rest.
_BUDGET = 15_000
_CHARGE = 40
_HIGHEST_CHARGE = 2_000
_BYTES_OF_A_LARGE_RUN = 1 << 22


class _JaxTraces:
    """Tells which JAX transform is running. Filled on first use, since `jax.extend` is slow to import."""

    # A value that stands for it, and that does not keep it alive.
    current: Callable[[], object]
    # `top(()) is outside` is the quick way to ask whether there is none.
    top: Callable[[Any], object]
    outside: object

    def __getattr__(self, name: str) -> Any:
        from jax.extend.core import find_top_trace, get_opaque_trace_state

        with jax.core.eval_context():
            self.current, self.top, self.outside = get_opaque_trace_state, find_top_trace, find_top_trace(())
        return object.__getattribute__(self, name)


jax_traces = _JaxTraces()


@functools.cache
def default_device() -> Any:
    # Asked in a new thread, where JAX's configuration counts but no `with jax.default_device` block does.
    process.has_started_xla = True
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(lambda: jax.device_put(np.float32(0)).device).result()


class Executable:
    """A function of arrays that is compiled when first called, and again if it was evicted since."""

    __slots__ = ("_function", "name", "size", "is_wide", "_options", "_donated", "jitted", "was_used")

    def __init__(
        self,
        function: Callable[..., Sequence[Any]],
        name: str,
        size: int,
        is_wide: bool,
        options: dict[str, Any] | None = None,
        donated: int = 0,
    ) -> None:
        self._function = function
        self.name = name
        self.size = size
        self.is_wide = is_wide
        self._options = options
        self._donated = tuple(range(donated))
        self.jitted: Any = None
        self.was_used = False

    def run(self, arrays: Sequence[Any]) -> Sequence[Any]:
        """Runs on concrete arrays and gives concrete ones, even inside a JAX transform."""
        if jax_traces.top(()) is not jax_traces.outside:
            with jax.core.eval_context():
                return self.run(arrays)
        # The user's mesh would move every program onto its devices, and make kernels state their results' layout.
        if (mesh := get_abstract_mesh()).axis_names and not mesh.manual_axes:
            with jax.set_mesh(None):
                return self.run(arrays)
        if process.has_lost_xla:
            require_ready()
        self.was_used = True
        jitted: Callable[..., Sequence[Any]] = self.jitted or self._compile_and_run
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
        with Choice(is_for_jax, True):
            return _call_on_any_axes(self._function, arrays)

    def stablehlo(self, abstract_values: Sequence[Any]) -> str:
        with jax.core.eval_context(), jax.enable_x64(self.is_wide):
            return str(self._jit().lower(*abstract_values).as_text())

    def _jit(self) -> Any:
        function = self._function

        # JAX's caches live as long as the function they were made for, so each jit gets its own.
        def program(*arrays: Any) -> Sequence[Any]:
            return function(*arrays)

        program.__name__ = program.__qualname__ = self.name
        return jax.jit(program, donate_argnums=self._donated, compiler_options=self._options)

    def _compile_and_run(self, *arrays: Any) -> Sequence[Any]:
        if sum(getattr(x, "nbytes", 0) for x in arrays) >= _BYTES_OF_A_LARGE_RUN:
            jitted: Callable[..., Sequence[Any]] = self.ready_for(arrays)
            # The compiler leaves 100 MB and more in the heap, which would add to the run's peak.
            release_freed_memory()
            return jitted(*arrays)
        start = self._admit()
        outputs: Sequence[Any] = self.jitted(*arrays)
        timeline.note_compilation(self.name, self.size, arrays, perf_counter() - start)
        return outputs

    def ready_for(self, arrays: Sequence[Any]) -> Any:
        """JAX's own callable, already compiled for these arrays, for a launch that must be over in one step."""
        self.was_used = True
        if self.jitted is None:
            start = self._admit()
            self.jitted.lower(*arrays).compile()  # type: ignore[attr-defined]
            timeline.note_compilation(self.name, self.size, arrays, perf_counter() - start)
        return self.jitted

    def _admit(self) -> float:
        default_device()
        self.jitted = self._jit()
        counters.compilations += 1
        _resident.add(self)
        return perf_counter()

    def evict(self) -> None:
        jitted, self.jitted = self.jitted, None
        if jitted is not None:
            jitted.clear_cache()


def _call_on_any_axes(function: Callable[..., Sequence[Any]], arrays: Sequence[Any]) -> Sequence[Any]:
    """Calls kernels on JAX's tracers. Where explicit axes need a layout that they do not state, results are whole."""
    try:
        return function(*arrays)
    except Exception:  # JAX does not publish the type. Any other fault comes again.
        meshes = [jax.typeof(x).sharding.mesh for x in arrays if any(jax.typeof(x).sharding.spec)]
        if not meshes:
            raise
    with jax.sharding.use_abstract_mesh(meshes[0]):
        whole: Callable[..., Sequence[Any]] = jax.sharding.auto_axes(
            function, out_sharding=jax.sharding.PartitionSpec()
        )
        return whole(*map(jax.numpy.asarray, arrays))


def _cost_of(executable: Executable) -> int:
    return min(_CHARGE + executable.size, _HIGHEST_CHARGE)


class _Resident:
    """The compiled executables. When over budget, those not used since the last sweep go first."""

    def __init__(self) -> None:
        self._executables: deque[Executable] = deque()
        self._lock = Lock()

    def add(self, executable: Executable) -> None:
        self._lock.run(self._add, executable)

    def _add(self, executable: Executable) -> None:
        cost = _cost_of(executable) + sum(map(_cost_of, list(self._executables)))
        while cost > _BUDGET and self._executables:
            oldest = self._executables.popleft()
            if oldest.was_used:
                oldest.was_used = False
                self._executables.append(oldest)
            else:
                cost -= _cost_of(oldest)
                oldest.evict()
        self._executables.append(executable)

    def clear(self) -> None:
        while self._executables:
            self._executables.pop().evict()


_resident = _Resident()
on_clear(_resident.clear)
