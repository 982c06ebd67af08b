"""A user's function as a solver calls it, with the recorded tensors that it turns out to close over."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from unified_api.backends.tracing import TracingContext
from unified_api.compiling.recording import Substituting
from unified_api.core import dtypes
from unified_api.core.context import chosen_context, current_context, use_context
from unified_api.core.errors import FailedPreconditionError, TracedValueError
from unified_api.core.function import GraphFunction
from unified_api.core.handle import Handle
from unified_api.core.op import IDENTITY
from unified_api.core.spec import Spec, spec_of
from unified_api.following.boundary import call_followed
from unified_api.ops.callbacks import have_values
from unified_api.ops.convert import as_tensor, cast
from unified_api.ops.ndarray import shadows
from unified_api.ops.ndarray.arithmetic import numpy_value
from unified_api.ops.ndarray.shadows import is_following
from unified_api.ops.protocols.numpy_functions import is_live
from unified_api.ops.tensor import Tensor, box
from unified_api.scientific.operands import mapped, tensors_in
from unified_api.scientific.solvers.bodies import Body, specs_of
from unified_api.scientific.solvers.capturing import Separating, Watching, WorthTracing
from unified_api.scientific.solvers.function_copies import Plain, snapshot

# While the gradient checker runs a function, the closures that its solvers make, so that it can look into them.
noted_closures: ContextVar[list[Closure] | None] = ContextVar("noted_closures", default=None)

_PLAIN_RESULTS = frozenset({float, np.float64, np.ndarray})


def wide(value: Any) -> Tensor:
    """Anything array-like in double precision, in which SciPy's solvers work."""
    if not isinstance(value, Tensor):
        with dtypes.default_dtype(dtypes.float64):
            value = as_tensor(value)
    return cast(box(value.handle), dtypes.complex128 if dtypes.is_complex(value.dtype) else dtypes.float64)


def wide_spec(value: Any) -> Spec:
    if isinstance(value, list | tuple):
        return wide(value).handle.spec
    return spec_of(np.shape(value), dtypes.complex128 if np.iscomplexobj(value) else dtypes.float64)


class Closure:
    """Call it with arrays, as SciPy does. Afterwards it is `body(*arguments, *parameters)`.

    SciPy gets the first of these that works: the function on real arrays, which is the fastest; the graph that it is
    traced to; or, as where Python loops on an argument, the function on tensors, with its ops hidden from the tapes.
    """

    def __init__(
        self, function: Callable[..., Any], specs: Sequence[Spec], convert: Callable[[Any], list[Tensor]] | None = None
    ) -> None:
        self._function, self.specs, self._follows = function, list(specs), is_following()
        self._convert = convert or (lambda result: [wide(result)])
        self._outer = current_context()
        self._watching = Watching(self._outer)
        self._plain: Plain | None = None
        self._plain_failed = False
        self._traced: tuple[Body, list[Tensor]] | None = None
        self._on_arrays: Callable[..., Any] | None = None
        self._last_call: tuple[list[Any], Any] | None = None
        self.trace_error: Exception | None = None
        # Those of the first call, unless the checker is looking.
        self.last_arguments: Sequence[Any] = ()
        # If a list is put here, it gets the first argument of each call: a solver's steps show what it found hard.
        self.visited: list[float] | None = None
        self._is_noted = (noted := noted_closures.get()) is not None
        if noted is not None:
            noted.append(self)

    def _call(self, function: Callable[..., Any], arguments: Sequence[Any]) -> Any:
        """Each argument is a handle or a plain value. A backward pass is followed if the solver's call was."""
        wrap = numpy_value if self._follows else box
        given = [wrap(x) if isinstance(x, Handle) else x for x in arguments]
        return call_followed(function, given, {}) if self._follows else function(*given)

    def trace(self) -> bool:
        """Tries once. Gives whether there is a graph."""
        if self._watching.stops_at_first:
            self._watching.stops_at_first = False
            try:
                function = self._as_graph()
            except Exception as error:
                self.trace_error = error
            else:
                self._traced = _body_of(function), list(map(box, function.captures))
        return self._traced is not None

    def _as_graph(self) -> GraphFunction:
        tracing = TracingContext("a solver's function", parent=self._outer, embeds_scalars=False)
        separating = Separating(tracing, self._outer)
        with tracing.active(), use_context(separating):
            arguments, branches = [tracing.add_input(spec) for spec in self.specs], separating.branches
            # Of a copy, so that no traced value stays in a name that the function assigns.
            results = branches.traced(lambda: self._convert(self._call(snapshot(self._function, {}), arguments)))
            return tracing.finalize([y.handle for y in results])

    def __call__(self, *arguments: Any) -> Any:
        if self._is_noted or not self.last_arguments:
            # Copies, since compiled solvers only lend their arrays.
            self.last_arguments = [np.array(x)[()] for x in arguments]
        if self.visited is not None:
            self.visited.append(arguments[0])
        if self._watching.stops_at_first:
            # An ndarray with a shadow has its numbers only for followed code.
            if not shadows.by_owner:
                self._plain = self._plain or Plain(self._function)
                token = chosen_context.set(self._watching)
                try:
                    result = self._plain.function(*arguments)
                    if _is_plain(result):
                        return result
                except (WorthTracing, Exception):
                    pass  # an error of the function's own comes again below
                finally:
                    chosen_context.reset(token)
            self._plain_failed = True
            self.trace()
        # A complex step, or a whole population at once, is not what was traced.
        if self._traced is None or not all(map(_fits, arguments, self.specs)):
            return self._in_python(arguments)
        if self._on_arrays is None:
            self._on_arrays = self.on_arrays(*[x.handle.numpy() for x in self.parameters], is_checked=True)
        return self._on_arrays(*arguments)

    def on_arrays(self, *parameters: Any, is_checked: bool = False) -> Callable[..., Any]:
        """The traced function as SciPy wants it, for these values of the parameters."""
        run, specs = self.body.on_arrays(*parameters), self.specs

        def function(*arguments: Any) -> Any:
            if not is_checked and not all(map(_fits, arguments, specs)):
                raise TracedValueError("In a trace, a solver cannot call its function with other dtypes or shapes.")
            arrays = [np.asarray(x, spec.dtype).reshape(spec.shape) for x, spec in zip(arguments, specs, strict=True)]
            # Copies, since SciPy writes to what it is given, and an op may return its input.
            results = [np.array(y)[()] for y in run(*arrays)]
            return results[0] if len(results) == 1 else tuple(results)

        return function

    def _in_python(self, arguments: Sequence[Any]) -> Any:
        watching, given = self._watching, [np.array(x) for x in arguments]
        watching.dependent.clear()
        with use_context(watching):
            result = mapped(_read_out, self._call(self._function, arguments))
        self._last_call = given, result
        return result

    def ensure_called(self, point: Sequence[Tensor]) -> None:
        """Sees to it that there is a body. A graph is preferred, since its derivatives are far faster."""
        if not self.trace() and self._last_call is None:
            if not have_values(point):
                assert self.trace_error is not None
                raise self.trace_error
            self._in_python(self.last_arguments or [np.array(x.handle.numpy())[()] for x in point])

    @property
    def plain(self) -> Callable[..., Any] | None:
        """The function on real arrays, if SciPy was given that."""
        return None if self._plain is None or self._plain_failed else self._plain.function

    @property
    def parameters(self) -> list[Tensor]:
        if self._plain is not None and self._traced is None:
            with use_context(self._outer):
                recorded = [x.handle for x in self._plain.replaced if is_live(x)]
            if recorded:
                self.ensure_called(())
                # Those on branches that only the calls on real arrays took.
                self._watching.captures.update({x.id: x for x in recorded})
        return self._traced[1] if self._traced else list(map(box, self._watching.captures.values()))

    @property
    def body(self) -> Body:
        """Of a function that was not traced, it is complete only once the solver has made all its calls."""
        self.ensure_called(())
        return self._traced[0] if self._traced else self._python_body()

    def _python_body(self) -> Body:
        """The function will be called again in the backward pass, so it must not have changed by then."""
        function, convert, count = snapshot(self._function, {}), self._convert, len(self.specs)
        own_parameters = self.parameters
        captures, reads, root = list(self._watching.captures), dict(self._watching.reads), self._outer.root()
        assert self._last_call is not None
        example, result = self._last_call
        with use_context(root):
            expected = convert(result)
        is_checked = False

        def call(arguments: Sequence[Any], parameters: Sequence[Tensor]) -> list[Tensor]:
            replaced = {identity: x.handle for identity, x in zip(captures, parameters, strict=True)}
            with use_context(Substituting(current_context(), replaced, reads)) as ctx:
                results = zip(convert(self._call(function, arguments)), expected, strict=True)
                return [cast(box(ctx.run(IDENTITY, (y.handle,))[0]), like.dtype) for y, like in results]

        def model(*inputs: Tensor) -> list[Tensor]:
            nonlocal is_checked
            if not is_checked:
                with use_context(root):
                    _require_same(call([np.array(x)[()] for x in example], own_parameters), expected)
                is_checked = True
            # An argument with no gradient stays plain, so that it can go to compiled code, as a time does to a table.
            ctx, handles = current_context(), [x.handle for x in inputs[:count]]
            return call([x if ctx.is_recording(x) else np.array(x.numpy())[()] for x in handles], inputs[count:])

        return Body(model, [*self.specs, *specs_of(own_parameters)], specs_of(expected))


def as_argument(handle: Handle) -> Any:
    """In code that is followed, a value has NumPy's meaning, as that which SciPy passes does."""
    return numpy_value(handle) if is_following() else box(handle)


def _is_plain(result: Any) -> bool:
    if type(result) in _PLAIN_RESULTS or (type(result) is list and _PLAIN_RESULTS.issuperset(map(type, result))):
        return True
    return not (hasattr(result, "places") or tensors_in([result]))


def _fits(argument: Any, spec: Spec) -> bool:
    array = np.asarray(argument)
    return array.size == spec.size and (array.dtype.kind != "c" or spec.dtype.kind == "c")


def _read_out(value: Any) -> Any:
    if isinstance(value, Tensor):
        # By an op, so that a result which is itself a captured tensor is noted.
        return np.array(current_context().run(IDENTITY, (value.handle,))[0].numpy())[()]
    if hasattr(value, "places"):  # a sparse Jacobian with recorded values
        return value.plain()
    return value.copy() if isinstance(value, np.ndarray) else value


def _body_of(function: GraphFunction) -> Body:
    """Equal graphs are one object, so a function that is traced again finds its derivatives and its executable."""
    graph = function.graph
    body: Body | None = graph.derived.get("solver's body")
    if body is None:
        opened = GraphFunction(function.name, graph, [], function.reads, function.writes, function.op_names)
        body = graph.derived["solver's body"] = Body(opened, opened.parameter_specs, opened.result_specs)
    return body


def _require_same(found: Sequence[Tensor], expected: Sequence[Tensor]) -> None:
    for now, then in zip(found, expected, strict=True):
        a, b = now.handle.numpy(), then.handle.numpy()
        scale = np.abs(b[np.isfinite(b)]).max(initial=0)
        if a.shape != b.shape or not np.allclose(a, b, 1e-5, 1e-6 * scale + 1e-12, equal_nan=True):
            raise FailedPreconditionError(
                "A solver's function gives another result now than during the solve, so its gradient would be that "
                "of another problem. Leave what it reads unchanged until the gradient is taken, or pass it in args."
            )
