"""What a type checker sees of a function that the library has wrapped."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, Self, TypeAlias, TypeVar, overload

import jax
import numpy as np

from unified_api.ops.tensor import Tensor

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)
F_co = TypeVar("F_co", covariant=True)
A = TypeVar("A")
B = TypeVar("B")
C = TypeVar("C")
D = TypeVar("D")
E = TypeVar("E")

Numeric: TypeAlias = "complex | np.generic | np.ndarray[Any, Any] | jax.Array"
_Data: TypeAlias = "Tensor | Numeric | list[Any] | tuple[Any, ...] | dict[Any, Any]"


class Wrapped(Generic[P, R_co, F_co]):
    """Takes the parameters of the function inside.

    That function is given tensors where the caller passes numbers or arrays, so `ua.grad(f)(2.0)` is right even
    if `f` asks for a `Tensor`. The overloads allow that for the leading arguments. They are chosen by `F_co`, which
    repeats `P` as a callable, since mypy does not take a class's own `ParamSpec` apart.
    """

    if TYPE_CHECKING:
        __name__: str
        __qualname__: str
        __wrapped__: Callable[P, Any]

        @overload
        def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R_co: ...
        @overload
        def __call__(
            self: Wrapped[Any, Any, Callable[Concatenate[A, Q], Any]],
            a: A | _Data, /, *args: Q.args, **kwargs: Q.kwargs,
        ) -> R_co: ...  # fmt: skip
        @overload
        def __call__(
            self: Wrapped[Any, Any, Callable[Concatenate[A, B, Q], Any]],
            a: A | _Data, b: B | _Data, /, *args: Q.args, **kwargs: Q.kwargs,
        ) -> R_co: ...  # fmt: skip
        @overload
        def __call__(
            self: Wrapped[Any, Any, Callable[Concatenate[A, B, C, Q], Any]],
            a: A | _Data, b: B | _Data, c: C | _Data, /, *args: Q.args, **kwargs: Q.kwargs,
        ) -> R_co: ...  # fmt: skip
        @overload
        def __call__(
            self: Wrapped[Any, Any, Callable[Concatenate[A, B, C, D, Q], Any]],
            a: A | _Data, b: B | _Data, c: C | _Data, d: D | _Data, /, *args: Q.args, **kwargs: Q.kwargs,
        ) -> R_co: ...  # fmt: skip
        @overload
        def __call__(
            self: Wrapped[Any, Any, Callable[Concatenate[A, B, C, D, E, Q], Any]],
            a: A | _Data, b: B | _Data, c: C | _Data, d: D | _Data, e: E | _Data, /, *args: Q.args, **kwargs: Q.kwargs,
        ) -> R_co: ...  # fmt: skip
        def __call__(self, /, *args: Any, **kwargs: Any) -> Any: ...

        # As a class method, on the class, as a method, and as anything else. With `| Any`, a subclass may override
        # the method with a plain one.
        @overload
        def __get__(
            self: Wrapped[Any, Any, Callable[Concatenate[type[A], Q], Any]], instance: object, owner: type[A], /
        ) -> Like[Q, R_co] | Any: ...
        @overload
        def __get__(self, instance: None, owner: type | None = None, /) -> Self: ...
        @overload
        def __get__(
            self: Wrapped[Any, Any, Callable[Concatenate[A, Q], Any]], instance: A, owner: type | None = None, /
        ) -> Like[Q, R_co] | Any: ...
        @overload
        def __get__(self, instance: object, owner: type | None = None, /) -> Any: ...
        def __get__(self, instance: Any, owner: Any = None, /) -> Any: ...


if TYPE_CHECKING:
    Like: TypeAlias = Wrapped[P, R, Callable[P, Any]]
