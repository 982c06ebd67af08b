"""Inference over partly known shapes, by trying the kernel on shapes that they could turn out to be."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence

from unified_api.core.errors import InvalidArgumentError, InvalidTypeError, UnknownShapeError
from unified_api.core.op import Op
from unified_api.core.spec import PartialShape, Shape, Spec, spec_of

_RANKS_TRIED = range(6)
_MOST_TRIALS = 1500


class _NoShapeFitsError(InvalidArgumentError, UnknownShapeError):
    """Most likely a wrong argument; but only the whole shapes can tell."""


def infer_partially(
    evaluate: Callable[[Sequence[Spec]], Sequence[Spec]], op: Op, specs: Sequence[Spec]
) -> tuple[Spec, ...]:
    """What the outputs of all the trials that fit have in common."""
    trials = list(itertools.islice(_trials(op, specs), _MOST_TRIALS))
    results = []
    reason = ""
    for shapes in trials:
        try:
            results.append(evaluate([spec_of(shape, spec.dtype) for shape, spec in zip(shapes, specs, strict=True)]))
        except InvalidTypeError:
            raise
        except (TypeError, ValueError, IndexError) as error:
            reason = reason or str(error)
    if not results:
        raise _NoShapeFitsError(f"{op} cannot take {' and '.join(map(str, specs))}; for one trial of sizes, {reason}.")
    # Trials that were cut short prove nothing about the shape.
    is_complete = len(trials) < _MOST_TRIALS
    return tuple(
        spec_of(_common([spec.shape for spec in outputs]) if is_complete else None, outputs[0].dtype)
        for outputs in zip(*results, strict=True)
    )


def _trials(op: Op, specs: Sequence[Spec]) -> Iterator[tuple[Shape, ...]]:
    known = {size for spec in specs for size in spec.partial_shape or () if size is not None}
    wanted = [size for size in op.attrs.get("shape", ()) if size > 0]
    if wanted:
        total = math.prod(wanted)
        known |= {total, *wanted, *[total // size for size in known if size and total % size == 0]}
    # Two sizes that appear nowhere else, and are multiples of those that do for the sake of reshapes.
    unit = 12 * math.lcm(*[size for size in known if size])
    seen = set()
    for stranger in (5 * unit, 7 * unit):
        for shapes in itertools.product(*[_candidates(spec, [stranger, *known]) for spec in specs]):
            if shapes not in seen:
                seen.add(shapes)
                yield shapes
    # An unknown size may also be a 1 that broadcasts.
    yield tuple(tuple(1 if size is None else size for size in spec.partial_shape or ()) for spec in specs)


def _candidates(spec: Spec, sizes: Sequence[int]) -> list[Shape]:
    if spec.partial_shape is not None:
        return list(itertools.product(*[sizes if size is None else [size] for size in spec.partial_shape]))
    # Ops relate the last two axes of their inputs; the others need take only one size.
    return [
        (sizes[0],) * (rank - len(tail)) + tail
        for rank in _RANKS_TRIED
        for tail in itertools.product(sizes, repeat=min(rank, 2))
    ]


def _common(shapes: Sequence[Shape]) -> PartialShape:
    if len({len(shape) for shape in shapes}) > 1:
        return None
    return tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*shapes, strict=True))
