"""The orthogonal polynomials of `scipy.special`, by their recurrences."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from itertools import count, islice
from typing import Any

import numpy as np

from unified_api.ops.convert import as_floating
from unified_api.ops.creation import ones_like
from unified_api.ops.tensor import Tensor
from unified_api.scientific.catalogue import Namespace
from unified_api.scientific.operands import are_concrete, value_of

# The polynomial of degree `k + 1`, from `x` and those of degrees `k - 1` and `k`.
Step = Callable[[int, Tensor, Any, Tensor], Tensor]


def _degree_by_degree(step: Step, x: Tensor) -> Iterator[Tensor]:
    # With `x` in it, a constant has the gradient zero rather than none.
    before: Any = 0
    current = ones_like(x) + 0 * x
    for k in count():
        yield current
        before, current = current, step(k, x, before, current)


def _of_one_degree(step: Step, n: Any, x: Any) -> Any:
    if not are_concrete(n) or np.ndim(n) or value_of(n) % 1 or value_of(n) < 0:
        return NotImplemented
    return next(islice(_degree_by_degree(step, as_floating(x)), int(value_of(n)), None))


_FAMILIES: dict[str, Step] = {
    "eval_legendre": lambda k, x, a, b: ((2 * k + 1) * x * b - k * a) / (k + 1),
    "eval_chebyt": lambda k, x, a, b: 2 * x * b - a if k else +x,
    "eval_chebyu": lambda k, x, a, b: 2 * x * b - a,
    "eval_hermite": lambda k, x, a, b: 2 * (x * b - k * a),
    "eval_hermitenorm": lambda k, x, a, b: x * b - k * a,
    "eval_laguerre": lambda k, x, a, b: ((2 * k + 1 - x) * b - k * a) / (k + 1),
}
for _name, _step in _FAMILIES.items():
    Namespace("scipy.special", __name__).add(_name, functools.partial(_of_one_degree, _step))
