"""A distribution's `ppf` and `isf`, where SciPy computes them in compiled code that has no derivative here."""

from __future__ import annotations

from typing import Any

import numpy as np

from unified_api.following.boundary import call_followed
from unified_api.ops.manipulation import broadcast_arrays, reshape, stack
from unified_api.ops.ndarray.arithmetic import numpy_value
from unified_api.ops.tensor import Tensor
from unified_api.scientific.operands import on_values, value_of
from unified_api.scientific.solvers.calls import SciPyCall
from unified_api.scientific.solvers.closures import as_argument, wide
from unified_api.scientific.solvers.implicit import root_of, traced_at
from unified_api.scientific.solvers.quadrature import quad


def quantile(distribution: Any, method: str, q: Any, shapes: tuple[Any, ...], named: dict[str, Any]) -> Any:
    """Each is the root of an integral of the density."""
    from scipy import integrate

    def one(q: Tensor, x: Tensor, *parameters: Tensor) -> Tensor:
        given = [as_argument(value.handle) for value in parameters]
        args, kwargs = given[: len(shapes)], dict(zip(named, given[len(shapes) :], strict=True))
        # An infinite end stays where it is, whatever the scale that it is multiplied by.
        support = call_followed(distribution.support, args, kwargs)
        low, high = [value_of(end) if np.isinf(value_of(end)) else end for end in support]

        def residual(x: Any) -> Any:
            ends = (low, x) if method == "ppf" else (x, high)
            density = lambda s: call_followed(distribution.pdf, [s, *args], kwargs)
            return quad(SciPyCall(integrate.quad, (density, *ends), {"epsabs": 0}))[0] - q

        return root_of(method, traced_at(residual, [x]), [x], 1e-3, 1e-6)[0]

    value = on_values(getattr(distribution, method), (q, *shapes), named)
    columns = [reshape(x, (-1,)) for x in broadcast_arrays(*map(wide, (q, value, *shapes, *named.values())))]
    return numpy_value(reshape(stack([one(*row) for row in zip(*columns, strict=True)]), np.shape(value)).handle)
