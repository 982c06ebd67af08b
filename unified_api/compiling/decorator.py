"""`ua.function`, and the checks of its options."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol, overload

from jax.tree_util import tree_leaves

from unified_api.compiling.call_signature import TensorSpec, has_variable_keywords
from unified_api.compiling.compiled import Function
from unified_api.compiling.wrapped import P, R
from unified_api.core.errors import bad_type, bad_value

if TYPE_CHECKING:
    from unified_api.compiling.compiled import Compiled


class _Decorator(Protocol):
    def __call__(self, func: Callable[P, R], /) -> Compiled[P, R]: ...


@overload
def function(
    func: Callable[P, R],
    input_signature: Sequence[Any] | None = ...,
    autograph: bool = ...,
    jit_compile: bool | None = ...,
    reduce_retracing: bool = ...,
    experimental_implements: Any = ...,
    experimental_autograph_options: Any = ...,
    experimental_attributes: Any = ...,
    experimental_relax_shapes: bool | None = ...,
    experimental_compile: bool | None = ...,
    experimental_follow_type_hints: bool | None = ...,
    *,
    static_argnames: str | Sequence[str] = ...,
) -> Compiled[P, R]: ...
@overload
def function(
    func: None = ...,
    input_signature: Sequence[Any] | None = ...,
    autograph: bool = ...,
    jit_compile: bool | None = ...,
    reduce_retracing: bool = ...,
    experimental_implements: Any = ...,
    experimental_autograph_options: Any = ...,
    experimental_attributes: Any = ...,
    experimental_relax_shapes: bool | None = ...,
    experimental_compile: bool | None = ...,
    experimental_follow_type_hints: bool | None = ...,
    *,
    static_argnames: str | Sequence[str] = ...,
) -> _Decorator: ...
def function(
    func: Callable[..., Any] | None = None,
    input_signature: Sequence[Any] | None = None,
    autograph: bool = True,
    jit_compile: bool | None = None,
    reduce_retracing: bool = False,
    experimental_implements: Any = None,
    experimental_autograph_options: Any = None,
    experimental_attributes: Any = None,
    experimental_relax_shapes: bool | None = None,
    experimental_compile: bool | None = None,
    experimental_follow_type_hints: bool | None = None,
    *,
    static_argnames: str | Sequence[str] = (),
) -> Any:
    """Compiles `func`, a function of tensors and variables, whole. Use it as a decorator.

    Arrays and Python floats are run-time values. Their shapes and dtypes, the variables passed, all other
    arguments and those in `static_argnames` are the signature, and each new signature is traced once.
    `input_signature` fixes the leading arguments with `TensorSpec`s.

    The other keywords are TensorFlow's, and change nothing. XLA always compiles (`jit_compile`,
    `experimental_compile`), and for each shape (`reduce_retracing`, `experimental_relax_shapes`). Python's control
    flow is never converted (`autograph`, `experimental_autograph_options`). Nothing reads `experimental_implements`,
    `experimental_attributes` or `experimental_follow_type_hints`.

    >>> @ua.function
    ... def decay(x, rate):
    ...     return x * (1 - rate)
    >>> decay(ua.ones(2), 0.5).tolist(), decay(ua.ones(2), 0.25).tolist(), decay.trace_count
    ([0.5, 0.5], [0.75, 0.75], 1)
    """
    if input_signature is not None and not (
        isinstance(input_signature, list | tuple)
        and all(isinstance(spec, TensorSpec) for spec in tree_leaves(input_signature))
    ):
        raise bad_type(f"input_signature must be a list of ua.TensorSpec; got {input_signature!r}.")
    if func is None:
        return lambda func: function(func, input_signature, static_argnames=static_argnames)
    if not callable(func):
        raise bad_type(f"expected a function to compile; got {func!r}.")
    static = frozenset([static_argnames] if isinstance(static_argnames, str) else static_argnames)
    if static and not has_variable_keywords(func):
        parameters = inspect.signature(func).parameters
        if not static <= set(parameters):
            raise bad_value(
                f"static_argnames has {sorted(static - set(parameters))}; the arguments are {list(parameters)}."
            )
    return Function(func, input_signature, static)
