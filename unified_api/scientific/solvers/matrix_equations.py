"""The Lyapunov and Riccati equations. The Jacobian of each is a Lyapunov equation, so it is never formed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from unified_api.core import dtypes
from unified_api.core.errors import UnimplementedError
from unified_api.core.handle import NDArray
from unified_api.core.spec import spec_of
from unified_api.ops.convert import cast
from unified_api.ops.linalg import linalg
from unified_api.ops.manipulation import reshape
from unified_api.ops.tensor import Tensor
from unified_api.scientific.solvers.bodies import Packing, specs_of
from unified_api.scientific.solvers.calls import SciPyCall
from unified_api.scientific.solvers.closures import wide
from unified_api.scientific.solvers.implicit import Equation, traced_at
from unified_api.scientific.solvers.jacobians import Solve


def _adjoint(x: Any) -> Any:
    return x.conj().T


def _unpacked(vector: NDArray, shape: tuple[int, ...]) -> Any:
    parts = vector.reshape(-1, *shape)
    return parts[0] if len(parts) == 1 else parts[0] + 1j * parts[1]


def _lyapunov_solver(is_discrete: bool, a: NDArray, e: NDArray) -> Solve:
    """For the map from `X` to `aᴴ X a - eᴴ X e`, or to `aᴴ X e + eᴴ X a`, on packed matrices."""
    from scipy import linalg

    inverse = np.linalg.inv(e)
    reduced = a @ inverse
    poles = np.linalg.eigvals(reduced)
    sums = np.outer(poles, poles.conj()) - 1 if is_discrete else np.add.outer(poles, poles.conj())
    if np.abs(sums).min() <= 1e-14 * np.abs(sums).max():
        raise np.linalg.LinAlgError

    def plain(a: NDArray, q: NDArray) -> Any:
        return linalg.solve_discrete_lyapunov(a, -q) if is_discrete else linalg.solve_continuous_lyapunov(a, q)

    def solve(b: NDArray, transposed: bool) -> NDArray:
        q = _unpacked(b, a.shape)
        if transposed:
            x = plain(np.asarray(inverse @ a), inverse @ q @ _adjoint(inverse))
        else:
            x = plain(_adjoint(reduced), _adjoint(inverse) @ q @ inverse)
        return np.ravel([x.real, x.imag][: b.size // a.size])

    return solve


def _solution(call: SciPyCall, is_discrete: bool, equation: Callable[..., tuple[Tensor, Tensor]]) -> Any:
    """`equation(x, **matrices)` gives the residual, and the matrix of the closed loop."""
    given = {name: wide(call[name]) for name in "abqres" if call[name] is not None}
    dtype = dtypes.complex128 if any(dtypes.is_complex(x.dtype) for x in given.values()) else dtypes.float64
    matrices = {name: cast(x if x.ndim >= 2 else reshape(x, (1, -1)), dtype) for name, x in given.items()}
    value = call.run(lambda: spec_of(matrices["a"].shape, dtype))
    if not call.is_live():
        return value
    x = cast(wide(value), dtype)
    if x.ndim > 2:
        raise UnimplementedError(f"{call.name} has a derivative for one equation at a time; map it with ua.vmap.")
    matrices.setdefault("e", cast(wide(np.eye(len(x))), dtype))
    # One trace gives both, so that the Jacobian's matrices are functions of the residual's own parameters.
    both = traced_at(lambda x: (*equation(x, **matrices), matrices["e"]), [x], list)
    body, packing = both.body, Packing([spec := x.handle.spec])

    def flat(vector: Tensor, *parameters: Tensor) -> list[Tensor]:
        return [packing.pack(body(*packing.unpack(vector), *parameters)[:1])]

    def solver(vector: NDArray, *parameters: NDArray) -> Solve:
        _, loop, e = body.on_arrays(*parameters)(_unpacked(vector, spec.shape))
        return _lyapunov_solver(is_discrete, loop, e)

    vectors = specs_of([vector := packing.pack([x])])
    residual = body.derived("flat", flat, [*vectors, *body.specs[1:]], vectors, None)
    return packing.unpack(Equation(call.name, residual, 1e-3, 1e-6, solver).root(vector, both.parameters))[0]


def discrete_lyapunov(call: SciPyCall) -> Any:
    return _solution(call, True, lambda x, a, q, e: (a @ x @ _adjoint(a) - x + q, _adjoint(a)))


def _hermitian(x: Tensor) -> Tensor:
    """SciPy demands that `q` and `r` be so, and so only such changes of them count."""
    return (x + _adjoint(x)) / 2  # type: ignore[no-any-return]


def continuous_riccati(call: SciPyCall) -> Any:
    def equation(x: Tensor, a: Tensor, b: Tensor, q: Tensor, r: Tensor, e: Tensor, s: Any = None) -> Any:
        s = 0 * b if s is None else s
        gain, left = linalg.solve(_hermitian(r), _adjoint(b) @ x @ e + _adjoint(s)), _adjoint(e) @ x
        return _adjoint(a) @ x @ e + left @ a - (left @ b + s) @ gain + _hermitian(q), a - b @ gain

    return _solution(call, False, equation)


def discrete_riccati(call: SciPyCall) -> Any:
    def equation(x: Tensor, a: Tensor, b: Tensor, q: Tensor, r: Tensor, e: Tensor, s: Any = None) -> Any:
        s = 0 * b if s is None else s
        gain, left = (
            linalg.solve(_hermitian(r) + _adjoint(b) @ x @ b, _adjoint(b) @ x @ a + _adjoint(s)),
            _adjoint(a) @ x,
        )
        return left @ a - _adjoint(e) @ x @ e - (left @ b + s) @ gain + _hermitian(q), a - b @ gain

    return _solution(call, True, equation)
