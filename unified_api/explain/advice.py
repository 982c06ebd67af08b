"""What to do about an op that made NaN or infinity: above all, which function computes the same thing safely."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice, product

from unified_api.tape.history import NOT_OPS, Event

_GUARD = "keep its input inside the op's domain (clip it or add an epsilon), or discard those elements with ua.where."
_OVERFLOW = "scale its input down, use a wider dtype, or use a stable form such as logsumexp or softplus."
_OVERFLOWING = ("Exp", "Expm1", "Sinh", "Cosh", "Square", "Mul", "Add", "Sum", "MatMul", "BatchMatMul", "Cast")
_SINGULAR = "its slope is infinite or undefined there; move the input off that point, or guard it with ua.where."
_INSTEAD = "ua.linalg.matrix_function, sqrtm, logm or polar, whose derivatives are right there."
_REPEATED = f"the vectors of a repeated eigenvalue or singular value have no derivative; use {_INSTEAD}"
_BACKWARD = {
    **dict.fromkeys(("SelfAdjointEigV2", "Eig", "Svd"), _REPEATED),
    "SpectralGradient": "this is a second derivative through eigenvalues or singular values that are repeated, or so "
    f"close that rounding would decide it; use {_INSTEAD}",
    "UnitVector": "a norm has no second derivative at zero; for its square, write ua.sum(x * x).",
}

_SQUARE, _LOG = "(Square|Mul|IntegerPow|Pow)", "Log(2|10|1p)?"
# Chains of op types, from the innermost, and what computes each safely. The first that fits is named.
_STABLE = {
    f"(Exp (Sum )?Div|Softmax) (Add )?{_LOG}": "ua.nn.log_softmax",
    f"(Exp Add Div|Sigmoid) (Sub )?{_LOG}": "ua.nn.log_sigmoid or ua.nn.sigmoid_cross_entropy_with_logits",
    f"Exp (Mul )?Mean {_LOG}": "ua.nn.logmeanexp",
    f"Exp (Mul )?Sum (Add )?{_LOG}": "ua.special.logsumexp",
    f"Exp (Add {_LOG}|Log1p)": "ua.nn.softplus or ua.logaddexp",
    f"(Exp Sub|Expm1) {_LOG}": "ua.nn.log1mexp",
    "Exp Sum Div": "ua.nn.softmax",
    "Exp Sub Div|(Sinh|Cosh) Div": "ua.tanh",
    "Exp Add Div": "ua.nn.sigmoid",
    f"Cosh {_LOG}": "ua.logaddexp(x, -x) - log(2)",
    f"(Ndtr|Erfc|Erf Add) (Mul |Div )?{_LOG}": "ua.special.log_ndtr",
    f"MatrixDeterminant {_LOG}": "ua.linalg.slogdet",
    f"Prod {_LOG}": "ua.sum(ua.log(x))",
    "Exp (Sqrt|Rsqrt|Pow)": "one ua.exp, with the power as a factor of its argument,",
    f"{_SQUARE} Sum R?[sS]qrt": "ua.linalg.vector_norm",
    f"Sub {_SQUARE} Mean Sqrt": "ua.std",
    f"{_SQUARE} Add R?[sS]qrt": "ua.hypot",
    "Log Mul": "ua.special.xlogy",
}
_UNSEEN = frozenset({"Identity", "Cast", "Neg", "Abs", "Reshape", "ExpandDims", "BroadcastTo", "StridedSlice"})
_LONGEST, _MOST_CHAINS = 4, 16


def fix_for(events: Sequence[Event], position: int | None, is_backward: bool) -> str:
    """For the op at this position of a tape's history."""
    op_type = "" if position is None else events[position].op.type
    if is_backward:
        general = _BACKWARD.get(op_type, _SINGULAR)
    else:
        general = _OVERFLOW if op_type in _OVERFLOWING else _GUARD
    stable = None if position is None else stable_function(events, position)
    return general if stable is None else f"use {stable} in place of this formula. Otherwise, {general}"


def stable_function(events: Sequence[Event], position: int) -> str | None:
    """What to use for a well-known formula of which this op is a part."""
    makers: dict[int, list[Event]] = defaultdict(list)
    users: dict[int, list[Event]] = defaultdict(list)
    for event in events:
        if event.op not in NOT_OPS:
            for table, identities in ((makers, event.outputs), (users, set(event.inputs))):
                for identity in identities:
                    table[identity].append(event)
    own = events[position]
    before = _chains(own, lambda event: [maker for x in event.inputs for maker in makers[x]], _LONGEST)
    after = _chains(own, lambda event: [user for y in event.outputs for user in users[y]], _LONGEST)
    found = {
        " ".join([*inner[len(inner) - depth :], own.op.type, *outer[:height]])
        for inner, outer in product(
            [chain[::-1] for chain in islice(before, _MOST_CHAINS)], islice(after, _MOST_CHAINS)
        )
        for depth, height in product(range(len(inner) + 1), range(len(outer) + 1))
    }
    return next((name for chain, name in _STABLE.items() if any(re.fullmatch(chain, text) for text in found)), None)


def _chains(start: Event, neighbours: Callable[[Event], Iterable[Event]], length: int) -> Iterator[list[str]]:
    """The types along each way that leads on from an op."""
    pending: list[tuple[Event, list[str]]] = [(start, [])]
    while pending:
        event, types = pending.pop()
        following = list(neighbours(event)) if len(types) < length else []
        pending += [(other, types if other.op.type in _UNSEEN else [*types, other.op.type]) for other in following]
        if not following:
            yield types
