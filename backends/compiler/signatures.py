"""Output shapes and dtypes, found by evaluating the kernel abstractly, and cached."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax

from unified_api.backends.compiler.executable import Executable
from unified_api.backends.compiler.options import compiler_options
from unified_api.backends.compiler.partial_shapes import infer_partially
from unified_api.backends.kernels import Kernel, find_kernel
from unified_api.backends.kernels.lowering import with_one_pass
from unified_api.backends.kernels.precision import taking_precision
from unified_api.backends.kernels.table import Directly, needs_64_bits
from unified_api.core import dtypes
from unified_api.core.caches import Interner, cached
from unified_api.core.errors import Error, InvalidArgumentError, InvalidTypeError, bad_value
from unified_api.core.graph import Graph, graphs_in
from unified_api.core.op import IDENTITY, Op, Signature
from unified_api.core.precision import PRECISION
from unified_api.core.source_lines import called_function
from unified_api.core.spec import Spec, spec_of
from unified_api.core.upstream import check_call

_Input = TypeVar("_Input")
COST_OF_OP, _COST_OF_FOREIGN_OP, COST_OF_BYTE = 2e-6, 2e-3, 0.04e-9
_MOST_CALLS = 6
_CACHED_BYTES = 1 << 18
# XLA aborts the process over a size that overflows, rather than raising.
_MOST_BYTES = 1 << 56


class KernelSignature(Signature):
    """A signature with what it takes to run it."""

    __slots__ = (
        "kernel", "forwards", "checked", "spec", "cost", "on_host", "executable", "times_passed_over",
    )  # fmt: skip

    def __init__(self, op: Op, input_specs: tuple[Spec, ...], output_specs: tuple[Spec, ...] | None = None) -> None:
        self.kernel = kernel = find_kernel(op.type)
        attrs = op.attrs
        if PRECISION in attrs:
            self.kernel = kernel = taking_precision(kernel)
        self.forwards: tuple[int, ...] | None = None
        if output_specs is None:
            if op is not IDENTITY or len(input_specs) != 1:
                check_call(op.type, kernel.function, input_specs, attrs)
            if kernel.forwards is None:
                output_specs = _infer(kernel, op, input_specs)
            else:
                self.forwards = tuple(kernel.forwards(len(input_specs), **attrs))
                output_specs = tuple([input_specs[position] for position in self.forwards])
        self.op, self.input_specs, self.output_specs = op, input_specs, output_specs
        self.size, self.has_effects = 0 if self.forwards else 1, kernel.has_effects
        # An estimate of the seconds by which a run on the host is slower than the op's share of a program.
        self.cost = 0.0 if self.forwards else _cost_on_host(self)
        for graph in graphs_in(op) if attrs and not self.forwards else ():
            self.size += with_one_pass(graph).size
            self.has_effects |= graph.has_effects
        self.checked = tuple(kernel.checked(*input_specs, **attrs)) if kernel.check else ()
        # The one output of an op that needs nothing but queueing: the hot path tests only this.
        is_plain = not (self.forwards or self.checked or self.has_effects or op.type == "Const")
        self.spec = output_specs[0] if is_plain and len(output_specs) == 1 else None
        self.on_host: Callable[..., Any] | None = None
        self.executable: Executable | None = None
        self.times_passed_over = 0

    @property
    def is_wide(self) -> bool:
        graphs = () if self.forwards else graphs_in(self.op)
        return _any_wide(self.input_specs + self.output_specs) or any(map(is_wide, graphs))

    def compute(self, *arrays: Any) -> Sequence[Any]:
        return _as_sequence(self.kernel.function(*arrays, **self.op.attrs))

    def check_values(self, inputs: Sequence[_Input], has_value: Callable[[_Input], bool]) -> None:
        """Rejects bad values, such as an index out of range, if the inputs that the check reads have any."""
        if self.checked and all(map(has_value, map(inputs.__getitem__, self.checked))):
            assert self.kernel.check is not None
            self.kernel.check(*inputs, **self.op.attrs)

    def compiled(self) -> Executable:
        if self.executable is None:
            self.executable = self.new_executable()
        return self.executable

    def new_executable(self, *, donated: int = 0) -> Executable:
        # Not `self.compute`: the executable would then keep the signature, and so itself, in a cycle.
        function = functools.partial(_call, self.kernel.function, self.op.attrs)
        return Executable(function, self.op.type, self.size, self.is_wide, compiler_options([self]), donated)


def _cost_on_host(signature: KernelSignature) -> float:
    """Arithmetic is left out, since a matrix product takes as long either way. A size past all memory raises."""
    if signature.op.type == "Call":
        return sum([kernel_signature(node.signature).cost for node in with_one_pass(signature.op.attrs["graph"]).nodes])
    written = read = 0
    for spec in signature.output_specs:
        if spec.is_known and type(spec.size) is int:  # under jax.export it is a symbol
            written += spec.nbytes
            if written > _MOST_BYTES:
                raise bad_value(f"a {spec} would take {spec.nbytes:.1e} bytes, more than any machine has.")
    for spec in signature.input_specs:
        if spec.is_known and type(spec.size) is int:
            read += spec.nbytes
    kernel = signature.kernel
    # An op that takes a few rows from a table, or multiplies by a large matrix, gains nothing there from fusion.
    moved = written + min(read, 4 * written + _CACHED_BYTES)
    # A slow kernel that is not one function of NumPy's, such as a softmax, is several calls.
    calls = 1 if isinstance(kernel.host, Directly) else min(kernel.slowness, _MOST_CALLS)
    return (_COST_OF_FOREIGN_OP if kernel.is_foreign else calls * COST_OF_OP) + moved * COST_OF_BYTE * kernel.slowness


def _call(function: Callable[..., Any], attrs: Any, *arrays: Any) -> Sequence[Any]:
    return _as_sequence(function(*arrays, **attrs))


def _as_sequence(result: Any) -> Sequence[Any]:
    return tuple(result) if isinstance(result, tuple | list) else (result,)


def _any_wide(specs: Sequence[Spec]) -> bool:
    return any(dtypes.is_wide(spec.dtype) for spec in specs)


def is_wide(graph: Graph) -> bool:
    """Whether the graph needs JAX's 64-bit mode."""
    return _any_wide(graph.input_specs) or any(kernel_signature(node.signature).is_wide for node in graph.nodes)


def kernel_signature(signature: Signature) -> KernelSignature:
    assert isinstance(signature, KernelSignature)
    return signature


def _infer(kernel: Kernel, op: Op, specs: tuple[Spec, ...]) -> tuple[Spec, ...]:
    try:
        if kernel.infer is not None:
            return tuple(kernel.infer(*specs, **op.attrs))
        if all(spec.is_known for spec in specs):
            # An optimiser's update is such ops at each weight's shape, and JAX would take a millisecond over each.
            shapes = {spec.shape for spec in specs} - {()}
            if len(shapes) == 1 and kernel.is_elementwise:
                return (spec_of(shapes.pop(), _dtype_on_scalars(op, *[spec.dtype for spec in specs])),)
            return _evaluate(kernel, op, specs)
        return infer_partially(functools.partial(_evaluate, kernel, op), op, specs)
    except (TypeError, ValueError, IndexError, NotImplementedError) as error:
        is_type_error = isinstance(error, InvalidTypeError)
        if isinstance(error, Error) and not is_type_error:
            raise
        kind = InvalidTypeError if is_type_error or "dtype" in str(error) else InvalidArgumentError
        given = " and ".join(map(str, specs)) or "these attributes"
        raise kind(f"{called_function()}: {op} cannot take {given}: {str(error).rstrip('.')}.") from None


@cached(256)
def _dtype_on_scalars(op: Op, *input_dtypes: dtypes.DType) -> dtypes.DType:
    return _evaluate(find_kernel(op.type), op, [spec_of((), dtype) for dtype in input_dtypes])[0].dtype


def _evaluate(kernel: Kernel, op: Op, specs: Sequence[Spec]) -> tuple[Spec, ...]:
    if found := kernel.specs_by_a_trial(specs, op.attrs):
        return found
    abstract_values = [jax.ShapeDtypeStruct(spec.shape, spec.dtype) for spec in specs]
    with jax.core.eval_context(), jax.enable_x64(needs_64_bits(specs, op.attrs)):
        outputs = jax.eval_shape(functools.partial(_call, kernel.function, op.attrs), *abstract_values)
    return tuple(spec_of(output.shape, output.dtype) for output in outputs)


_signatures: Interner[KernelSignature] = Interner(limit=4096)


def signature_of(op: Op, specs: Sequence[Spec]) -> KernelSignature:
    key = (op, *specs)
    found = _signatures.recent.get(key)
    if found is not None:
        return found
    if op.is_transient:
        return KernelSignature(op, tuple(specs))
    return _signatures.get(key, lambda: KernelSignature(op, tuple(specs)))


def known_signature(op: Op, specs: Sequence[Spec], output_specs: Sequence[Spec]) -> KernelSignature:
    """`signature_of` for an op whose outputs the caller knows, so that JAX need not trace its kernel."""
    return _signatures.get((op, *specs), functools.partial(KernelSignature, op, tuple(specs), tuple(output_specs)))
