"""Derivatives of the solution of an ODE: by sensitivities where few numbers move, and otherwise by the adjoint."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from unified_api.core import dtypes
from unified_api.core.errors import FailedPreconditionError
from unified_api.core.handle import NDArray
from unified_api.core.spec import Spec, spec_of
from unified_api.ops.callbacks import Incoming, callback, solved
from unified_api.ops.creation import ones, zeros
from unified_api.ops.manipulation import concat, reshape
from unified_api.ops.tensor import Tensor
from unified_api.scientific.solvers import batched
from unified_api.scientific.solvers.bodies import Body, Packing, pull_back, remembering, specs_of
from unified_api.scientific.solvers.closures import wide
from unified_api.scientific.solvers.jacobians import dense_jacobian, sparse_jacobian
from unified_api.scientific.solvers.jumps import Jumps, is_smooth
from unified_api.scientific.solvers.ode_methods import MOST_STATES_DENSE, Method
from unified_api.tape.selection import chosen, spread

# Up to so many directions, and so many sensitivities in all, solving forwards costs less than the adjoint.
_MOST_DIRECTIONS, _MOST_SENSITIVITIES = 64, 4096
# A batched step factorises a matrix four times as wide as the Jacobian.
_MOST_STATES_BATCHED = 24


def _real(*shape: int) -> Spec:
    return spec_of(shape, dtypes.float64)


@dataclass
class Flow:
    """The solutions of `dy/dt = body(t, y, *parameters)`, for a real vector `y`."""

    name: str
    body: Body
    method: Method
    # Times that lie closer together where the solution changes faster.
    mesh: NDArray
    # Where the state is a solution followed by its sensitivities: the body of the solution alone, whose Jacobian
    # repeats along the diagonal. That is all the Jacobian that an implicit method needs.
    original: Body | None = None
    jumps: Jumps | None = None
    # A faster way to the states, `(y0, stops, *parameters)`, which may give None.
    shortcut: Callable[..., NDArray | None] | None = None
    # The user's own function, which is faster than the body, but which may have changed since the solve.
    plain: Callable[..., Any] | None = None
    _kept: dict[Any, Any] = field(default_factory=dict)

    def with_derivative(
        self,
        states: Tensor,
        t0: Tensor,
        y0: Tensor,
        times: Tensor,
        parameters: Sequence[Tensor],
        moving: Any = slice(None),
    ) -> Tensor:
        """`states` has a row for each time. Only the times at `moving` can have a gradient."""
        return solved(self.name, [states], [t0, y0, times, *parameters], functools.partial(self._derivative, moving))[0]

    def states(self, t0: Tensor, y0: Tensor, times: Tensor, parameters: Sequence[Tensor]) -> Tensor:
        compute = self._kept.setdefault("states", remembering(self._compute_states))
        (values,) = callback(compute, [t0, y0, times, *parameters], [_real(times.size, y0.size)])
        return self.with_derivative(values, t0, y0, times, parameters)

    def _slope(self, parameters: Sequence[NDArray]) -> Callable[..., NDArray]:
        run = self.body.on_arrays(*parameters)
        return lambda t, y: np.array(run(np.array(t, float), np.array(y))[0])

    def _jacobian(self, parameters: Sequence[NDArray]) -> Callable[..., Any]:
        from scipy import sparse

        body = self.original or self.body
        size, own = body.specs[1].size, parameters[: len(body.specs) - 2]

        def jacobian(t: float, y: NDArray, is_dense: bool) -> Any:
            inputs, copies = (np.array(t, float), np.array(y[:size]), *own), len(y) // size
            block = None if is_dense or size <= MOST_STATES_DENSE else sparse_jacobian(body, 1, *inputs)
            block = dense_jacobian(body, 1, None, *inputs) if block is None else block
            return np.kron(np.eye(copies), block) if is_dense else sparse.block_diag([block] * copies, "csc")

        return jacobian

    def _compute_states(self, t0: NDArray, y0: NDArray, times: NDArray, *parameters: NDArray) -> list[NDArray]:
        stops, places = _stops(t0, times)
        if len(stops) == 1:
            return [np.tile(y0, (len(times), 1))]
        if self.shortcut is not None and (states := self.shortcut(y0, stops, *parameters)) is not None:
            return [states[places]]
        slope, visited = self._watched(self._slope(parameters))
        states = self.method.solve(slope, self._jacobian(parameters), y0, stops)
        self._refuse_jumps(visited, parameters)
        return [states[places]]

    def _watched(self, slope: Callable[..., NDArray]) -> tuple[Callable[..., NDArray], dict[float, NDArray]]:
        """The same function, and the last state with which it was called at each time."""
        visited: dict[float, NDArray] = {}
        size = self.jumps.size if self.jumps else 0

        def noting(t: float, y: NDArray) -> NDArray:
            visited[t] = y[:size].copy()
            return slope(t, y)

        return slope if self.jumps is None else noting, visited

    def _refuse_jumps(self, visited: dict[float, NDArray], parameters: Sequence[NDArray]) -> None:
        if self.jumps is not None:
            self.jumps.refuse([(np.array(t), visited[t]) for t in sorted(visited)], parameters)

    def _derivative(self, moving: Any, incoming: Incoming) -> list[Any]:
        (of_t0, of_y0, of_times, *wanted), (t0, y0, times, *parameters), (states,), (g,), registry = incoming
        found: list[Any] = [None] * len(incoming.needed)
        if of_times:
            slopes = self.body.mapped(lambda t, y: self.body(t, y, *parameters)[0], times[moving], states[moving])
            found[2] = zeros(times.shape, dtype=times.dtype).at[moving].set((g[moving] * slopes).sum(1))
        if not (of_t0 or of_y0 or any(wanted)):
            return found
        packing = Packing(chosen(self.body.specs[2:], wanted))
        starts = y0.size if of_t0 or of_y0 else 0
        count = starts + packing.size
        if count <= _MOST_DIRECTIONS and count * y0.size <= _MOST_SENSITIVITIES:
            gradient = self._by_sensitivities(g, t0, y0, times, parameters, wanted, starts, registry)
        else:
            gradient = self._by_adjoint(g, t0, y0, times, parameters, wanted, registry)
            starts = y0.size
        found[1] = gradient[:starts] if of_y0 else None
        found[3:] = spread(packing.unpack(gradient[starts:] if starts else gradient), wanted)
        if of_t0:
            found[0] = -gradient[:starts] @ self.body(t0, y0, *parameters)[0]
        return found

    def _by_sensitivities(
        self, g: Tensor, t0: Tensor, y0: Tensor, times: Tensor, parameters: Sequence[Tensor], wanted: Sequence[bool],
        starts: int, registry: Any,
    ) -> Tensor:  # fmt: skip
        """The gradient of the first `starts` elements of `y0`, and then of the wanted parameters."""
        packing = Packing(specs_of(own := chosen(parameters, wanted)))

        def directions(y0: NDArray, *values: NDArray) -> list[NDArray]:
            # The sensitivity to a large number is small, and would otherwise hide below the absolute tolerance.
            parts = [np.tile(np.abs(x).ravel(), 1 + np.iscomplexobj(x)) for x in (y0[:starts], *values)]
            sizes = np.maximum(np.concatenate(parts), 1)
            units = np.diag(sizes)
            return [sizes, units[:, :starts] if starts else np.zeros((len(sizes), y0.size)), units[:, starts:]]

        count = starts + packing.size
        specs = [_real(count), _real(count, y0.size), _real(count, packing.size)]
        sizes, of_start, of_parameters = callback(directions, [y0, *own], specs)
        tangents = self.tangents(t0, y0, times, parameters, wanted, of_start, of_parameters, registry)
        return (tangents * g[:, None]).sum((0, 2)) / sizes

    def tangents(
        self, t0: Tensor, y0: Tensor, times: Tensor, parameters: Sequence[Tensor], wanted: Sequence[bool],
        of_start: Tensor, of_parameters: Tensor, registry: Any,
    ) -> Tensor:  # fmt: skip
        """By time and direction, the derivative of the state. Each direction is a row of the two matrices."""
        count, size = of_start.shape
        key = ("tangents", count, registry, *wanted)
        if key not in self._kept:
            jumps = Jumps.of(self.name, self.body, [False, True, *wanted], 2, registry)
            body = _with_sensitivities(self.body, wanted, count, registry)
            is_small = size <= _MOST_STATES_BATCHED and self.original is None and self.body.compiles
            shortcut = (
                functools.partial(self._batched_tangents, wanted, registry)
                if is_small and is_smooth(self.body)
                else None
            )
            self._kept[key] = Flow(self.name, body, self.method, self.mesh, self.original or self.body, jumps, shortcut)
        start = concat([y0, reshape(of_start, (-1,))])
        states = self._kept[key].states(t0, start, times, [*parameters, of_parameters])
        return reshape(states[:, size:], (times.size, count, size))

    def _batched_tangents(
        self, wanted: Sequence[bool], registry: Any, start: NDArray, stops: NDArray, *parameters: NDArray
    ) -> NDArray | None:
        """The solution followed by its tangents. The last parameter holds the directions of the others."""
        *own, directions = parameters
        size, jacobians = self.body.specs[1].size, _jacobians(self.body, wanted, registry).on_batches(*own)
        at_stops = np.empty((len(stops), size))

        def slopes(times: NDArray) -> NDArray | None:
            ordered, places = _stops(stops[0], np.append(times, stops))
            if (states := self._at_many_times(start[:size], ordered, own)) is None:
                return None
            states = states[places]
            at_stops[:] = states[len(times) :]
            found = jacobians(times, states[: len(times)])
            return np.concatenate([found[..., :size], found[..., size:] @ directions.T], axis=2)

        rtol, atol = [np.resize(x, size)[:, None] for x in (np.maximum(self.method.rtol, 1e-13), self.method.atol)]
        found = batched.tangents(slopes, start[size:].reshape(-1, size).T, stops, self.mesh, rtol, atol)
        return None if found is None else np.hstack([at_stops, found.mT.reshape(len(stops), -1)])

    def _at_many_times(self, y0: NDArray, times: NDArray, parameters: Sequence[NDArray]) -> NDArray | None:
        """LSODA is compiled, and gives the solution at thousands of times for little more than it takes to find it."""
        method, slope = dataclasses.replace(self.method, name="LSODA"), self._slope(parameters)
        with contextlib.suppress(Exception), np.errstate(all="ignore"):
            if self.plain is not None:
                states = method.solve(self.plain, self._jacobian(parameters), y0, times)
                samples = [(times[at], states[at].copy()) for at in np.linspace(0, len(times) - 1, 8, dtype=int)]
                found, expected = [np.array([f(*point) for point in samples]) for f in (self.plain, slope)]
                if np.allclose(found.reshape(expected.shape), expected, 1e-9, 1e-12 * np.abs(expected).max()):
                    return states
        with contextlib.suppress(FailedPreconditionError):
            return method.solve(slope, self._jacobian(parameters), y0, times)
        return None

    def _by_adjoint(
        self, g: Tensor, t0: Tensor, y0: Tensor, times: Tensor, parameters: Sequence[Tensor], wanted: Sequence[bool],
        registry: Any,
    ) -> Tensor:  # fmt: skip
        """The gradient of `y0`, and then of the wanted parameters."""
        pullback, size = self.body.pullback([False, True, *wanted], registry), y0.size
        packing = Packing(pullback.result_specs)
        spec = _real(packing.size)
        packed = pullback.derived("packed", lambda *x: [packing.pack(pullback(*x))], pullback.specs, [spec], registry)
        jumps = Jumps.of(self.name, self.body, [False, True, *wanted], 2, registry)
        compute = functools.partial(dataclasses.replace(self, jumps=jumps).adjoint, packed)

        def derivative(incoming: Incoming) -> list[Any]:
            # The gradient's product with a vector is that of `g` with the tangent along the vector.
            (v,) = incoming.gradients

            def product(g: Tensor, t0: Tensor, y0: Tensor, times: Tensor, *parameters: Tensor) -> list[Tensor]:
                tangents = self.tangents(t0, y0, times, parameters, wanted, v[None, :size], v[None, size:], registry)
                return [(g * tangents[:, 0]).sum()]

            seed = ones((), dtype=dtypes.float64)
            return pull_back(product, incoming.sources, incoming.needed, [seed], incoming.registry)

        inputs = [g, t0, y0, times, *parameters]
        return solved(self.name, callback(compute, inputs, [spec]), inputs, derivative)[0]

    def adjoint(
        self, pullback: Body, g: NDArray, t0: NDArray, y0: NDArray, times: NDArray, *parameters: NDArray
    ) -> list[NDArray]:
        """Goes back along a dense solution, since a dissipative state cannot itself be integrated backwards."""
        from scipy import sparse

        (stops, places), size, scale = _stops(t0, times), len(y0), np.abs(g).max(initial=0)
        kicks, state = np.zeros((len(stops), size)), np.zeros(pullback.result_specs[0].size)
        if not 0 < scale < np.inf:
            return [state + scale]
        np.add.at(kicks, places, g / scale)
        if len(stops) > 1:
            (slope, visited), jacobian = self._watched(self._slope(parameters)), self._jacobian(parameters)
            path = self.method.dense(slope, jacobian, y0, stops)
            self._refuse_jumps(visited, parameters)
        pull = pullback.on_arrays(*parameters)

        def backwards(t: float, state: NDArray) -> NDArray:
            return -pull(np.array(state[:size]), np.array(t, float), path(t))[0]

        def its_jacobian(t: float, _: NDArray, is_dense: bool) -> Any:
            block, rest = -jacobian(t, path(t), is_dense).T, len(state) - size
            return np.pad(block, (0, rest)) if is_dense else sparse.block_diag([block, sparse.csc_array((rest, rest))])

        # The adjoint starts at a size of 1, whatever the state's units.
        rtol = float(np.min(self.method.rtol))
        method = dataclasses.replace(
            self.method, rtol=rtol, atol=max(min(np.min(self.method.atol), 1e-3 * rtol), 1e-14)
        )
        kicked = [at for at in range(len(stops) - 1, 0, -1) if kicks[at].any()]
        for at, to in zip(kicked, [*kicked[1:], 0], strict=False):
            state[:size] += kicks[at]
            state = method.solve(backwards, its_jacobian, state, stops[[at, to]])[-1].copy()
        state[:size] += kicks[0]
        return [scale * state]


def _stops(t0: NDArray, times: NDArray) -> tuple[NDArray, NDArray]:
    """The start and the distinct times, in the order in which they are reached; and where each time is among them."""
    if np.any(times < t0) and np.any(times > t0):
        raise FailedPreconditionError("The solution of an ODE has a derivative only at times on one side of its start.")
    direction = -1 if np.any(times < t0) else 1
    stops, places = np.unique(direction * np.append(t0, times), return_inverse=True)
    return direction * stops, places[1:]


def _jacobians(body: Body, wanted: Sequence[bool], registry: Any) -> Body:
    """The right side's Jacobian by the state, and beside it that by the wanted parameters."""
    size, pull = body.specs[1].size, body.pullback([False, True, *wanted], registry)
    packing = Packing(pull.result_specs)

    def model(*inputs: Tensor) -> list[Tensor]:
        return [body.mapped(lambda unit: packing.pack(pull(unit, *inputs)), wide(np.eye(size)))]

    return body.derived(("jacobians", *wanted), model, body.specs, [_real(size, packing.size)], registry)


def _with_sensitivities(body: Body, wanted: Sequence[bool], count: int, registry: Any) -> Body:
    """The right side for a state followed by `count` tangents. The parameters' directions are one more parameter."""
    size, moving = body.specs[1].size, [False, True, *wanted]
    packing = Packing(chosen(body.specs, moving))

    def model(t: Tensor, state: Tensor, *rest: Tensor) -> list[Tensor]:
        inputs = (t, state[:size], *rest[:-1])
        directions = concat([reshape(state[size:], (count, size)), rest[-1]], axis=1)
        if size <= 2 * count:
            slopes = directions @ _jacobians(body, wanted, registry)(*inputs)[0].T
        else:
            push = body.pushforward(moving, registry)
            slopes = body.mapped(lambda direction: push(*packing.unpack(direction), *inputs)[0], directions)
        return [concat([body(*inputs)[0], reshape(slopes, (-1,))])]

    state = _real(size * (count + 1))
    specs = [body.specs[0], state, *body.specs[2:], _real(count, packing.size - size)]
    return body.derived(("sensitivities", count, *wanted), model, specs, [state], registry)
