"""Output shapes and dtypes, found by evaluating the kernel abstractly, and cached."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import numpy as np

from unified_api.backends.compiler.executable import Executable
from unified_api.backends.compiler.options import compiler_options
from unified_api.backends.compiler.partial_shapes import infer_partially
from unified_api.backends.kernels import Kernel, find_kernel
from unified_api.backends.kernels.precision import taking_precision
from unified_api.core import dtypes
from unified_api.core.caches import Interner
from unified_api.core.errors import Error, InvalidArgumentError, InvalidTypeError
from unified_api.core.graph import Graph, graphs_in
from unified_api.core.op import Op, Signature
from unified_api.core.precision import PRECISION
from unified_api.core.source_lines import called_function
from unified_api.core.spec import Spec, spec_of
from unified_api.core.upstream import check_call

_Input = TypeVar("_Input")


class KernelSignature(Signature):
    """A signature with what it takes to run it."""

    __slots__ = (
        "kernel", "spec", "forwards", "checked", "is_wide", "executable",
        "bytes_written", "has_run", "times_passed_over",
    )  # fmt: skip

    def __init__(self, op: Op, input_specs: tuple[Spec, ...]) -> None:
        self.kernel = kernel = find_kernel(op.type)
        if PRECISION in op.attrs:
            self.kernel = kernel = taking_precision(kernel)
        check_call(op.type, kernel.function, input_specs, op.attrs)
        self.forwards = kernel.forwards and tuple(kernel.forwards(len(input_specs), **op.attrs))
        if self.forwards is not None:
            output_specs = tuple(input_specs[position] for position in self.forwards)
        else:
            output_specs = _infer(kernel, op, input_specs)
        graphs = [] if self.forwards else graphs_in(op)
        super().__init__(
            op,
            input_specs,
            output_specs,
            size=(not self.forwards) + sum(graph.size for graph in graphs),
            has_effects=kernel.has_effects or any(graph.has_effects for graph in graphs),
        )
        self.checked = tuple(kernel.checked(*input_specs, **op.attrs))
        self.is_wide = _any_wide(input_specs + output_specs) or any(map(is_wide, graphs))
        # The one output of an op that needs nothing but queueing: the hot path tests only this.
        is_plain = not (self.forwards or self.checked or self.has_effects or op.type == "Const")
        self.spec = output_specs[0] if is_plain and len(output_specs) == 1 else None
        self.executable: Executable | None = None
        # For the policy of what to compile.
        self.bytes_written = 0 if self.forwards else sum(spec.nbytes for spec in output_specs if spec.is_known)
        self.has_run = False
        self.times_passed_over = 0

    def compute(self, *arrays: Any) -> Sequence[Any]:
        return _as_sequence(self.kernel.function(*arrays, **self.op.attrs))

    def check_values(self, inputs: Sequence[_Input], has_value: Callable[[_Input], bool]) -> None:
        """Rejects bad values, such as an index out of range, if the inputs that the check reads have any."""
        if self.checked and all(has_value(inputs[position]) for position in self.checked):
            assert self.kernel.check is not None
            self.kernel.check(*inputs, **self.op.attrs)

    def compiled(self) -> Executable:
        if self.executable is None:
            # Not `self.compute`: the executable would then keep the signature, and so itself, in a cycle.
            function = functools.partial(_call, self.kernel.function, self.op.attrs)
            self.executable = Executable(function, self.op.type, self.size, self.is_wide, compiler_options([self]))
        return self.executable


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
            return _evaluate(kernel, op, specs)
        return infer_partially(functools.partial(_evaluate, kernel, op), op, specs)
    except (TypeError, ValueError, IndexError, NotImplementedError) as error:
        is_type_error = isinstance(error, InvalidTypeError)
        if isinstance(error, Error) and not is_type_error:
            raise
        kind = InvalidTypeError if is_type_error or "dtype" in str(error) else InvalidArgumentError
        given = " and ".join(map(str, specs)) or "these attributes"
        raise kind(f"{called_function()}: {op} cannot take {given}: {str(error).rstrip('.')}.") from None


def _evaluate(kernel: Kernel, op: Op, specs: Sequence[Spec]) -> tuple[Spec, ...]:
    wants_wide = any(isinstance(value, np.dtype) and dtypes.is_wide(value) for value in op.attrs.values())
    abstract_values = [jax.ShapeDtypeStruct(spec.shape, spec.dtype) for spec in specs]
    with jax.core.eval_context(), jax.enable_x64(wants_wide or _any_wide(specs)):
        outputs = jax.eval_shape(functools.partial(_call, kernel.function, op.attrs), *abstract_values)
    return tuple(spec_of(output.shape, output.dtype) for output in outputs)


_signatures: Interner[KernelSignature] = Interner(limit=4096)
# Keyed by (op, *input specs). Hot paths read it directly, and call `signature_of` when they miss.
recent_signatures = _signatures.recent


def signature_of(op: Op, specs: Sequence[Spec]) -> KernelSignature:
    key = (op, *specs)
    found = recent_signatures.get(key)
    if found is not None:
        return found
    if op.is_transient:
        return KernelSignature(op, tuple(specs))
    return _signatures.get(key, lambda: KernelSignature(op, tuple(specs)))
