"""Pure functions of tensors that a solver evaluates many times on bare arrays, and their derivatives."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias

import numpy as np

from unified_api.backends.compiler.programs import program_of
from unified_api.backends.queueing.interpreter import QUIET, graph_function
from unified_api.backends.tracing import TracingContext
from unified_api.compiling.vectorizing import vmap
from unified_api.core import dtypes
from unified_api.core.cell import FAILURE, raise_failure
from unified_api.core.context import current_context, use_context
from unified_api.core.function import GraphFunction
from unified_api.core.graph import Graph, graphs_in
from unified_api.core.handle import NDArray
from unified_api.core.op import Op
from unified_api.core.spec import Spec, spec_of
from unified_api.ops.callbacks import Incoming, callback, have_values, solved
from unified_api.ops.convert import cast
from unified_api.ops.creation import zeros
from unified_api.ops.manipulation import concat, reshape, stack
from unified_api.ops.tensor import Tensor, box, boxes
from unified_api.tape import default_registry
from unified_api.tape.nested import or_zeros, taped
from unified_api.tape.selection import chosen, spread

Model: TypeAlias = Callable[..., Sequence[Tensor]]
OnArrays: TypeAlias = Callable[..., Sequence[NDArray]]

# So many ops on NumPy take about as long as a compilation; and so many as the launch of what is compiled.
_OPS_WORTH_COMPILING, _OPS_WORTH_A_LAUNCH = 50_000, 16
# A batch is computed in parts of one size, so that one program serves them all.
_ROWS_AT_ONCE = 256


def specs_of(tensors: Sequence[Tensor]) -> list[Spec]:
    return [x.handle.spec for x in tensors]


def ops_in(graph: Graph) -> list[Op]:
    """With those of its loops and branches."""
    ops = [node.signature.op for node in graph.nodes]
    return ops + [inner for op in ops if op.attrs for part in graphs_in(op) for inner in ops_in(part)]


def pull_back(
    model: Model, inputs: Sequence[Tensor], needed: Sequence[bool], gradients: Sequence[Any], registry: Any
) -> list[Any]:
    """The gradient of each needed input, and None for the others, by a tape in the current context."""
    handles = [x.handle for x in inputs]
    _, pullback = taped(lambda _, own: [y.handle for y in model(*boxes(own))], handles, needed, registry)
    found = pullback(current_context(), [None if g is None else g.handle for g in gradients])
    return [box(or_zeros(g, x.spec)) if need else None for g, x, need in zip(found, handles, needed, strict=True)]


class Body:
    """A function from tensors to a list of them, which closes over nothing that has a gradient.

    It is a graph if the user's function could be traced. Otherwise it is Python, which runs at each evaluation.
    """

    def __init__(self, model: Model | GraphFunction, specs: Sequence[Spec], result_specs: Sequence[Spec]) -> None:
        self.model, self.specs, self.result_specs = model, list(specs), list(result_specs)
        self.ops = ops_in(model.graph) if isinstance(model, GraphFunction) else None
        # A solver inside it makes a new graph at every call, which would be compiled each time.
        self.compiles = self.ops is not None and not any(op.is_transient for op in self.ops)
        is_only_for_xla = any(graphs_in(op) for op in self.ops or () if op.type != "CustomGradient")
        self._ops_run = _OPS_WORTH_COMPILING if is_only_for_xla else 0
        self._derived: dict[Hashable, tuple[Any, Body]] = {}

    def __call__(self, *inputs: Tensor) -> Sequence[Tensor]:
        """A graph on values runs at once, and Python in a trace runs later. A tape records either as one op."""
        is_traced = current_context().is_tracing or not have_values(inputs)
        if is_traced == isinstance(self.model, GraphFunction):
            return self.replayed(*inputs)
        values = callback(self.on_arrays(), inputs, self.result_specs)
        return solved("a solver's function", values, inputs, self._derivative)

    def replayed(self, *inputs: Tensor) -> Sequence[Tensor]:
        """Op by op, in the current context."""
        if isinstance(self.model, GraphFunction):
            return boxes(self.model.call_unchecked(current_context(), [x.handle for x in inputs]))
        return self.model(*inputs)

    def _derivative(self, incoming: Incoming) -> Sequence[Tensor | None]:
        return self.gradients(incoming.sources, incoming.needed, incoming.gradients, incoming.registry)

    def on_arrays(self, *last: NDArray) -> OnArrays:
        """A function of arrays for the first inputs, of exactly their specs. The last inputs are these."""
        function, root = self.model, current_context().root()
        if not isinstance(function, GraphFunction):
            fixed = [box(root.constant(x)) for x in last]

            def in_python(*arrays: NDArray) -> list[NDArray]:
                with use_context(root):
                    return [y.handle.numpy() for y in function(*[box(root.constant(x)) for x in arrays], *fixed)]

            return in_python
        graph, can_fail = function.graph, bool(function.writes)
        constants = [
            *last,
            *[x.numpy() for x in function.captures],
            *[np.zeros((), dtypes.int32)] * len(function.reads),
        ]
        on_host, quietly = graph_function(graph), QUIET.copy().run
        cost = graph.size if self.compiles and graph.size > _OPS_WORTH_A_LAUNCH else 0

        def run(*arrays: NDArray) -> Sequence[NDArray]:
            if not cost or self._ops_run < _OPS_WORTH_COMPILING:
                self._ops_run += cost
                results = quietly(on_host, *arrays, *constants)
            else:
                results = list(map(np.asarray, program_of(graph, function.name)([*arrays, *constants])))
            if can_fail:
                *results, code = results
                raise_failure(int(code))
            return results  # type: ignore[no-any-return]

        return run

    def on_batches(self, *last: NDArray) -> Callable[..., NDArray]:
        """As `on_arrays` for the first result, with one more axis in front of it and of each argument."""
        count, (spec, *_) = len(self.specs) - len(last), self.result_specs

        def model(*inputs: Tensor) -> list[Tensor]:
            return [self.mapped(lambda *row: self(*row, *inputs[count:])[0], *inputs[:count])]

        def run(*batches: NDArray) -> NDArray:
            size = len(batches[0])
            if not self.compiles or self._ops_run + size * len(self.ops or ()) < _OPS_WORTH_COMPILING:
                each = self.on_arrays(*last)
                return np.array([each(*[x[at, ...] for x in batches])[0] for at in range(size)])
            *specs, result = [spec_of((_ROWS_AT_ONCE, *x.shape), x.dtype) for x in (*self.specs[:count], spec)]
            part = self.derived("batches", model, [*specs, *self.specs[count:]], [result], None).on_arrays(*last)
            rows = np.arange(size + -size % _ROWS_AT_ONCE).clip(max=size - 1).reshape(-1, _ROWS_AT_ONCE)
            return np.concatenate([part(*[x[chosen] for x in batches])[0] for chosen in rows])[:size]

        return run

    def derived(
        self, key: Hashable, model: Model, specs: Sequence[Spec], results: Sequence[Spec], registry: Any
    ) -> Body:
        """The body of a model that uses this one, and may differentiate it. `key` says which model it is."""
        registry = registry or default_registry()
        rules, body = self._derived.get((key, registry), (None, None))
        if body is None or rules is not registry.rules:
            function: Model | GraphFunction = model
            if self.ops is not None:
                tracing = TracingContext("the derivative of a solver's function", parent=current_context().root())
                with tracing.active():
                    outputs = model(*[box(tracing.add_input(spec)) for spec in specs])
                    function = tracing.finalize([y.handle for y in outputs])
                assert set(function.reads) <= {FAILURE}
            body = Body(function, specs, results)
            self._derived[key, registry] = registry.rules, body
        return body

    def pullback(self, needed: Sequence[bool], registry: Any) -> Body:
        """From the gradient of each result, and then the inputs, to the gradients of the needed inputs."""
        count = len(self.result_specs)

        def model(*values: Tensor) -> list[Tensor]:
            return chosen(pull_back(self, values[count:], needed, values[:count], registry), needed)

        specs = [*self.result_specs, *self.specs]
        return self.derived(("pullback", *needed), model, specs, chosen(self.specs, needed), registry)

    def pushforward(self, moving: Sequence[bool], registry: Any) -> Body:
        """From a direction for each moving input, and then the inputs, to the derivatives of the results."""
        pullback, count = self.pullback(moving, registry), sum(moving)

        def model(*values: Tensor) -> list[Tensor]:
            # A pullback is linear in its seeds, so its own gradient by them is the same for any.
            seeds = [zeros(spec.shape, dtype=spec.dtype) + 1 for spec in self.result_specs]
            by_seeds = [True] * len(seeds) + [False] * len(self.specs)
            return pull_back(pullback, [*seeds, *values[count:]], by_seeds, values[:count], registry)[: len(seeds)]

        specs = [*chosen(self.specs, moving), *self.specs]
        return self.derived(("pushforward", *moving), model, specs, self.result_specs, registry)

    def gradients(
        self, inputs: Sequence[Tensor], needed: Sequence[bool], seeds: Sequence[Any], registry: Any
    ) -> list[Any]:
        """As `pull_back`."""
        pairs = zip(seeds, self.result_specs, strict=True)
        filled = [zeros(spec.shape, dtype=spec.dtype) if g is None else g for g, spec in pairs]
        return list(spread(self.pullback(needed, registry)(*filled, *inputs), needed))

    def mapped(self, function: Callable[..., Tensor], *batches: Tensor) -> Tensor:
        """The stacked results of a function that calls this body, for each row of the batches."""
        if self.compiles and len(batches[0]) > 1:
            result: Tensor = vmap(function)(*batches)
            return result
        return stack([function(*row) for row in zip(*batches, strict=True)])


class Packing:
    """Tensors of given specs as one real vector, in which a complex one is its real and then its imaginary part."""

    def __init__(self, specs: Sequence[Spec], dtype: dtypes.DType = dtypes.float64) -> None:
        self.specs, self.dtype = specs, dtype
        sizes = [math.prod(spec.shape) * (1 + dtypes.is_complex(spec.dtype)) for spec in specs]
        self._ends = list(itertools.accumulate(sizes, initial=0))
        self.size = self._ends[-1]

    def pack(self, tensors: Sequence[Tensor]) -> Tensor:
        parts = [part for x in tensors for part in ((x.real, x.imag) if dtypes.is_complex(x.dtype) else (x,))]
        vectors = [cast(x if x.ndim == 1 else reshape(x, (-1,)), self.dtype) for x in parts]
        if len(vectors) == 1:
            return vectors[0]
        return concat(vectors) if vectors else zeros(0, dtype=self.dtype)

    def unpack(self, vector: Tensor) -> list[Tensor]:
        tensors = []
        for spec, (start, end) in zip(self.specs, itertools.pairwise(self._ends), strict=True):
            part = vector if end - start == self.size else vector[start:end]
            if dtypes.is_complex(spec.dtype):
                half = (end - start) // 2
                part = part[:half] + 1j * part[half:]
            tensors.append(cast(part if spec.ndim == 1 else reshape(part, spec.shape), spec.dtype))
        return tensors


def remembering(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function of arrays that keeps its last result: each row of a Jacobian asks for the same one."""
    last: list[tuple[Sequence[NDArray], Any]] = []

    def run(*arrays: NDArray) -> Any:
        for earlier, result in list(last):
            if all(x is y or np.array_equal(x, y) for x, y in zip(arrays, earlier, strict=True)):
                return result
        # Compiled code lends its buffers only for the length of a callback.
        own = [np.array(x) for x in arrays]
        result = function(*own)
        last[:] = [(own, result)]
        return result

    return run
