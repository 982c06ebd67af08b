"""Helpers for testing models, after TensorFlow's `unified_api_testutil` and its gradient checker.

A model is a function `(ctx, inputs) -> outputs` of handles. An output may be None.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from unified_api.compiling.bodies import new_trace_of_users_code
from unified_api.core import dtypes
from unified_api.core.context import AbstractContext, use_context
from unified_api.core.errors import bad_index, bad_type, bad_value
from unified_api.core.function import GraphFunction
from unified_api.core.handle import AbstractTensorHandle, Handle, NDArray
from unified_api.ops.tensor import Tensor
from unified_api.tape import GradientRegistry, Tape, TapeContext

__all__ = ["build_grad_model", "check_tensor_value", "numerical_gradient", "run_model"]

Model: TypeAlias = Callable[[AbstractContext, Sequence[Handle]], Any]

# The cube root of float64's precision balances rounding against truncation.
_STEP = 6e-6


def run_model(
    model: Model, ctx: AbstractContext, inputs: Sequence[Handle], use_function: bool = False
) -> list[Handle | None]:
    """Runs `model` on `inputs` in `ctx`; with `use_function`, as a traced function. None stays among the outputs.

    >>> ctx = ua.current_context()
    >>> ua.testing.run_model(lambda ctx, xs: ctx.execute("Neg", xs), ctx, [ctx.constant(2.0)])[0].numpy()
    array(-2., dtype=float32)
    """
    _require_model_and_context(model, ctx)
    handles = _handles(inputs)
    if not use_function:
        with use_context(ctx):
            return _outputs(model(ctx, handles))
    function, is_present = _traced(model, ctx, handles)
    results = iter(function.call(ctx, handles))
    return [next(results) if present else None for present in is_present]


def _traced(model: Model, ctx: AbstractContext, inputs: Sequence[Handle]) -> tuple[GraphFunction, list[bool]]:
    tracing = new_trace_of_users_code(ctx, "test_fn")
    with tracing.active():
        outputs = _outputs(model(tracing, [tracing.add_input(x.spec) for x in inputs]))
        return tracing.finalize([y for y in outputs if y is not None]), [y is not None for y in outputs]


def build_grad_model(forward: Model, registry: GradientRegistry | None = None) -> Model:
    """A model that gives, for each input, the gradient of the sum of all of `forward`'s outputs, or None.

    The rules are those of `registry`, or else the built-in ones.

    >>> ctx = ua.current_context()
    >>> gradients = ua.testing.build_grad_model(lambda ctx, xs: ctx.execute("Square", xs))
    >>> gradients(ctx, [ctx.constant(3.0)])[0].numpy()
    array(6., dtype=float32)
    """

    def gradients(ctx: AbstractContext, inputs: Sequence[Handle]) -> list[Handle | None]:
        tape = Tape()
        # Copies, so that a handle which is passed twice gets the gradient of each place.
        sources = [ctx.execute("Identity", [x])[0] for x in inputs]
        for source in sources:
            tape.watch(source)
        outputs = run_model(forward, TapeContext(ctx, tape, registry), sources)
        return tape.compute_gradient(ctx, [y for y in outputs if y is not None], sources)

    return gradients


def numerical_gradient(
    ctx: AbstractContext, model: Model, inputs: Sequence[Handle], input_index: int, use_function: bool = False
) -> Handle:
    """The gradient of the sum of `model`'s outputs for `inputs[input_index]`, by central differences in float64.

    It has that input's shape and dtype. The model's ops are run in `ctx` twice for each element, and no variable
    changes. With `use_function`, they are those of its trace.

    >>> ctx = ua.current_context()
    >>> ua.testing.numerical_gradient(ctx, lambda ctx, xs: ctx.execute("Square", xs), [ctx.constant(3.0)], 0).numpy()
    array(6., dtype=float32)
    """
    from unified_api.checker.differences import wide
    from unified_api.checker.program import Recorder
    from unified_api.explain.sandbox import Sandbox

    _require_model_and_context(model, ctx)
    handles = [ctx.execute("Identity", [x])[0] for x in _handles(inputs)]
    if not -len(handles) <= input_index < len(handles):
        raise bad_index(f"input_index is {input_index}, and there are {len(handles)} inputs.")
    source = handles[input_index]
    if not source.spec.is_inexact:
        raise bad_type(f"input {input_index} is {source.dtype}, which has no gradient; make it floating.")
    base = ctx.base()
    recorder = Recorder(base)
    outputs = [y for y in run_model(model, recorder, handles, use_function) if y is not None and y.spec.is_inexact]
    if not outputs:
        raise bad_value("the model gave no floating output.")
    function = recorder.between([source], outputs).traced_wide(base)

    def total(point: NDArray) -> float:
        if not recorder.escapes:
            return sum(float(y.numpy().real.sum()) for y in function.call(base, [base.constant(point)]))
        # Part of the model is in NumPy, so only the model itself can be run again.
        moved = [base.constant(point, source.dtype) if x is source else x for x in handles]
        results = [y for y in run_model(model, Sandbox(base), moved) if y is not None and y.spec.is_inexact]
        return sum(float(wide(y.numpy()).real.sum()) for y in results)

    is_narrow = bool(recorder.escapes) or any(step.op.type in ("JaxFunction", "JaxEffect") for step in recorder.steps)
    step = 5e-3 if is_narrow and not dtypes.is_wide(source.dtype) else _STEP
    return ctx.constant(_central_differences(total, wide(source.numpy()), step), source.dtype)


def _central_differences(function: Callable[[NDArray], float], point: NDArray, step: float) -> NDArray:
    gradient = np.zeros_like(point)
    for index in np.ndindex(point.shape):
        size = float(abs(point[index]))
        for unit in (1, 1j) if dtypes.is_complex(point.dtype) else (1,):
            # A step in proportion to a tiny element would be lost to rounding, unless the function's scale is
            # that small too; then the longer step disagrees with it, or leaves the domain.
            slopes = []
            for length in dict.fromkeys([step * max(size, 1), step * (size or 1)]):
                shift = np.zeros_like(point)
                shift[index] = unit * length
                ahead, behind = function(point + shift), function(point - shift)
                slopes.append(((ahead - behind) / (2 * length), step**3 * abs(ahead) * 10 / length))
            (long, _), (short, noise) = slopes[0], slopes[-1]
            gradient[index] += unit * (long if abs(long - short) <= noise else short)
    return gradient


def check_tensor_value(tensor: Any, values: Any, dims: Sequence[int] | None = None, abs_error: float = 1e-2) -> None:
    """Raises an AssertionError unless `tensor`, or a handle, has shape `dims` and these `values`, flat or nested.

    Without `dims` the shape is that of `values`. An `abs_error` of 0 asks for equality. None never passes.

    >>> ua.testing.check_tensor_value(ua.ones((2, 1)), [1, 1], dims=(2, 1))
    """
    if tensor is None:
        raise AssertionError("Expected a tensor, and got None; if it is a gradient, tape.explain says why.")
    (handle,) = _handles([tensor])
    found, expected = handle.numpy(), np.asarray(values)
    shape = expected.shape if dims is None else tuple(dims)
    if found.shape != shape:
        raise AssertionError(f"Expected shape {shape}, and got {found.shape}.")
    if expected.size != found.size or (expected.ndim > 1 and expected.shape != shape):
        raise AssertionError(f"The expected values have shape {expected.shape}, which does not fit {shape}.")
    if handle.spec.is_inexact:
        # 0.1 stands for the nearest number of the tensor's dtype.
        exact = expected.astype(found.dtype) if abs_error == 0 and not np.iscomplexobj(expected) else expected
        found, expected = (x.astype(np.complex128 if np.iscomplexobj(x) else np.float64) for x in (found, exact))
    if abs_error == 0:
        np.testing.assert_array_equal(found, expected.reshape(shape))
    else:
        np.testing.assert_allclose(found * 1, expected.reshape(shape) * 1, rtol=0, atol=abs_error)


def _require_model_and_context(model: Any, ctx: Any) -> None:
    if not (callable(model) and isinstance(ctx, AbstractContext)):
        raise bad_type(
            "the arguments are in upstream's order: run_model(model, ctx, ...), numerical_gradient(ctx, model, ...)."
        )


def _handles(values: Sequence[Any]) -> list[Handle]:
    handles = [x.handle if isinstance(x, Tensor) else x for x in values]
    for handle in handles:
        if not isinstance(handle, AbstractTensorHandle):
            raise bad_type(f"expected handles or tensors; got a {type(handle).__name__}. Use ctx.constant(value).")
    return handles


def _outputs(returned: Any) -> list[Handle | None]:
    items = [] if returned is None else returned if isinstance(returned, list | tuple) else [returned]
    return [None if y is None else _handles([y])[0] for y in items]
