"""Activations, with the names and signatures of `jax.nn`, and its gradients at their kinks."""

# mypy: disable-error-code="empty-body"

from __future__ import annotations

import math

from unified_api.core import dtypes
from unified_api.core.errors import bad_value
from unified_api.core.op import IDENTITY, op_of
from unified_api.ops.arguments import one_axis
from unified_api.ops.autocasting import autocast_dtype, product_operands
from unified_api.ops.convert import ArrayLike, apply, as_floating, as_tensor, cast, promote, widened
from unified_api.ops.elementwise import abs, clip, divide
from unified_api.ops.factories import unary
from unified_api.ops.joining import split
from unified_api.ops.logic import where
from unified_api.ops.powers import hypot, sqrt, square
from unified_api.ops.tensor import Tensor
from unified_api.ops.transcendental import exp, expm1, log, log1p, logaddexp, tanh

# The approximate GELU is x * sigmoid(GELU_LINEAR * x + GELU_CUBIC * x ** 3).
GELU_LINEAR = 2 * math.sqrt(2 / math.pi)
GELU_CUBIC = 0.044715 * GELU_LINEAR
# Further from zero, either GELU is exactly a straight line even in float64, and powers of x could overflow.
GELU_FLAT_BEYOND = 40.0

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


@unary("Relu", floating=False)
def relu(x: ArrayLike, /) -> Tensor:
    """`max(x, 0)`. Its gradient at 0 is 0.

    >>> ua.nn.relu([-1.0, 2.0])
    Tensor([0., 2.], dtype=float32)
    """


@unary("Sigmoid")
def sigmoid(x: ArrayLike, /) -> Tensor:
    """`1 / (1 + exp(-x))`.

    >>> ua.nn.sigmoid([0.0, 2.0])
    Tensor([0.5   , 0.8808], dtype=float32)
    """


def bias_add(x: ArrayLike, bias: ArrayLike, *, data_format: str = "NHWC") -> Tensor:
    """Adds the vector `bias` along the channels of `x`: its last axis, or axis 1 if `data_format` is "NCHW".

    >>> ua.nn.bias_add(ua.zeros((1, 2)), [1.0, 2.0])
    Tensor([[1., 2.]], dtype=float32)
    """
    is_plain = type(x) is Tensor and isinstance(bias, Tensor) and x.handle.spec.dtype is bias.dtype
    # Under autocast, the bias of a narrow product is narrowed too.
    operands = product_operands if type(x) is Tensor and x.dtype is autocast_dtype() else promote
    return apply(op_of("BiasAdd", data_format=data_format), *((x, bias) if is_plain else operands(x, bias)))


def identity(x: ArrayLike) -> Tensor:
    """`x`, for a layer that has no activation.

    >>> ua.nn.identity([-1.0, 2.0])
    Tensor([-1.,  2.], dtype=float32)
    """
    return apply(IDENTITY, as_tensor(x))


def gelu(x: ArrayLike, approximate: bool = True) -> Tensor:
    """`x * ndtr(x)`; with `approximate`, as by default, its approximation with a tanh.

    >>> ua.nn.gelu([-1.0, 2.0])
    Tensor([-0.1588,  1.9546], dtype=float32)
    """
    return apply(op_of("Gelu", approximate=bool(approximate)), as_floating(x))


def relu6(x: ArrayLike) -> Tensor:
    """`min(max(x, 0), 6)`. Its gradient at 0 and at 6 is 0.

    >>> ua.nn.relu6([-1.0, 2.0, 7.0])
    Tensor([0., 2., 6.], dtype=float32)
    """
    x = as_tensor(x)
    return where(x >= 6, 6, relu(x))


def leaky_relu(x: ArrayLike, negative_slope: ArrayLike = 0.01) -> Tensor:
    """`x` from 0 upwards, and `negative_slope * x` below. Its gradient at 0 is 1.

    >>> ua.nn.leaky_relu([-1.0, 2.0])
    Tensor([-0.01,  2.  ], dtype=float32)
    """
    tensor, one, slope = promote(as_floating(x), 1, negative_slope)
    # Selecting the slope, not the result, spares the tape a mask through the layers behind.
    return tensor * where(tensor >= 0, one, slope)


def elu(x: ArrayLike, alpha: ArrayLike = 1.0) -> Tensor:
    """`x` above 0, else `alpha * (exp(x) - 1)`.

    >>> ua.nn.elu([-1.0, 2.0])
    Tensor([-0.6321,  2.    ], dtype=float32)
    """
    x = as_floating(x)
    is_positive = x > 0
    return where(is_positive, x, expm1(where(is_positive, 0, x)) * alpha)


def celu(x: ArrayLike, alpha: ArrayLike = 1.0) -> Tensor:
    """`x` above 0, else `alpha * (exp(x / alpha) - 1)`.

    >>> ua.nn.celu([-1.0, 2.0], 2.0)
    Tensor([-0.7869,  2.    ], dtype=float32)
    """
    x = as_floating(x)
    is_positive = x > 0
    return where(is_positive, x, expm1(where(is_positive, 0, x) / alpha) * alpha)


def selu(x: ArrayLike) -> Tensor:
    """The `elu` of `x` that is scaled to keep a mean of 0 and a variance of 1.

    >>> ua.nn.selu([-1.0, 2.0])
    Tensor([-1.1113,  2.1014], dtype=float32)
    """
    return _SELU_SCALE * elu(x, _SELU_ALPHA)


def softplus(x: ArrayLike) -> Tensor:
    """`log(1 + exp(x))`.

    >>> ua.nn.softplus([-1.0, 2.0])
    Tensor([0.3133, 2.1269], dtype=float32)
    """
    return logaddexp(as_floating(x), 0)


def log_sigmoid(x: ArrayLike) -> Tensor:
    """`log(sigmoid(x))`.

    >>> ua.nn.log_sigmoid([-1.0, 2.0])
    Tensor([-1.3133, -0.1269], dtype=float32)
    """
    return -softplus(-as_floating(x))


def silu(x: ArrayLike) -> Tensor:
    """`x * sigmoid(x)`.

    >>> ua.nn.silu([-1.0, 2.0])
    Tensor([-0.2689,  1.7616], dtype=float32)
    """
    x = as_floating(x)
    wide = widened(x)
    return cast(wide * sigmoid(wide), x.dtype)


def mish(x: ArrayLike) -> Tensor:
    """`x * tanh(softplus(x))`.

    >>> ua.nn.mish([-1.0, 2.0])
    Tensor([-0.3034,  1.944 ], dtype=float32)
    """
    x = as_floating(x)
    wide = widened(x)
    return cast(wide * tanh(softplus(wide)), x.dtype)


def soft_sign(x: ArrayLike) -> Tensor:
    """`x / (1 + abs(x))`.

    >>> ua.nn.soft_sign([-1.0, 3.0])
    Tensor([-0.5 ,  0.75], dtype=float32)
    """
    x = as_floating(x)
    if dtypes.is_complex(x.dtype):
        return divide(x, 1 + abs(x))
    sign = cast(where(x < 0, -1, 1), x.dtype)
    rest = 1 / (1 + sign * x)
    # Far from zero, the two terms of a quotient's gradient would cancel.
    return where(rest < 0.5, sign * (1 - rest), x * rest)


def squareplus(x: ArrayLike, b: ArrayLike = 4) -> Tensor:
    """`(x + sqrt(x ** 2 + b)) / 2`.

    >>> ua.nn.squareplus([0.0, 1.5])
    Tensor([1., 2.], dtype=float32)
    """
    x, b = promote(x, b, floating=True)
    is_negative = x < 0
    # On the left that sum would cancel; the values at x and -x multiply to b / 4.
    right = 0.5 * where(is_negative, -x, x) + 0.5 * hypot(x, sqrt(b))
    return where(is_negative, 0.25 * b / right, right)


def sparse_plus(x: ArrayLike) -> Tensor:
    """0 up to -1, `x` from 1, and `(x + 1) ** 2 / 4` between.

    >>> ua.nn.sparse_plus([-2.0, 0.0, 2.0])
    Tensor([0.  , 0.25, 2.  ], dtype=float32)
    """
    x = as_floating(x)
    return where(x <= -1, 0, where(x >= 1, x, square(x + 1) / 4))


def sparse_sigmoid(x: ArrayLike) -> Tensor:
    """The slope of `sparse_plus`: `clip(x + 1, 0, 2) / 2`.

    >>> ua.nn.sparse_sigmoid([-2.0, 0.0, 2.0])
    Tensor([0. , 0.5, 1. ], dtype=float32)
    """
    return 0.5 * clip(as_floating(x) + 1, 0, 2)


def hard_sigmoid(x: ArrayLike) -> Tensor:
    """`relu6(x + 3) / 6`.

    >>> ua.nn.hard_sigmoid([-4.0, 0.0, 4.0])
    Tensor([0. , 0.5, 1. ], dtype=float32)
    """
    return relu6(as_floating(x) + 3) / 6


def hard_silu(x: ArrayLike) -> Tensor:
    """`x * hard_sigmoid(x)`.

    >>> ua.nn.hard_silu([-1.0, 4.0])
    Tensor([-0.3333,  4.    ], dtype=float32)
    """
    tensor = as_floating(x)
    return tensor * hard_sigmoid(tensor)


def hard_tanh(x: ArrayLike) -> Tensor:
    """`x` held within -1 and 1. Its gradient at both is 1.

    >>> ua.nn.hard_tanh([-2.0, 0.5, 2.0])
    Tensor([-1. ,  0.5,  1. ], dtype=float32)
    """
    x = as_tensor(x)
    return where(x > 1, 1, where(x < -1, -1, x))


def log1mexp(x: ArrayLike) -> Tensor:
    """`log(1 - exp(-x))`, accurate for all positive `x`.

    >>> ua.nn.log1mexp([0.5, 2.0])
    Tensor([-0.9328, -0.1454], dtype=float32)
    """
    x = as_floating(x)
    return where(x < math.log(2), log(-expm1(-x)), log1p(-exp(-x)))


def glu(x: ArrayLike, axis: int = -1) -> Tensor:
    """The first half of `x` along `axis`, times the sigmoid of the second.

    >>> ua.nn.glu([3.0, 0.0])
    Tensor([1.5], dtype=float32)
    """
    x = as_floating(x)
    axis = one_axis(axis, x.ndim)
    if x.shape[axis] % 2:
        raise bad_value(f"axis {axis} must have an even size, to be halved; got shape {x.shape}.")
    values, gates = split(x, 2, axis=axis)
    return values * sigmoid(gates)


swish = silu
hard_swish = hard_silu
