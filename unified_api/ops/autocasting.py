"""`ua.autocast`: the array functions cast their own operands, by a setting that they look up.

So a tape or a trace sees ordinary casts, and nothing below this layer knows of mixed precision.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar

from unified_api.core import dtypes
from unified_api.core.context import AbstractContext, current_context
from unified_api.core.dtypes import DType
from unified_api.core.errors import bad_type
from unified_api.core.handle import Handle
from unified_api.core.op import op_of
from unified_api.core.scopes import Choice, Decorating
from unified_api.ops import late

P = ParamSpec("P")
R = TypeVar("R")

NARROWED = frozenset({dtypes.float32, *dtypes.HALVES})


class Casts:
    """The casts of one `autocast` block, which are shared: a weight that is used many times is cast once."""

    def __init__(self, dtype: DType) -> None:
        self.dtype = dtype
        self._cast = op_of("Cast", dtype=dtype)
        # By context and handle. An activation's cast must not outlive its use, so only some are held.
        self._made: weakref.WeakValueDictionary[Any, Handle] = weakref.WeakValueDictionary()
        self._held: dict[Any, Handle] = {}

    def of(self, x: Handle, holder: Any = None) -> Handle:
        """`x` in the narrow dtype. The result is kept until the block ends or `holder` has another."""
        if x.spec.dtype is self.dtype:
            return x
        ctx = current_context()
        key = weakref.ref(ctx), x.id
        cast = self._made.get(key)
        if cast is None or not _are_recorded_alike(ctx, x, cast):
            cast = self._made[key] = ctx.run(self._cast, (x,))[0]
        if holder is not None or ctx.is_tracing:
            self._held[holder or key] = cast
        return cast


def _are_recorded_alike(ctx: AbstractContext | None, x: Handle, cast: Handle) -> bool:
    """A tape that was paused at the cast, or began to watch `x` after it, needs a cast that it has seen."""
    while ctx is not None:
        tape = getattr(ctx, "tape", None)
        if tape is not None and tape.should_record((x,)) != tape.should_record((cast,)):
            return False
        ctx = getattr(ctx, "parent", None)
    return True


_casts: ContextVar[Casts | None] = ContextVar("autocast", default=None)
active_casts = _casts.get


class _Autocast(Choice[Any]):
    def _inside(self, outside: Casts | None) -> Casts | None:
        if self._value is None:
            return None
        return outside if outside is not None and outside.dtype is self._value else Casts(self._value)

    def _open(self) -> None:
        super()._open()


def autocast(dtype: Any, /) -> Decorating[None]:
    """Mixed precision for a `with` block, in this thread: `dtype` is bfloat16 or float16, or None to turn it off.

    Matrix products, convolutions and attention take and give `dtype`. Softmax, normalisations, losses and sums take
    and give float32. Variables and their gradients keep their dtype, and so do float64, complex and integer values.
    It holds inside `ua.function` and `ua.from_jax`, and it can decorate a function.

    >>> w = ua.Variable(ua.ones((3, 2)))
    >>> with ua.GradientTape() as tape, ua.autocast(ua.bfloat16):
    ...     h = ua.ones((4, 3)) @ w
    ...     loss = ua.mean(h)
    >>> print(h.dtype, loss.dtype, tape.gradient(loss, w).dtype)
    bfloat16 float32 float32
    """
    chosen = None if dtype is None else dtypes.as_dtype(dtype)
    if chosen is not None and chosen not in dtypes.HALVES:
        raise bad_type(f"dtype must be ua.bfloat16 or ua.float16, or None to turn autocast off; got {chosen}.")
    return _Autocast(_casts, chosen)


def autocast_dtype() -> DType | None:
    casts = active_casts()
    return casts and casts.dtype


def without_autocast(function: Callable[P, R]) -> Callable[P, R]:
    """A decorator for what must keep the dtypes that it is given: a backward pass, an update, a solver."""

    @functools.wraps(function)
    def run(*args: P.args, **kwargs: P.kwargs) -> R:
        if active_casts() is None:
            return function(*args, **kwargs)
        with autocast(None):
            return function(*args, **kwargs)

    return run


def product_operands(*operands: Any, floating: bool = False) -> list[late.Tensor]:
    """`promote`, for a product: under `autocast`, floats of up to 32 bits come in the narrow dtype."""
    casts = active_casts()
    if casts is None:
        return late.convert.promote(*operands, floating=floating)
    # Promoting first would widen a narrow activation, only to narrow it again.
    are_ready = all(type(x) in (late.Tensor, late.Variable) and x.dtype in NARROWED for x in operands)
    tensors = list(operands) if operands and are_ready else late.convert.promote(*operands, floating=floating)
    if tensors[0].dtype not in NARROWED:
        return tensors
    holders = [late.cell_of(x) if type(x) is late.Variable else None for x in operands]
    return [late.Tensor(casts.of(x.handle, holder)) for x, holder in zip(tensors, holders, strict=True)]


def kept_wide(x: late.Tensor) -> late.Tensor:
    """The operand of a sum, a softmax, a normalisation or a loss: under `autocast`, at least float32."""
    return x if active_casts() is None else late.convert.widened(x)


def was_narrowed(found: DType, wanted: DType) -> bool:
    """Whether `autocast` explains a mismatch. The value is then widened, so that what ran without it still runs."""
    return found is autocast_dtype() and wanted is dtypes.float32
