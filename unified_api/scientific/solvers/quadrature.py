"""`quad` and its kin. The derivative of an integral is the integral of the derivative, and the terms of its limits."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from unified_api.core import dtypes
from unified_api.core.errors import FailedPreconditionError, UnimplementedError
from unified_api.core.handle import NDArray
from unified_api.core.spec import spec_of
from unified_api.ops.callbacks import Incoming, callback, solved
from unified_api.ops.creation import ones
from unified_api.ops.logic import isfinite, where
from unified_api.ops.manipulation import reshape
from unified_api.ops.protocols.numpy_functions import holds_live
from unified_api.ops.tensor import Tensor
from unified_api.ops.transcendental import cos, sin
from unified_api.scientific.operands import are_concrete, mapped, on_values, value_of
from unified_api.scientific.solvers import batched
from unified_api.scientific.solvers.bodies import Body, Packing, remembering
from unified_api.scientific.solvers.calls import COUNT, NUMBER, SciPyCall
from unified_api.scientific.solvers.closures import wide
from unified_api.scientific.solvers.jumps import Jumps, is_smooth

_WEIGHTS: dict[str | None, Callable[[Tensor, Any], Any]] = {
    None: lambda s, _: 1,
    "cos": lambda s, frequency: cos(frequency * s),
    "sin": lambda s, frequency: sin(frequency * s),
    "cauchy": lambda s, pole: 1 / (s - pole),
}


class _Integral:
    """Of `body(s, *parameters)`, a real vector, over `s`. The options are `quad`'s."""

    def __init__(self, body: Body, options: dict[str, Any], mesh: NDArray | None) -> None:
        """With a mesh, the integrand is smooth."""
        self._body, self._options, self._mesh = body, options, mesh
        self._slopes: dict[Any, _Integral] = {}
        self._computed = remembering(self._compute)
        self.jumps: Jumps | None = None

    def with_derivative(self, value: Tensor, a: Tensor, b: Tensor, parameters: Sequence[Tensor]) -> Tensor:
        return solved("quad", [value], [a, b, *parameters], self._derivative)[0]

    def of(self, *inputs: Tensor) -> Tensor:
        return self.with_derivative(
            callback(self._computed, inputs, self._body.result_specs)[0], inputs[0], inputs[1], inputs[2:]
        )

    def _compute(self, a: NDArray, b: NDArray, *parameters: NDArray) -> list[NDArray]:
        if self._mesh is not None and a != b:
            (low, high), size = sorted([a, b]), self._body.result_specs[0].size
            mesh = np.union1d([low, high], self._mesh[(low < self._mesh) & (self._mesh < high)])
            found = batched.integral(self._body.on_batches(*parameters), mesh, size, min(self._options["epsrel"], 1e-3))
            if found is not None:
                return [found if a < b else -found]
        return self._by_quadpack(a, b, parameters)

    def _by_quadpack(self, a: NDArray, b: NDArray, parameters: Sequence[NDArray]) -> list[NDArray]:
        """One call for each element. They halve the same intervals, so most points are shared."""
        from scipy.integrate import quad

        run, points = self._body.on_arrays(*parameters), dict[float, list[float]]()

        def element(s: float, at: int) -> float:
            return (points.get(s) or points.setdefault(s, run(np.array(s))[0].tolist()))[at]

        # A derivative has other units than the integral, so only the relative tolerance carries over.
        options = {**self._options, "full_output": 1, "limit": max(self._options["limit"], 200)}
        options["limit"] += np.size(options["points"])
        absolute, relative = options["epsabs"], max(options["epsrel"], 1e-13)
        if not (options.get("weight") in ("cos", "sin") and np.isinf([a, b]).any()):
            options.update(epsabs=0, epsrel=min(relative, 1e-3))

        def between(a: float, b: float, at: int) -> float:
            value, error, _, *trouble = quad(element, a, b, (at,), **options)
            is_close = error <= max(100 * absolute, max(100 * relative, 1e-5) * abs(value))
            if trouble and (not is_close or "divergent" in trouble[0]) and abs(value) + error > absolute:
                raise FailedPreconditionError(
                    f"The integral of the integrand's derivative did not converge: {' '.join(trouble[0].split())} "
                    "Where a singularity moves with a parameter, change the variable so that it stays in place."
                )
            return float(value)

        def over(ends: Sequence[float]) -> list[NDArray]:
            elements = range(self._body.result_specs[0].size)
            return [np.array([sum(between(*pair, at) for pair in itertools.pairwise(ends)) for at in elements])]

        values = over([float(a), float(b)])
        kinks = self.jumps and self.jumps.refuse([(np.array(s),) for s in sorted(points)], parameters[1:])
        # The derivative jumps at a kink, which QUADPACK overlooks if that lies near the end of one of its intervals.
        if kinks and options["weight"] is None:
            return over([float(a), *sorted(kinks, reverse=bool(b < a)), float(b)])
        return values

    def _derivative(self, incoming: Incoming) -> list[Any]:
        needed, (a, b, *parameters), _, (g,), registry = incoming
        found = [
            self._of_limit(end, parameters, sign * g) if need else None
            for end, sign, need in zip((a, b), (-1, 1), needed, strict=False)
        ]
        wanted = [False, *needed[2:]]
        if not any(wanted):
            return [*found, *[None] * len(parameters)]
        pullback = self._body.pullback(wanted, registry)
        packing, key = Packing(pullback.result_specs), (registry, *wanted)
        if key not in self._slopes:

            def model(s: Tensor, seed: Tensor, *parameters: Tensor) -> list[Tensor]:
                return [packing.pack(pullback(seed, s, *parameters))]

            specs = [NUMBER, g.handle.spec, *self._body.specs[1:]]
            body = pullback.derived("integrand", model, specs, [spec_of((packing.size,), dtypes.float64)], registry)
            self._slopes[key] = _Integral(body, self._options, self._mesh)
            self._slopes[key].jumps = Jumps.of("quad", self._body, wanted, 1, registry, kinks=True)
        # For one number, the integrals are the same whatever its gradient, and so are made once.
        seed, factor = (ones(1, dtype=dtypes.float64), g) if g.size == 1 else (g, None)
        slopes = self._slopes[key].of(a, b, seed, *parameters)
        gradients = iter(packing.unpack(slopes if factor is None else factor * slopes))
        return [*found, *[next(gradients) if need else None for need in needed[2:]]]

    def _of_limit(self, end: Tensor, parameters: Sequence[Tensor], g: Tensor) -> Tensor:
        weight = _WEIGHTS.get(self._options.get("weight"))
        if weight is None:
            raise UnimplementedError(
                f"With weight={self._options['weight']!r}, quad has no derivative by its limits, on which the weight "
                "depends. Change the variable of integration so that the limits are fixed."
            )
        term = g @ self._body(end, *parameters)[0] * weight(end, self._options.get("wvar"))
        return where(isfinite(end), term, 0)


def quad(call: SciPyCall) -> Any:
    """Also `quad_vec`."""
    if not callable(call[call.first]) or hasattr(call[call.first], "argtypes"):
        if holds_live(call.values()):
            raise UnimplementedError("A compiled integrand has no derivative. Pass a Python function instead.")
        return on_values(call.original, (), dict(call))
    args = call.take_args()
    if holds_live([call["wvar"]]):
        raise UnimplementedError("quad has no derivative by wvar. Put the weight in the integrand instead.")
    closure = call.close(call.first, [NUMBER], args)
    closure.visited = []

    def like() -> Any:
        (spec,) = closure.body.result_specs
        if call.name == "quad":
            spec = spec_of((), dtypes.complex128) if call["complex_func"] else NUMBER
            return spec, spec, *[{} if call["complex_func"] else {"neval": COUNT}] * bool(call["full_output"])
        return spec, NUMBER, *[None] * bool(call["full_output"])

    value, *rest = call.run(like)
    if not call.is_live():
        return value, *rest
    a, b, value = reshape(wide(call["a"]), ()), reshape(wide(call["b"]), ()), wide(value)
    closure.ensure_called([where(isfinite(a), a, 0)])
    own, parameters, packing = closure.body, closure.parameters, Packing([value.handle.spec])

    def flat(*inputs: Tensor) -> list[Tensor]:
        (y,) = own(*inputs)
        return [packing.pack([y + 0j if dtypes.is_complex(value.dtype) else y.real])]

    body = own.derived(("flat", value.dtype), flat, own.specs, [spec_of((packing.size,), dtypes.float64)], None)
    options = {name: call[name] for name in ("epsabs", "epsrel", "limit", "points", "weight", "wvar")}
    if not are_concrete(options["points"]):
        options["points"] = None
    # QUADPACK has put 21 points in each of its intervals.
    mesh = np.sort(closure.visited)[10::21]
    is_plain = is_smooth(own) and mesh.size and options["weight"] is None and options["points"] is None
    if (
        not is_plain
        and options["weight"] is None
        and are_concrete(a, b)
        and np.isfinite(mapped(value_of, [a, b])).all()
    ):
        # SciPy's intervals have closed in on the peaks and the kinks, which a derivative's first points might miss.
        points = np.append(mapped(value_of, [] if options["points"] is None else options["points"]), mesh)
        options["points"] = points if points.size else None
    integral = _Integral(body, mapped(value_of, options), mesh if is_plain else None).with_derivative(
        packing.pack([value]), a, b, parameters
    )
    return packing.unpack(integral)[0], *rest


def nested_quad(call: SciPyCall) -> Any:
    """`nquad`, `dblquad` and `tplquad`, as integrals of integrals. The error is that of the outermost one."""
    from scipy import integrate

    function, args = call["func"], call.take_args(spreads_lists=True)
    if call.name == "nquad":
        ranges, options = list(call["ranges"]), call["opts"] or {}
    else:
        pairs = [
            (call[low], call[high]) for low, high in (("qfun", "rfun"), ("gfun", "hfun"), ("a", "b")) if low in call
        ]
        ranges = [functools.partial(_limits, pair, len(args)) for pair in pairs]
        options = {name: call[name] for name in ("epsabs", "epsrel")}
    levels = list(zip(ranges, [options] * len(ranges) if isinstance(options, dict) else options, strict=True))

    def over(*outer: Any) -> Any:
        """The outer variables are listed from the inside out."""

        def integrand(s: Any) -> Any:
            return function(s, *outer, *args) if len(outer) + 1 == len(levels) else over(s, *outer)[0]

        ends, own = [x(*outer, *args) if callable(x) else x for x in levels[-1 - len(outer)]]
        return quad(SciPyCall(integrate.quad, (integrand, *ends), own))

    result = over()
    if holds_live(result):
        return (*result, {}) if call["full_output"] else result
    # Only SciPy's own reports on the inner integrals too.
    return on_values(call.original, (), {**call, "args": args})


def _limits(pair: Sequence[Any], count: int, *outer: Any) -> list[Any]:
    """Those of `dblquad` and `tplquad` take the variables from the outside in, and none of the `count` arguments."""
    return [end(*outer[: len(outer) - count][::-1]) if callable(end) else end for end in pair]
