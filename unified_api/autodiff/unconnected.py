"""What a tape does about a source that has no path to the target."""

from __future__ import annotations

import enum
from collections.abc import Iterable, Sequence
from typing import Any

from jax.tree_util import keystr, tree_flatten_with_path

from unified_api.core import dtypes
from unified_api.core.cell import StateCell
from unified_api.core.errors import GradientWarning, bad_value
from unified_api.core.handle import Handle
from unified_api.core.source_lines import warn
from unified_api.ops.creation import zeros
from unified_api.ops.tensor import Tensor
from unified_api.ops.variable import Variable
from unified_api.tape import Tape


class UnconnectedGradients(enum.StrEnum):
    """What a source gets if no path leads from it to the target. The plain strings do as well.

    >>> ua.UnconnectedGradients.ZERO == "zero"
    True
    """

    NONE = "none"
    ZERO = "zero"


_UNCONNECTED = (None, "none", "zero", "raise")


def settle_missing(
    tape: Tape,
    results: Sequence[Tensor | None],
    targets: Sequence[Handle | StateCell],
    sources: Any,
    wanted: Sequence[Any],
    unconnected: str | None,
    inserted_shape: tuple[int, ...] = (),
    inserted_at: int = 0,
) -> list[Tensor | None]:
    missing = [result is None and source is not None for result, source in zip(results, wanted, strict=True)]
    if not any(missing):
        return list(results)
    if unconnected == "raise":
        raise _unconnected_error(source_names(sources), missing)
    if unconnected is None:
        from unified_api.explain.causes import likely_slip

        suspects = [(name, x) for name, x, lacks in zip(source_names(sources), wanted, missing, strict=True) if lacks]
        slip = likely_slip(tape, targets, suspects, all(result is None for result in results))
        if slip is not None:
            warn(f'{slip} Pass unconnected_gradients="none" if this is intended.', GradientWarning)
    if unconnected != "zero":
        return list(results)

    def zero(source: Handle | StateCell) -> Tensor | None:
        shape, dtype = source.spec.shape, source.spec.dtype
        if dtypes.kind(dtype) == dtypes.OPAQUE:
            return None
        return zeros((*shape[:inserted_at], *inserted_shape, *shape[inserted_at:]), dtype=dtype)

    return [zero(x) if lacks else result for result, x, lacks in zip(results, wanted, missing, strict=True)]


def require_connected(connected: Iterable[bool], sources: Any, wanted: Sequence[Any]) -> None:
    answers = iter(connected)
    missing = [source is not None and not next(answers) for source in wanted]
    if any(missing):
        raise _unconnected_error(source_names(sources), missing)


def check_unconnected(choice: str | None) -> None:
    if choice not in _UNCONNECTED:
        raise bad_value(f'unconnected_gradients must be "none", "zero" or "raise"; got {choice!r}.')


def source_names(sources: Any) -> list[str]:
    return [
        f"variable {leaf.name!r}"
        if isinstance(leaf, Variable) and leaf.name
        else f"sources{keystr(path)}"
        if path
        else "the source"
        for path, leaf in tree_flatten_with_path(sources)[0]
    ]


def _unconnected_error(names: Sequence[str], missing: Sequence[bool]) -> Exception:
    listed = ", ".join(name for name, lacks in zip(names, missing, strict=True) if lacks)
    return bad_value(f"the target is not connected to {listed}; tape.explain(target, source) says why.")
