"""Kernels of comparisons, logic and selection."""

from __future__ import annotations

import numpy as np

from unified_api.backends.host import arrays
from unified_api.backends.kernels.elementwise import binary, real_only
from unified_api.backends.kernels.namespaces import lax, xp
from unified_api.backends.kernels.table import (
    EVERY_DTYPE,
    Array,
    Directly,
    HostFunction,
    broadcast,
    host_version,
    kernel,
    require_same_dtype,
)
from unified_api.core import dtypes
from unified_api.core.errors import InvalidTypeError
from unified_api.core.spec import Spec

binary("Equal", lax.eq)
binary("NotEqual", lax.ne)
binary("Less", xp.less)
binary("LessEqual", xp.less_equal)
binary("Greater", xp.greater)
binary("GreaterEqual", xp.greater_equal)
binary("LogicalAnd", xp.logical_and)
binary("LogicalOr", xp.logical_or)
kernel("LogicalNot", host=Directly(np.logical_not, EVERY_DTYPE))(lambda x: xp.logical_not(x))
kernel("IsFinite", host=Directly(np.isfinite, EVERY_DTYPE))(lambda x: xp.isfinite(x))
kernel("IsInf")(lambda x: xp.isinf(x))
kernel("IsNan", host=Directly(np.isnan, EVERY_DTYPE))(lambda x: xp.isnan(x))
kernel("SignBit")(lambda x: xp.signbit(real_only(x)))


def _bits(x: Array) -> Array:
    if dtypes.is_inexact(x.dtype):
        raise InvalidTypeError("the input must be integer or boolean; to combine comparisons, put each in brackets")
    return x


def _integers(x: Array) -> Array:
    if not dtypes.is_integer(x.dtype):
        raise InvalidTypeError("only integers can be shifted; cast the inputs first")
    return x


binary("BitwiseAnd", lambda x, y: lax.bitwise_and(_bits(x), y))
binary("BitwiseOr", lambda x, y: lax.bitwise_or(_bits(x), y))
binary("BitwiseXor", lambda x, y: lax.bitwise_xor(_bits(x), y))
kernel("Invert")(lambda x: lax.bitwise_not(_bits(x)))
binary("LeftShift", lambda x, y: lax.shift_left(_integers(x), y))
binary("RightShift", lambda x, y: xp.right_shift(_integers(x), y))


@kernel("Select")
def select(condition: Array, x: Array, y: Array) -> Array:
    require_same_dtype(x, y)
    if condition.dtype != dtypes.bool_:
        raise TypeError(f"the condition must have the dtype bool, not {condition.dtype}")
    return lax.select(*broadcast(condition, x, y))


@host_version("Select", any_size=True)
def _select_on_host(condition: Spec, x: Spec, y: Spec) -> HostFunction | None:
    if condition.dtype is not dtypes.bool_ or x.dtype is not y.dtype or x.dtype not in EVERY_DTYPE:
        return None
    return np.where if max(condition.size, x.size, y.size) < arrays.SMALL else arrays.select
