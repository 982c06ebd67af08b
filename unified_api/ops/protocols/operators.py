"""Python's operators on tensors."""

# mypy: disable-error-code="empty-body"

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from unified_api.ops import late
from unified_api.ops.factories import binary, is_array_like, named, unary
from unified_api.ops.protocols.flax_layers import refuse_flax_layer
from unified_api.ops.protocols.numpy_functions import as_left_would

if TYPE_CHECKING:
    from unified_api.ops.late import ArrayLike, Tensor


class Operators:
    """The arithmetic and comparisons of `Tensor`. Each is the array function that it names."""

    __slots__ = ()

    # Above NumPy's and JAX's, so that `array + tensor` is a tensor.
    __array_priority__ = 1000
    __hash__: Any = None
    __jax_array__ = property(refuse_flax_layer)

    @unary("Neg", floating=False, name="negative")
    def __neg__(self) -> Tensor:
        """`-self`."""

    @unary("Identity", floating=False, name="positive")
    def __pos__(self) -> Tensor:
        """`+self`."""

    @unary("Abs", floating=False, name="abs")
    def __abs__(self) -> Tensor:
        """`abs(self)`."""

    @unary("Invert", floating=False, name="bitwise_invert")
    def __invert__(self) -> Tensor:
        """`~self`."""

    @binary("Add", operator="add")
    def __add__(self, other: ArrayLike, /) -> Tensor:
        """`self + other`."""

    @binary("Add", operator="add", reflected=True)
    def __radd__(self, other: ArrayLike, /) -> Tensor:
        """`other + self`."""

    @binary("Sub", operator="subtract")
    def __sub__(self, other: ArrayLike, /) -> Tensor:
        """`self - other`."""

    @binary("Sub", operator="subtract", reflected=True)
    def __rsub__(self, other: ArrayLike, /) -> Tensor:
        """`other - self`."""

    @binary("Mul", operator="multiply")
    def __mul__(self, other: ArrayLike, /) -> Tensor:
        """`self * other`."""

    @binary("Mul", operator="multiply", reflected=True)
    def __rmul__(self, other: ArrayLike, /) -> Tensor:
        """`other * self`."""

    @binary("Div", floating=True, operator="divide")
    def __truediv__(self, other: ArrayLike, /) -> Tensor:
        """`self / other`."""

    @binary("Div", floating=True, operator="divide", reflected=True)
    def __rtruediv__(self, other: ArrayLike, /) -> Tensor:
        """`other / self`."""

    @binary("FloorDiv", operator="floor_divide")
    def __floordiv__(self, other: ArrayLike, /) -> Tensor:
        """`self // other`."""

    @binary("FloorDiv", operator="floor_divide", reflected=True)
    def __rfloordiv__(self, other: ArrayLike, /) -> Tensor:
        """`other // self`."""

    @binary("FloorMod", operator="remainder")
    def __mod__(self, other: ArrayLike, /) -> Tensor:
        """`self % other`."""

    @binary("FloorMod", operator="remainder", reflected=True)
    def __rmod__(self, other: ArrayLike, /) -> Tensor:
        """`other % self`."""

    @binary("BatchMatMul", operator="matmul")
    def __matmul__(self, other: ArrayLike, /) -> Tensor:
        """`self @ other`."""

    @binary("BatchMatMul", operator="matmul", reflected=True)
    def __rmatmul__(self, other: ArrayLike, /) -> Tensor:
        """`other @ self`."""

    @binary("BitwiseAnd", operator="bitwise_and")
    def __and__(self, other: ArrayLike, /) -> Tensor:
        """`self & other`."""

    @binary("BitwiseAnd", operator="bitwise_and", reflected=True)
    def __rand__(self, other: ArrayLike, /) -> Tensor:
        """`other & self`."""

    @binary("BitwiseOr", operator="bitwise_or")
    def __or__(self, other: ArrayLike, /) -> Tensor:
        """`self | other`."""

    @binary("BitwiseOr", operator="bitwise_or", reflected=True)
    def __ror__(self, other: ArrayLike, /) -> Tensor:
        """`other | self`."""

    @binary("BitwiseXor", operator="bitwise_xor")
    def __xor__(self, other: ArrayLike, /) -> Tensor:
        """`self ^ other`."""

    @binary("BitwiseXor", operator="bitwise_xor", reflected=True)
    def __rxor__(self, other: ArrayLike, /) -> Tensor:
        """`other ^ self`."""

    @binary("LeftShift", operator="bitwise_left_shift")
    def __lshift__(self, other: ArrayLike, /) -> Tensor:
        """`self << other`."""

    @binary("LeftShift", operator="bitwise_left_shift", reflected=True)
    def __rlshift__(self, other: ArrayLike, /) -> Tensor:
        """`other << self`."""

    @binary("RightShift", operator="bitwise_right_shift")
    def __rshift__(self, other: ArrayLike, /) -> Tensor:
        """`self >> other`."""

    @binary("RightShift", operator="bitwise_right_shift", reflected=True)
    def __rrshift__(self, other: ArrayLike, /) -> Tensor:
        """`other >> self`."""

    @binary("Equal", operator="equal")
    def __eq__(self, other: ArrayLike, /) -> Tensor:  # type: ignore[override]
        """`self == other`, element by element."""

    @binary("NotEqual", operator="not_equal")
    def __ne__(self, other: ArrayLike, /) -> Tensor:  # type: ignore[override]
        """`self != other`, element by element."""

    @binary("Less", operator="less")
    def __lt__(self, other: ArrayLike, /) -> Tensor:
        """`self < other`, element by element."""

    @binary("LessEqual", operator="less_equal")
    def __le__(self, other: ArrayLike, /) -> Tensor:
        """`self <= other`, element by element."""

    @binary("Greater", operator="greater")
    def __gt__(self, other: ArrayLike, /) -> Tensor:
        """`self > other`, element by element."""

    @binary("GreaterEqual", operator="greater_equal")
    def __ge__(self, other: ArrayLike, /) -> Tensor:
        """`self >= other`, element by element."""

    @named("pow")
    def __pow__(self, other: ArrayLike, /) -> Tensor:
        """`self ** other`."""
        return late.powers.pow(self, other) if type(other) is int or is_array_like(other) else NotImplemented

    @named("pow")
    def __rpow__(self, other: ArrayLike, /) -> Tensor:
        """`other ** self`."""
        if type(other) is float:
            return late.powers.pow(other, self)
        return as_left_would(other, late.powers.pow(other, self)) if is_array_like(other) else NotImplemented

    @named("divmod")
    def __divmod__(self, other: ArrayLike, /) -> tuple[Tensor, Tensor]:
        """`(self // other, self % other)`."""
        return late.elementwise.divmod(self, other) if is_array_like(other) else NotImplemented

    @named("divmod")
    def __rdivmod__(self, other: ArrayLike, /) -> tuple[Tensor, Tensor]:
        """`(other // self, other % self)`."""
        return late.elementwise.divmod(other, self) if is_array_like(other) else NotImplemented

    def __contains__(self, value: object, /) -> bool:
        """Whether any element equals `value`."""
        return is_array_like(value) and bool(late.reductions.any(self == value))
