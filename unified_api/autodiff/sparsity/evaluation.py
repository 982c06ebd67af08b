"""One sparse derivative: the call under a tape, the pattern of the path that it took, and the passes."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from scipy import sparse

from unified_api.autodiff.sparsity.coloring import Pass, passes_for
from unified_api.autodiff.sparsity.control_flow import find_pattern
from unified_api.autodiff.sparsity.links import Pattern
from unified_api.autodiff.sparsity.passes import Recorded, as_one_program, is_worth_compiling, one_by_one
from unified_api.autodiff.sparsity.recording import Path, PathRecorder
from unified_api.autodiff.taped_call import TapedCall
from unified_api.core import dtypes
from unified_api.core.caches import Cache
from unified_api.core.context import AbstractContext, ContextWrapper, current_context, use_context
from unified_api.core.errors import Error, FailedPreconditionError, TracedValueError, bad_type
from unified_api.core.function import GraphFunction
from unified_api.core.handle import Handle, NDArray
from unified_api.ops.convert import to_handle
from unified_api.ops.joining import concat
from unified_api.ops.manipulation import reshape
from unified_api.ops.tensor import Tensor, box
from unified_api.pytrees.trees import is_numeric, pick
from unified_api.tape import TapeContext, default_registry

_MOST_PATHS = 16
# For one path, with other indices each.
_MOST_PATTERNS = 4


@dataclass
class _Known:
    pattern: Pattern
    passes: list[Pass]
    # The indices and masks that it was found for, by their numbers in the path.
    consulted: dict[int, NDArray]
    may_compile: bool
    calls: int = 0
    program: GraphFunction | None = None


class Memory:
    """The patterns of one function, and their colourings."""

    def __init__(self) -> None:
        self._by_path: Cache[list[_Known]] = Cache(_MOST_PATHS)
        self._rules = default_registry().rules
        self.last: _Known | None = None

    def recall(self, path: Path, given: dict[int, Handle]) -> _Known:
        if self._rules is not default_registry().rules:
            self._by_path.clear()
            self._rules = default_registry().rules
        earlier = self._by_path.get(path, [])
        for known in earlier:
            if all(np.array_equal(_contents(given[number]), value) for number, value in known.consulted.items()):
                self.last = known
                return known
        pattern, consulted = find_pattern(path, given)
        pattern.sort_indices()
        last = self.last
        is_same = last is not None and last.pattern.shape == pattern.shape and not (last.pattern != pattern).nnz
        passes = last.passes if last and is_same else passes_for(pattern)
        # An op that holds a Python closure never comes again.
        recurs = not any(step.op.is_transient for step in path.steps)
        # A user's rule is called every time, as it may read Python state.
        rules = [default_registry().find(step.op.type) for step in path.steps]
        may_compile = recurs and all(rule is not None and rule.is_builtin for rule in rules)
        known = self.last = _Known(pattern, passes, {at: _contents(given[at]) for at in consulted}, may_compile)
        if recurs:
            self._by_path.put(path, [known, *earlier[: _MOST_PATTERNS - 1]])
        return known


def _contents(value: Handle) -> NDArray:
    is_key = dtypes.kind(value.dtype) == dtypes.OPAQUE
    return np.asarray(jax.random.key_data(value.native())) if is_key else value.numpy()


def sparse_derivative(function: Callable[[Any], Any], argument: Any, memory: Memory) -> Any:
    ctx = current_context()
    if ctx.is_tracing:
        raise _not_a_tensor("inside ua.function, a loop or a map")
    recorder = PathRecorder(ctx)

    def flattened(x: Tensor) -> Tensor:
        recorder.start(x.handle)
        return _as_vector(function(x))

    with use_context(recorder):
        call = TapedCall(flattened, argument, False, persistent=True, allow_int=False, forward=True)
    (source,), (target,) = call.sources, call.targets
    if _is_on_a_tape(ctx, target):
        raise _not_a_tensor("of values that a tape is recording")
    if dtypes.is_complex(source.dtype) or dtypes.is_complex(target.dtype):
        raise bad_type("the argument and the result must be real. Give the real and imaginary parts as elements.")
    with use_context(ctx.without_tapes()):
        path, recorded = recorder.path_to(target), Recorded(call.tape, call.registry, source, target)
        known = memory.recall(path, recorder.given)
        try:
            entries = _entries(known, recorded, path, recorder.given)
        except Error:
            if not any(each.is_forward for each in known.passes):
                raise
            # A custom gradient may have no forward mode.
            known.passes = passes_for(known.pattern, may_go_forward=False)
            entries = _entries(known, recorded, path, recorder.given)
    return sparse.csr_array((entries, known.pattern.indices.copy(), known.pattern.indptr.copy()), known.pattern.shape)


def _is_on_a_tape(ctx: AbstractContext, value: Handle) -> bool:
    """Narrower than `is_recording`: a solver hides the tapes from its `jac`, whose gradient it does not need."""
    while isinstance(ctx, ContextWrapper):
        if isinstance(ctx, TapeContext) and ctx.is_recording(value):
            return True
        ctx = ctx.parent
    return False


def _not_a_tensor(where: str) -> Exception:
    return FailedPreconditionError(
        f"A sparse derivative is a SciPy array, with no gradient of its own, so it cannot be taken {where}. "
        "Take it outside, or use ua.jacobian, ua.jvp or ua.vjp."
    )


def _as_vector(result: Any) -> Tensor:
    parts = [reshape(box(to_handle(leaf)), (-1,)) for leaf in pick(result, is_numeric)[0]]
    if not parts:
        raise bad_type(f"the function must return an array, or a list of arrays or numbers; got {result!r}.")
    return parts[0] if len(parts) == 1 else concat(parts)


def _results(known: _Known, call: Recorded, path: Path, given: dict[int, Handle]) -> Iterable[NDArray]:
    known.calls += 1
    if known.program is None and known.may_compile and is_worth_compiling(path, call, known.passes, known.calls):
        try:
            known.program = as_one_program(path, call.registry, known.passes)
        except TracedValueError:
            known.may_compile = False  # a user's rule in a loop asks for values
    if known.program is None:
        return one_by_one(call, known.passes)
    stacks = known.program.call_unchecked(current_context(), [given[number] for number, _, _ in path.given])
    return [result for stack in stacks for result in stack.numpy()]


def _entries(known: _Known, call: Recorded, path: Path, given: dict[int, Handle]) -> NDArray:
    entries = np.empty(known.pattern.nnz, dtypes.accumulator_of(call.source.dtype))
    for each, result in zip(known.passes, _results(known, call, path, given), strict=True):
        entries[each.entries] = np.take(result, each.read)
    return entries
