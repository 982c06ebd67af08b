"""JAX's derivatives as functions, all taken by this library's tape."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, cast

from unified_api.autodiff.jacobians import (
    Blocks,
    by_columns,
    by_rows,
    has_only_derivatives,
    in_dtypes_of,
    is_tall,
    of_both_parts,
)
from unified_api.autodiff.taped_call import Argnums, Partial, TapedCall, directions_of, of_arguments, with_numpy_arrays
from unified_api.compiling.wrapped import P
from unified_api.core import dtypes
from unified_api.core.errors import bad_type
from unified_api.ops.creation import zeros
from unified_api.ops.tensor import Tensor
from unified_api.pytrees.trees import tree_map
from unified_api.tape.selection import chosen, spread

if TYPE_CHECKING:
    from unified_api.compiling.wrapped import Like


def _like(fun: Callable[P, Any], wrapper: Callable[..., Any]) -> Like[P, Any]:
    return cast("Like[P, Any]", functools.update_wrapper(wrapper, fun, updated=()))


def _conjugated(gradients: Any) -> Any:
    """The tape's gradient of a holomorphic function is the conjugate of its derivative."""
    return tree_map(lambda leaf: leaf.conj(), gradients)


def value_and_grad(
    fun: Callable[P, Any],
    argnums: Argnums = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Like[P, tuple[Any, Any]]:
    """A function that gives the scalar value of `fun` and its gradient, as `jax.value_and_grad` does.

    `argnums`, `holomorphic` and `allow_int` are as for `grad`. With `has_aux`, the value is the pair `(output, aux)`.

    >>> ua.value_and_grad(ua.square)(3.0)
    (Tensor(9., dtype=float32), Tensor(6., dtype=float32))
    """

    def value_and_gradient(*args: Any, **kwargs: Any) -> Any:
        call = TapedCall(*of_arguments(fun, argnums, args, kwargs), has_aux, allow_int=allow_int)
        if not isinstance(call.value, Tensor) or call.value.ndim:
            found = call.outputs.fill([y.spec for y in call.targets])
            raise bad_type(
                f"the function must return a scalar; got {found}. Sum it, or use ua.jacobian or has_aux=True."
            )
        call.require_dtypes(holomorphic)
        gradients = call.gradients(None)
        return (call.value, call.aux) if has_aux else call.value, _conjugated(gradients) if holomorphic else gradients

    return _like(fun, value_and_gradient)


def grad(
    fun: Callable[P, Any],
    argnums: Argnums = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Like[P, Any]:
    """A function that gives the gradient of the scalar `fun` by its arguments at `argnums`, as `jax.grad` does.

    With `has_aux`, `fun` returns `(output, aux)` and the result is `(gradient, aux)`. `allow_int` allows integer
    inputs, whose gradient is zero. With `holomorphic`, input and output are complex and the result is the derivative
    f'(z), as in JAX. The gradient of a real output by a complex input is the conjugate of JAX's.

    >>> ua.grad(lambda x, y: x * y * y, argnums=1)(2.0, 3.0).item()
    12.0
    """
    both: Callable[..., Any] = value_and_grad(fun, argnums, has_aux, holomorphic, allow_int)

    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, gradients = both(*args, **kwargs)
        return (gradients, value[1]) if has_aux else gradients

    return _like(fun, gradient)


def vjp(fun: Callable[..., Any], *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """The value of `fun`, and a function from its cotangent to those of `primals`, as `jax.vjp` gives.

    With `has_aux`, `fun` returns `(output, aux)`, and `aux` comes third.

    >>> value, pullback = ua.vjp(ua.square, ua.asarray([1.0, 2.0]))
    >>> pullback([1.0, 0.0])
    (Tensor([2., 0.], dtype=float32),)
    """
    call = TapedCall(Partial(fun), with_numpy_arrays(primals), has_aux, persistent=True)

    def pullback(cotangent: Any) -> Any:
        return call.gradients(
            directions_of(call.value, call.outputs, cotangent, call.targets, "the cotangents", "the outputs")
        )

    return (call.value, pullback, call.aux) if has_aux else (call.value, pullback)


def jvp(fun: Callable[..., Any], primals: Any, tangents: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """The value of `fun` at `primals` and its derivative along `tangents`, as `jax.jvp` gives.

    With `has_aux`, `fun` returns `(output, aux)`, and `aux` comes third.

    >>> ua.jvp(ua.square, (3.0,), (0.5,))
    (Tensor(9., dtype=float32), Tensor(3., dtype=float32))
    """
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise bad_type("primals and tangents must be tuples, with one entry for each argument of the function.")
    primals = with_numpy_arrays(primals)
    call = TapedCall(Partial(fun), primals, has_aux, forward=True)
    derivative = call.tangents(
        directions_of(primals, call.inputs, tangents, call.sources, "the tangents", "the primals")
    )
    return (call.value, derivative, call.aux) if has_aux else (call.value, derivative)


def _rows(call: TapedCall, holomorphic: bool) -> list[Blocks]:
    if not holomorphic and _is_complex_of_real(call):
        return [
            (of_both_parts if dtypes.is_complex(y.dtype) else by_rows)(call.tape, y, call.sources) for y in call.targets
        ]
    call.require_dtypes(holomorphic)
    blocks = [by_rows(call.tape, y, call.sources) for y in call.targets]
    return _conjugated(blocks) if holomorphic else blocks


def _is_complex_of_real(call: TapedCall) -> bool:
    """Whether some outputs are complex, the others floating, and all inputs real."""
    kinds = {dtypes.kind(y.dtype) for y in call.targets} - {dtypes.FLOATING}
    return kinds == {dtypes.COMPLEX_KIND} and not any(dtypes.is_complex(x.dtype) for x in call.sources)


def _columns(call: TapedCall, holomorphic: bool) -> list[Blocks]:
    call.require_dtypes(holomorphic, real="input")
    inexact = [y.spec.is_inexact for y in call.targets]
    found = spread(by_columns(call.tape, call.registry, chosen(call.targets, inexact), call.sources), inexact)
    return [of_target or [None] * len(call.sources) for of_target in found]


def _cheaper(call: TapedCall, holomorphic: bool) -> list[Blocks]:
    if holomorphic or not (is_tall(call.targets, call.sources) and has_only_derivatives(call.tape, call.registry)):
        return _rows(call, holomorphic)
    return [in_dtypes_of(call.sources, blocks) for blocks in _columns(call, holomorphic)]


def _jacobian_by(
    method: Callable[[TapedCall, bool], list[Blocks]],
    fun: Callable[P, Any],
    argnums: Argnums,
    has_aux: bool,
    holomorphic: bool,
    allow_int: bool,
) -> Like[P, Any]:
    def whole_derivative(*args: Any, **kwargs: Any) -> Any:
        partial, primals = of_arguments(fun, argnums, args, kwargs)
        call = TapedCall(partial, primals, has_aux, persistent=True, allow_int=allow_int, forward=method is _columns)

        def of_output(y: Any, blocks: Blocks) -> Any:
            filled = [
                zeros(y.shape + x.shape, dtype=y.dtype if method is _columns else x.dtype) if block is None else block
                for block, x in zip(blocks, call.sources, strict=True)
            ]
            return call.inputs.fill(map(call.by, call.primals, [block.handle for block in filled]), keep_rest=False)

        result = call.outputs.fill(map(of_output, call.targets, method(call, holomorphic)), keep_rest=False)
        return (result, call.aux) if has_aux else result

    return _like(fun, whole_derivative)


def jacobian(
    fun: Callable[P, Any],
    argnums: Argnums = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Like[P, Any]:
    """A function that gives, for each output of `fun`, its derivative by each input, as `jax.jacobian` does.

    The result is that of `jacrev`. It is taken in forward mode where there are far more outputs than inputs and
    that gives the same. `argnums`, `has_aux`, `holomorphic` and `allow_int` are as for `grad`. Complex outputs of real
    inputs need no `holomorphic`.

    >>> ua.jacobian(ua.square)(ua.asarray([1.0, 2.0])).tolist()
    [[2.0, 0.0], [0.0, 4.0]]
    """
    return _jacobian_by(_cheaper, fun, argnums, has_aux, holomorphic, allow_int)


def jacrev(
    fun: Callable[P, Any],
    argnums: Argnums = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Like[P, Any]:
    """The `jacobian` of `fun` in reverse mode, a row at a time, as `jax.jacrev` takes it. It suits few outputs.

    `argnums`, `has_aux`, `holomorphic` and `allow_int` are as for `grad`.

    >>> ua.jacrev(lambda x: x[:1] * x[1])(ua.asarray([2.0, 3.0])).tolist()
    [[3.0, 2.0]]
    """
    return _jacobian_by(_rows, fun, argnums, has_aux, holomorphic, allow_int)


def jacfwd(
    fun: Callable[P, Any], argnums: Argnums = 0, has_aux: bool = False, holomorphic: bool = False
) -> Like[P, Any]:
    """The `jacobian` of `fun` in forward mode, a column at a time, as `jax.jacfwd` takes it. It suits few inputs.

    `argnums` and `has_aux` are as for `grad`. The inputs are real, and the outputs may be complex. With
    `holomorphic` both are complex.

    >>> ua.jacfwd(lambda x: ua.stack([x, x * x]))(3.0).tolist()
    [1.0, 6.0]
    """
    return _jacobian_by(_columns, fun, argnums, has_aux, holomorphic, allow_int=True)


def hessian(
    fun: Callable[P, Any], argnums: Argnums = 0, has_aux: bool = False, holomorphic: bool = False
) -> Like[P, Any]:
    """A function that gives the second derivatives of `fun`, as `jax.hessian` does.

    `argnums`, `has_aux` and `holomorphic` are as for `grad`.

    >>> ua.hessian(lambda x: x[0] * x[1] ** 2)(ua.asarray([1.0, 3.0])).tolist()
    [[0.0, 6.0], [6.0, 2.0]]
    """
    first: Callable[..., Any] = jacobian(fun, argnums, has_aux, holomorphic)
    return _like(fun, jacobian(first, argnums, has_aux, holomorphic))
