"""A call of one of SciPy's solvers, whose arguments hold tensors and closures."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from unified_api.core import dtypes
from unified_api.core.caches import cached
from unified_api.core.context import current_context
from unified_api.core.errors import UnimplementedError
from unified_api.core.spec import Spec, spec_of
from unified_api.ops.callbacks import Incoming, callback, have_values, solved
from unified_api.ops.protocols.numpy_functions import is_live
from unified_api.ops.tensor import Tensor
from unified_api.scientific.operands import mapped
from unified_api.scientific.solvers.closures import Closure, wide, wide_spec

NUMBER, COUNT, FLAG = spec_of((), dtypes.float64), spec_of((), dtypes.int32), spec_of((), dtypes.bool_)
_CONTAINERS = ("Bounds", "LinearConstraint", "NonlinearConstraint")


@cached(64)
def _signature(original: Callable[..., Any]) -> inspect.Signature:
    return inspect.signature(original)


def _each_leaf(function: Callable[[Any], Any], tree: Any) -> Any:
    """`mapped`, which also looks into SciPy's bounds and constraints."""

    def of_leaf(leaf: Any) -> Any:
        if type(leaf).__name__ not in _CONTAINERS:
            return function(leaf)
        duplicate = copy.copy(leaf)
        vars(duplicate).update(mapped(function, vars(leaf)))
        return duplicate

    return mapped(of_leaf, tree)


class SciPyCall(dict[str, Any]):
    """The arguments by name. `call[name]` is SciPy's default where none was given."""

    def __init__(self, original: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        self.original, self.name, self.parameters = original, original.__name__, _signature(original).parameters
        for name, value in _signature(original).bind(*args, **kwargs).arguments.items():
            is_rest = self.parameters[name].kind is inspect.Parameter.VAR_KEYWORD
            self.update(value if is_rest else {name: value})
        # A closure cannot go to another process.
        if self.get("workers") not in (None, 1):
            self["workers"] = map
        # The name of the user's function, which comes first.
        self.first = next(iter(self.parameters))

    def __missing__(self, name: str) -> Any:
        return self.parameters[name].default if name in self.parameters else None

    def take_args(self, *, spreads_lists: bool = False) -> tuple[Any, ...]:
        """Removes the extra arguments of the user's functions, which the closures pass on themselves."""
        args = self.pop("args", ())
        if spreads_lists:
            return () if args is None else tuple(args)
        return args if isinstance(args, tuple) else (args,)

    def close(self, name: str, specs: Sequence[Spec], args: Sequence[Any] = (), convert: Any = None) -> Any:
        """Makes a closure of this argument, if it is a function."""
        function = self[name]
        if callable(function):
            self[name] = Closure(lambda *first: function(*first, *args), specs, convert)
        return self[name]

    def _leaves(self, kind: type) -> list[Any]:
        found: list[Any] = []
        _each_leaf(lambda leaf: found.append(leaf) if isinstance(leaf, kind) else None, dict(self))
        return found

    def sources(self) -> Iterator[Tensor]:
        """One by one, since a closure may have to be traced to tell its own."""
        yield from self._leaves(Tensor)
        for closure in self._leaves(Closure):
            yield from closure.parameters

    def is_live(self) -> bool:
        """After `run`: whether the result depends on anything recorded or traced."""
        return any(map(is_live, self.sources()))

    def run(self, like: Callable[[], Any], solve: Callable[..., Any] | None = None) -> Any:
        """SciPy's result. If an input is traced, it is `like()` with a tensor for each spec, and nothing else."""
        solve = solve or self.original
        if current_context().is_tracing or not have_values(self._leaves(Tensor)):
            closures = self._leaves(Closure)
            failed = [closure.trace_error for closure in closures if not closure.trace()]
            if not have_values(list(self.sources())):
                if failed:
                    raise failed[0]
                return self._run_later(like(), solve)
        return solve(**_each_leaf(lambda x: _plain(x.handle.numpy()) if isinstance(x, Tensor) else x, dict(self)))

    def refuse_trace(self) -> Any:
        raise UnimplementedError(f"{self.name} cannot be traced; minimize, minimize_scalar and least_squares can.")

    def _run_later(self, like: Any, solve: Callable[..., Any]) -> Any:
        inputs: list[Tensor] = []

        def deferred(leaf: Any) -> Any:
            start = len(inputs)
            if isinstance(leaf, Closure):
                inputs.extend(leaf.parameters)
                end = len(inputs)
                return _Later(lambda arrays: leaf.on_arrays(*arrays[start:end]))
            if isinstance(leaf, Tensor):
                inputs.append(leaf)
                return _Later(lambda arrays: _plain(arrays[start]))
            return leaf.copy() if isinstance(leaf, np.ndarray) else leaf

        arguments = _each_leaf(deferred, dict(self))

        def function(*arrays: Any) -> list[Any]:
            result = solve(**_each_leaf(lambda x: x.value(arrays) if isinstance(x, _Later) else x, arguments))
            return list(_parts(like, result))

        outputs = iter(callback(function, inputs, list(_parts(like, like))))
        return _filled(like, outputs)


class _Later:
    def __init__(self, value: Callable[[Sequence[Any]], Any]) -> None:
        self.value = value


def _plain(array: Any) -> Any:
    return np.array(array)[()]


def _parts(like: Any, result: Any) -> Iterator[Any]:
    """What the result has where the template has a spec."""
    if isinstance(like, Spec):
        yield result
    elif isinstance(like, tuple | dict):
        for key in like if isinstance(like, dict) else range(len(like)):
            yield from _parts(like[key], result[key])


def _filled(like: Any, tensors: Iterator[Tensor]) -> Any:
    if isinstance(like, dict):
        return type(like)({key: _filled(part, tensors) for key, part in like.items()})
    if isinstance(like, tuple):
        return tuple([_filled(part, tensors) for part in like])
    return next(tensors) if isinstance(like, Spec) else like


def fields(**specs: Any) -> Any:
    """The template of a result object."""
    from scipy.optimize import OptimizeResult

    return OptimizeResult(specs)


def refuse_gradients(result: Any, names: str, solution: Tensor, solver: str) -> None:
    """These fields depend on the solver's path. They keep their values, but a gradient through one raises."""
    for name in names.split():
        if isinstance(result.get(name), np.ndarray | Tensor):

            def derivative(incoming: Incoming, name: str = name) -> list[Tensor]:
                raise UnimplementedError(
                    f"The `{name}` that {solver} reports has no derivative. Compute it from the solution, as with "
                    "ua.jacobian or ua.hessian, or pass it through ua.stop_gradient."
                )

            (result[name],) = solved(solver, [wide(result[name])], [solution], derivative)


def allowed_error(call: SciPyCall) -> tuple[float, float]:
    """How far from exact a solution may be and still have a derivative: far more than the user asked for."""
    given = {**call, **(call["options"] or {})}
    asked = [x for name, x in given.items() if name.endswith("tol") and isinstance(x, int | float)]
    loosest = 10 * max(asked, default=0)
    return max(1e-2, loosest), max(1e-3, loosest)


def both(result: Any) -> list[Tensor]:
    """With `jac=True`, a function gives its value and its derivatives."""
    return [wide(part) for part in result]


def vector_like(start: Any) -> Spec:
    spec = wide_spec(start)
    return spec_of((spec.size,), spec.dtype)
