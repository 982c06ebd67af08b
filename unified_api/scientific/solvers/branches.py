"""Tracing a function that branches on its arguments in Python: each way through it is traced, and one is selected."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from unified_api.backends.tracing import TracingContext
from unified_api.core import dtypes
from unified_api.core.cell import FAILURE, failure_code
from unified_api.core.errors import Error, FailedPreconditionError, InvalidArgumentError, TracedValueError
from unified_api.core.handle import AbstractTensorHandle, Handle, NDArray, literal
from unified_api.ops.logic import where
from unified_api.ops.manipulation import reshape
from unified_api.ops.tensor import Tensor, box

_MOST_PATHS = 16


class _Undecided(AbstractTensorHandle):
    """The known value of a traced condition. It is decided when Python first asks for it."""

    __slots__ = ("_branches", "_condition", "_value")

    def __init__(self, condition: Handle, branches: Branches) -> None:
        super().__init__(condition.spec)
        self._branches, self._condition = branches, condition
        self._value: bool | None = None

    def numpy(self) -> NDArray:
        if self._value is None:
            self._value = self._branches.decide(self._condition)
        return np.full(self.spec.shape, self._value)


class Branches:
    def __init__(self, tracing: TracingContext) -> None:
        self._tracing, self._no_failure, self._paths = tracing, tracing.read(FAILURE), 0
        self._planned: Sequence[bool] = ()
        # The conditions that the current path has asked for, with their answers.
        self._taken: list[tuple[Tensor, bool]] = []
        self._errors: list[Exception] = []

    def offer(self, handle: Any) -> None:
        """Lets Python branch on this traced value, if it is one boolean."""
        if handle.spec.dtype == dtypes.bool_ and handle.spec.size == 1 and handle.known is None:
            handle.known = _Undecided(handle, self)

    def decide(self, condition: Handle) -> bool:
        count = len(self._taken)
        if count + self._paths > _MOST_PATHS + len(self._planned):
            raise TracedValueError(
                f"A solver's function has more than {_MOST_PATHS} ways through its Python branches, too many to "
                "trace. Use where, maximum or ua.while_loop in their place."
            )
        self._taken.append((box(condition), self._planned[count] if count < len(self._planned) else True))
        return self._taken[-1][1]

    def traced(self, run: Callable[[], list[Tensor]]) -> list[Tensor]:
        """The results of `run` on whichever path the arguments take. Only a failure on that path counts."""
        results, failure = self._merged(run, ())
        if results is None:
            raise self._errors[0]
        if self._paths > 1:
            self._tracing.assign(FAILURE, failure.handle)
        return results

    def _merged(self, run: Callable[[], list[Tensor]], planned: Sequence[bool]) -> tuple[list[Tensor] | None, Tensor]:
        """Over the paths that start with these answers: the results, unless all end in an error, and its code."""
        if planned:
            self._tracing.assign(FAILURE, self._no_failure)
        self._tracing.test_values()
        self._paths, self._planned, self._taken = self._paths + 1, planned, []
        taken = self._taken
        try:
            results = run()
            failure = box(self._tracing.read(FAILURE))
        except (ValueError, RuntimeError, AssertionError) as error:
            # Only a `raise` in the function itself is one of its ways to end.
            if not taken or isinstance(error, Error):
                raise
            self._errors.append(error)
            kind = InvalidArgumentError if isinstance(error, ValueError) else FailedPreconditionError
            results, failure = None, box(literal(failure_code(kind, str(error)), dtypes.int32))
        for at in reversed(range(len(planned), len(taken))):
            others, other_failure = self._merged(run, [*[answer for _, answer in taken[:at]], False])
            condition = reshape(taken[at][0], ())
            failure = where(condition, failure, other_failure)
            if results is None or others is None:
                results = results or others
            elif [(y.shape, y.dtype) for y in results] != [(y.shape, y.dtype) for y in others]:
                raise TracedValueError("The branches of a solver's function give different shapes or dtypes.")
            else:
                results = [where(condition, *pair) for pair in zip(results, others, strict=True)]
        return results, failure
