"""A function and its arguments under the checker, and the ways to run it. None of them changes a variable."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.tree_util import keystr, tree_flatten_with_path, tree_leaves

from unified_api.autodiff.gradient_tape import GradientTape
from unified_api.autodiff.taped_call import source_handle, stand_in
from unified_api.backends.compiler.signatures import is_wide
from unified_api.backends.jax_interop.reference import JaxOpinion, jax_derivatives
from unified_api.backends.kernels.lowering import lower
from unified_api.checker.differences import Arrays, direction_for, random_like, tape_gradients
from unified_api.checker.jax_code import floats_in_models
from unified_api.checker.program import KeptRun, Recorder, in_64_bits
from unified_api.compiling.compiled import Function
from unified_api.compiling.decorator import function as compiled
from unified_api.core import dtypes
from unified_api.core.context import AbstractContext, current_context, use_context
from unified_api.core.errors import bad_type, bad_value
from unified_api.core.function import GraphFunction
from unified_api.core.graph import Graph
from unified_api.core.handle import Handle, NDArray
from unified_api.core.scopes import Choice
from unified_api.explain.sandbox import Sandbox
from unified_api.following.boundary import at_full_width, call_followed
from unified_api.interop.jax_arguments import NARROWER, may_fit_32_bits
from unified_api.ops.convert import as_tensor, asarray, to_handle
from unified_api.ops.ndarray.shadows import Untouched
from unified_api.ops.tensor import Tensor
from unified_api.ops.variable import Variable, cell_of
from unified_api.pytrees.trees import is_array, is_numeric, tree_flatten
from unified_api.scientific.solvers.closures import Closure, noted_closures
from unified_api.tape import GradientRegistry

# The values of a function, and for each order the gradient of each source.
Derivatives = tuple[Arrays, Sequence[Sequence[NDArray | None]]]


class _CompilingSandbox(Sandbox):
    def call(self, graph: Graph, inputs: Sequence[Handle]) -> Sequence[Handle]:
        return self.parent.call(graph, inputs)


class CheckedCall:
    """Making one runs the function once, on the immediate backend, and records that run."""

    def __init__(
        self,
        fn: Callable[..., Any],
        args: Sequence[Any],
        order: int,
        registry: GradientRegistry | None,
        has_reference: bool,
        is_jax_code: bool = False,
    ) -> None:
        # Run as Python, each op has its own line rather than that of the call. The traced run compiles it anyway.
        fn = fn.python_function if isinstance(fn, Function) else fn
        self._fn, self._order, self._registry, self._has_reference = fn, order, registry, has_reference
        self.base: AbstractContext = current_context().base()
        if self.base.is_tracing:
            raise bad_value("it needs values, so call it outside ua.function.")
        leaves, self._structure = tree_flatten(list(args))
        with use_context(self.base):
            settings = floats_in_models(args) if is_jax_code else set()
            self._leaves = [leaf if id(leaf) in settings else _as_argument(leaf, has_reference) for leaf in leaves]
        # As in a transform, NumPy's and Python's values keep their meaning, and the function's calls are followed.
        self._originals = {} if is_jax_code else {at: x for at, x in enumerate(leaves) if _is_numpys(x)}
        named = {id(x): (x, name) for x, name in zip(self._leaves, _leaf_names(fn, args), strict=True) if _is_source(x)}
        self.sources: list[Tensor] = [x for x, _ in named.values()]
        self.names = [name for _, name in named.values()]
        self._argument_count = len(self.sources)
        self._recorder = Recorder(self.base)
        self.tape: GradientTape | None = None
        self._plain_leaves = None if is_jax_code or not all(map(_is_plain, leaves)) else leaves
        self._values: Arrays = ()
        # What a backward pass raised, if one did.
        self.failure: Exception | None = None
        gradients: list[list[Tensor | None]] = []
        try:
            with use_context(self._recorder):
                gradients = tape_gradients(
                    self._first_run, list(self.sources), self._find_sources, lambda k: self.weights[k], order, registry
                )
                _as_arrays(gradients)
        except Exception as error:
            if not self._values:
                raise
            self.failure, gradients = error, []
        self.immediate: Derivatives = (self._values, _as_arrays(gradients))

    def _call(self, leaves: Sequence[Any]) -> list[Tensor]:
        # New boxes, since the function may do `x[i] = v`.
        given = [Tensor(x.handle) if type(x) is Tensor else x for x in leaves]
        if not self._originals:
            return _floating_leaves(self._fn(*self._structure.unflatten(given)), _as_result)
        for at, original in self._originals.items():
            given[at] = stand_in(original, leaves[at].handle)
        with Untouched(arguments := self._structure.unflatten(given)):
            result = call_followed(self._fn, arguments, {}, self.base)
        return _floating_leaves(result, lambda y: Tensor(to_handle(_as_result(at_full_width(y)))))

    def _first_run(self) -> list[Tensor]:
        self._closures: list[Closure] = []
        with Choice(noted_closures, self._closures):
            self.outputs = self._call(self._leaves)
        if not self.outputs:
            raise bad_value("the function gave no floating tensor, so there is no gradient to check.")
        self._step_count, self._escapes = len(self._recorder.steps), list(self._recorder.escapes)
        return self.outputs

    def _find_sources(self, tape: GradientTape) -> list[Tensor]:
        if self.tape is not None:
            return self.sources
        self.tape = tape
        results = [y.handle for y in self.outputs]
        # A variable that is only counted up, say, is not one that the function depends on.
        used = self._recorder.between((), [*results, *[x for _, x, _ in self._escapes]], self._step_count).ancestors()
        for variable in tape.watched_variables():
            if all(variable is not x for x in self.sources) and self._first_value(variable).id in used:
                self.sources.append(variable)
                self.names.append(variable.name or f"variable {len(self.sources) - self._argument_count}")
        if not self.sources:
            raise bad_value("there is nothing to differentiate by: pass a floating array, or read a variable.")
        self.program = self._recorder.between([self._first_value(x) for x in self.sources], results, self._step_count)
        tracked = self.program.descendants()
        self.escapes = [(at, line) for at, x, line in self._escapes if x.id in tracked and x.spec.is_inexact]
        solvers = {step.line for step in self.program.steps if step.op.type == "Solved"}
        # Where the function itself, and not a solver, has taken a value off the tape.
        self.lines_read_out = [line for _, line in self.escapes if line not in solvers]
        self.point = [x.numpy() for x in self.program.values(self.program.inputs)]
        self._values = [y.numpy() for y in results]
        rng = np.random.default_rng(0)
        self.weights = [[random_like(rng, y) for y in self._values]]
        for _ in range(self._order - 1):
            # A reference knows only the arguments, so the variables beyond them stay where they are.
            moves = [not self._has_reference or at < self._argument_count for at in range(len(self.point))]
            pairs = zip(self.point, moves, strict=True)
            self.weights.append([direction_for(rng, x) if is_moved else np.zeros_like(x) for x, is_moved in pairs])
        return self.sources

    def _first_value(self, source: Tensor) -> Handle:
        if not isinstance(source, Variable):
            return source.handle
        self._recorder.read(cell_of(source))
        return self._recorder.first_reads[cell_of(source)]

    def traced(self) -> Derivatives:
        """Raises if the function cannot be traced."""
        positions = [at for at, x in enumerate(self._leaves) if type(x) is Tensor]

        def checked(*tensors: Tensor) -> Any:
            replaced = {id(self._leaves[at]): x for at, x in zip(positions, tensors, strict=True)}
            sources = [replaced.get(id(x), x) for x in self.sources]
            values: list[Tensor] = []

            def run() -> list[Tensor]:
                values.extend(self._call([replaced.get(id(x), x) for x in self._leaves]))
                return values

            weights = self.weights.__getitem__
            return values, tape_gradients(run, sources, lambda tape: sources, weights, self._order, self._registry)

        checked.__name__ = name_of_function(self._fn)
        with use_context(_CompilingSandbox(self.base)):
            values, gradients = compiled(checked)(*[self._leaves[at] for at in positions])
        return [y.handle.numpy() for y in values], _as_arrays(gradients)

    def solved_functions(self) -> Iterator[KeptRun]:
        """A run of each function that SciPy was given to solve, at the arguments of its last call."""
        for closure in self._closures:
            recorder = Recorder(self.base)
            try:
                pairs = zip(closure.last_arguments or [0.5] * len(closure.specs), closure.specs, strict=True)
                arrays = [np.full(x.shape, np.reshape(a, x.shape) if np.ndim(a) else a, x.dtype) for a, x in pairs]
                inputs = [*map(self.base.constant, arrays), *[x.handle for x in closure.parameters]]
                with use_context(recorder):
                    model = closure.body.model
                    outputs = (
                        model.call(recorder, inputs)
                        if isinstance(model, GraphFunction)
                        else [y.handle for y in model(*map(Tensor, inputs))]
                    )
            except Exception:
                continue
            yield recorder.between([x for x in inputs if x.spec.is_inexact], outputs)

    def on_plain_arrays(self) -> Derivatives | None:
        """The values of NumPy code with nothing recording. None for a function that needs or gives tensors."""
        if self._plain_leaves is None:
            return None
        copies = {id(x): x.copy("K") for x in self._plain_leaves if isinstance(x, np.ndarray)}
        arguments = self._structure.unflatten([copies.get(id(x), x) for x in self._plain_leaves])
        try:
            with use_context(Sandbox(self.base)), np.errstate(all="ignore"):
                result = self._fn(*arguments)
        except Exception:
            return None
        return (_floating_leaves(result, np.asarray), ()) if all(map(_is_plain, tree_leaves(result))) else None

    def traced_program(self) -> KeptRun:
        """The ops of the function's trace, which may be others than those of the immediate run."""
        with use_context(Recorder(self.base)) as recorder:
            outputs = compiled(lambda: self._call(self._leaves))()
        assert isinstance(recorder, Recorder)
        inputs = [recorder.first_reads.get(cell_of(x)) if isinstance(x, Variable) else x.handle for x in self.sources]
        return recorder.between([x for x in inputs if x is not None], [y.handle for y in outputs])

    def by_jax(self) -> Derivatives:
        function = self.program.traced_forward(self.base)
        graph = function.graph
        constants = [x.native() for x in function.captures]
        return jax_derivatives(
            lambda xs, rest: lower(graph, [*xs, *rest]), self.point, constants, self.weights, is_wide=is_wide(graph)
        )

    def reference(self, reference: Callable[..., Any]) -> JaxOpinion:
        """A JAX function of the same arguments, ready to be differentiated by them."""
        sources = self.sources[: self._argument_count]
        others = [x for x in self._leaves if isinstance(x, Tensor) and all(x is not source for source in sources)]

        def flat(xs: Sequence[Any], rest: Sequence[Any]) -> list[Any]:
            given = {id(x): array for x, array in zip([*sources, *others], [*xs, *rest], strict=True)}
            arguments = self._structure.unflatten([given.get(id(x), x) for x in self._leaves])
            values = _floating_leaves(reference(*arguments), _as_jax)
            found, wanted = [y.shape for y in values], [y.shape for y in self._values]
            if found != wanted:
                raise bad_value(f"the reference gives shapes {found}, and the function {wanted}; they must agree.")
            return values

        arrays = [[self._first_value(x).native() for x in group] for group in (sources, others)]
        weights = [self.weights[0], *[level[: len(sources)] for level in self.weights[1:]]]
        # As in `from_jax`, integers that fit do not turn on JAX's 64-bit mode.
        handles = [*map(self._first_value, (*sources, *others)), *[y.handle for y in self.outputs]]
        is_wide = any(dtypes.is_wide(x.dtype) and (x.spec.is_inexact or not may_fit_32_bits(x)) for x in handles)
        constants = [x if is_wide or x.dtype not in NARROWER else np.asarray(x, NARROWER[x.dtype]) for x in arrays[1]]
        return JaxOpinion(flat, arrays[0], constants, weights, is_wide)

    def in_float64(self) -> tuple[Callable[[Arrays], Arrays], bool]:
        """The function for differences: the recorded ops or, if values left them for NumPy, the function itself.

        And whether all of it is known to run in float64.
        """
        if self.escapes:
            try:
                self._call_at(self.point, is_wide=True)
            except Exception:
                return functools.partial(self._call_at, is_wide=False), False
            is_wide = all(dtype is in_64_bits(dtype) for dtype in self.program.all_dtypes())
            return functools.partial(self._call_at, is_wide=True), is_wide
        function = self.program.traced_wide(self.base)
        # Most inputs stay as they are from one call to the next.
        last: dict[int, tuple[NDArray, Handle]] = {}

        def call(arrays: Arrays) -> Arrays:
            for at, array in enumerate(arrays):
                if at not in last or last[at][0] is not array:
                    last[at] = (array, self.base.adopt(array))
            return [y.numpy() for y in function.call(self.base, [handle for _, handle in last.values()])]

        return call, self.program.widens_fully()

    def _call_at(self, arrays: Arrays, *, is_wide: bool) -> Arrays:
        with use_context(Sandbox(self.base)):
            moved = {}
            for source, array in zip(self.sources, arrays, strict=True):
                if isinstance(source, Variable):
                    source.assign(array)
                else:
                    dtype = dtypes.promote(source.dtype, dtypes.float64) if is_wide else source.dtype
                    moved[id(source)] = asarray(array, dtype=dtype)
            return [y.handle.numpy() for y in self._call([moved.get(id(x), x) for x in self._leaves])]


def name_of_function(fn: Callable[..., Any]) -> str:
    return str(getattr(fn, "__name__", type(fn).__name__))


def _is_numpys(leaf: Any) -> bool:
    return isinstance(leaf, np.ndarray | np.generic | float | complex)


def _as_argument(leaf: Any, has_reference: bool) -> Any:
    """To JAX a Python float has the default width."""
    if isinstance(leaf, float | complex) and not has_reference:
        return asarray(Tensor(source_handle(leaf)), copy=True)
    is_value = (is_array(leaf) or isinstance(leaf, float | complex)) and not isinstance(leaf, Variable)
    return asarray(leaf, copy=True) if is_value else leaf


def _is_plain(leaf: Any) -> bool:
    return _is_numpys(leaf) or not is_array(leaf)


def _as_result(leaf: Any) -> Tensor:
    """With nothing recording, a solver gives a Python float, and differences need all its digits."""
    return asarray(leaf, dtype=np.result_type(leaf)) if isinstance(leaf, float | complex) else as_tensor(leaf)


def _as_jax(leaf: Any) -> Any:
    if isinstance(leaf, Tensor):
        raise bad_type("the reference must be a JAX function, and it gave a tensor.")
    return jax.numpy.asarray(leaf)


def _is_source(leaf: Any) -> bool:
    return isinstance(leaf, Tensor) and dtypes.is_inexact(leaf.dtype) and getattr(leaf, "trainable", True)


def _floating_leaves(tree: Any, convert: Callable[[Any], Any]) -> list[Any]:
    arrays = [convert(leaf) for leaf in tree_leaves(tree) if is_numeric(leaf)]
    return [array for array in arrays if dtypes.is_inexact(array.dtype)]


def _as_arrays(gradients: Sequence[Sequence[Tensor | None]]) -> list[list[NDArray | None]]:
    return [[None if g is None else g.handle.numpy() for g in order] for order in gradients]


def _leaf_names(fn: Callable[..., Any], args: Sequence[Any]) -> list[str]:
    try:
        parameters = list(inspect.signature(fn).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return [
        (names[at] if at < len(names) else f"args[{at}]") + keystr(path)
        for at, argument in enumerate(args)
        for path, _ in tree_flatten_with_path(argument)[0]
    ]
