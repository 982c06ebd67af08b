"""Random numbers. A generator is a variable that holds a key; the ops that draw from a key are pure."""

from __future__ import annotations

import contextvars
import secrets
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from unified_api.core import dtypes
from unified_api.core.cell import StateCell
from unified_api.core.context import AbstractContext, current_context, use_context
from unified_api.core.dtypes import DType
from unified_api.core.errors import bad_type, bad_value
from unified_api.core.handle import Handle, NDArray, literal
from unified_api.core.op import Op, op_of
from unified_api.core.spec import Shape
from unified_api.core.upstream import stateful_op
from unified_api.ops.arguments import as_int, as_shape, one_axis
from unified_api.ops.convert import ArrayLike, apply, as_floating, as_tensor, as_weak_as, to_handle
from unified_api.ops.distributions import Distributions
from unified_api.ops.steering import require_of_arguments
from unified_api.ops.tensor import Tensor, box
from unified_api.ops.variable import Variable, cell_of, variable_of

# `vmap` knows a generator's state by this name.
STATE_NAME = "random_state"
_NEXT_STATE = op_of("NextRandomState")
# Reading a state and advancing it are one step, or two threads could draw the same numbers.
_LOCK = threading.RLock()


class Generator(Distributions):
    """A stream of random numbers, with `jax.random`'s functions as methods that need no key.

    `seed` is an integer of up to 64 bits or a JAX key; without one, the operating system supplies it.

    >>> generator = ua.random.Generator(0)
    >>> generator.randint((4,), 0, 10)
    Tensor([2, 2, 6, 5], dtype=int32)
    """

    _draws_begun = 0

    def __init__(self, seed: Any = None) -> None:
        self.state = Variable(_first_state(seed), trainable=False, name=STATE_NAME)

    def __repr__(self) -> str:
        return f"Generator(state={self.state})"

    def seed(self, seed: Any = None) -> None:
        """Starts the stream again from `seed`, for compiled functions too.

        >>> generator = ua.random.Generator()
        >>> generator.seed(0)
        >>> generator.randint((4,), 0, 10)
        Tensor([2, 2, 6, 5], dtype=int32)
        """
        self.state.assign(_first_state(seed))

    def _draw(self, op: Op, *inputs: Handle) -> Tensor:
        ctx, cell = current_context(), cell_of(self.state)
        with _LOCK:
            # A signal handler may draw between the read and the assignment, which then sets the stream back to
            # states that it has used. So this draw is made again, once for each of those.
            owed = 1
            while owed:
                own = self._draws_begun = self._draws_begun + 1
                state = ctx.read(cell)
                # The draw comes first, so that one which is refused leaves the stream where it was.
                drawn = ctx.run(op, (state, *inputs))[0]
                ctx.assign(cell, ctx.run(_NEXT_STATE, (state,))[0])
                owed += self._draws_begun - own - 1
        return box(drawn)

    def key(self) -> Tensor:
        """A tensor that holds a fresh JAX key; `.jax()` takes it out.

        >>> jax.random.normal(ua.random.Generator(0).key().jax(), (2,)).shape
        (2,)
        """
        return self._draw(op_of("StatelessRandomKey"))

    def normal(self, shape: Any = (), dtype: Any = None) -> Tensor:
        """Draws of this `shape` and `dtype` from the standard normal distribution.

        >>> ua.random.Generator(0).normal((2,))
        Tensor([-2.4425, -2.0357], dtype=float32)
        """
        return self._draw(op_of("StatelessRandomNormal", shape=as_shape(shape), dtype=_dtype_or(dtype, float)))

    def uniform(self, shape: Any = (), dtype: Any = None, minval: ArrayLike = 0.0, maxval: ArrayLike = 1.0) -> Tensor:
        """Draws of this `shape` and `dtype`, evenly from `[minval, maxval)`. It is differentiable by the bounds.

        >>> ua.random.Generator(0).uniform((2,), maxval=10)
        Tensor([0.0729, 0.2089], dtype=float32)
        """
        dtype = _dtype_or(dtype, float)
        if dtypes.kind(dtype) != dtypes.FLOATING:
            raise bad_type(f"dtype must be a real floating one; got {dtype}. For integers use randint.")
        if _is_number(minval) and _is_number(maxval) and not minval <= maxval:
            raise bad_value(f"minval must not exceed maxval; got {minval} and {maxval}.")
        op = op_of("StatelessRandomUniform", shape=as_shape(shape))
        low, high = to_handle(minval, dtype), to_handle(maxval, dtype)
        if not (_is_number(minval) and _is_number(maxval)):
            width = box(high) - box(low)  # if it is not finite, neither is the draw
            require_of_arguments(~((width < 0) & (width > -np.inf)), "minval must not exceed maxval.")
        return self._draw(op, low, high)

    def randint(self, shape: Any, minval: ArrayLike, maxval: ArrayLike, dtype: Any = None) -> Tensor:
        """Integers of this `shape` and `dtype`, drawn evenly from `[minval, maxval)`.

        >>> ua.random.Generator(0).randint((4,), 0, 10)
        Tensor([2, 2, 6, 5], dtype=int32)
        """
        dtype = _dtype_or(dtype, int)
        if not dtypes.is_integer(dtype):
            raise bad_type(f"dtype must be an integer one; got {dtype}. For floats use uniform.")
        if _is_number(minval) and _is_number(maxval) and not minval < maxval:
            raise bad_value(f"minval must be less than maxval, which is excluded; got {minval} and {maxval}.")
        op = op_of("StatelessRandomUniformInt", shape=as_shape(shape), dtype=dtype)
        low, high = _integer_bound(minval, dtype), _integer_bound(maxval, dtype)
        if not (_is_number(minval) and _is_number(maxval)):
            require_of_arguments(box(low) < box(high), "minval must be less than maxval, which is excluded.")
        return self._draw(op, low, high)

    def bernoulli(self, p: ArrayLike = 0.5, shape: Any = None, mode: str = "low") -> Tensor:
        """Booleans that are true with probability `p`, by default in its `shape`. Under about 1e-5, use `mode="high"`.

        >>> ua.random.Generator(0).bernoulli(0.5, (4,))
        Tensor([ True,  True, False,  True], dtype=bool)
        """
        if _is_number(p) and not 0 <= p <= 1:
            raise bad_value(f"p must be a probability, from 0 to 1; got {p}.")
        op = op_of("StatelessRandomBernoulli", shape=_optional_shape(shape), mode=_checked_mode(mode))
        chance = to_handle(p, dtypes.float32)
        if not _is_number(p):
            require_of_arguments((box(chance) >= 0) & (box(chance) <= 1), "p must be a probability, from 0 to 1.")
        return self._draw(op, chance)

    def categorical(
        self, logits: ArrayLike, axis: int = -1, shape: Any = None, replace: bool = True, mode: str | None = None
    ) -> Tensor:
        """Indices along `axis`, drawn with the probabilities `softmax(logits, axis)`.

        `shape` is that of the result; by default one index is drawn for each row. With `replace=False` no row gives an
        index twice. For probabilities under about 1e-5, use `mode="high"`.

        >>> ua.random.Generator(0).categorical([0.0, 1.0, -ua.inf], shape=(4,))
        Tensor([1, 1, 1, 0], dtype=int32)
        """
        logits = as_floating(logits)
        op = op_of(
            "StatelessMultinomial",
            axis=one_axis(axis, logits.ndim),
            shape=_optional_shape(shape),
            replace=bool(replace),
            mode=_checked_mode(mode or "low"),
            dtype=dtypes.default_int(),
        )
        return self._draw(op, logits.handle)

    def permutation(self, x: ArrayLike, axis: int = 0, independent: bool = False) -> Tensor:
        """`x` shuffled along `axis`, each slice on its own if `independent`. An integer stands for `arange(x)`.

        Each element's gradient goes back to where it came from.

        >>> ua.random.Generator(0).permutation(4)
        Tensor([0, 3, 1, 2], dtype=int32)
        """
        if _is_number(x) or getattr(x, "ndim", None) == 0:
            count = as_int(x, "a 0-d x")
            if count < 0:
                raise bad_value(f"the number of elements must not be negative; got {count}.")
            one_axis(axis, 1)
            x = np.arange(count, dtype=dtypes.default_int())
        x = as_tensor(x)
        op = op_of("StatelessShuffle", axis=one_axis(axis, x.ndim), independent=bool(independent))
        return as_weak_as(x, self._draw(op, x.handle))


def _first_state(seed: Any) -> NDArray | Tensor:
    if hasattr(seed, "dtype") and not isinstance(seed.dtype, np.dtype):
        return apply(op_of("RandomStateOfKey"), as_tensor(seed))
    number = secrets.randbits(64) if seed is None else as_int(seed, "the seed")
    if not -(2**63) <= number < 2**64:
        raise bad_value(f"the seed must fit in 64 bits; got {number}.")
    return np.array(divmod(number % 2**64, 2**32), np.uint32)


def _is_number(value: Any) -> bool:
    return dtypes.scalar_kind(value) is not None


def _dtype_or(dtype: Any, default: type) -> DType:
    return dtypes.as_dtype(default if dtype is None else dtype)


def _optional_shape(shape: Any) -> Shape | None:
    return None if shape is None else as_shape(shape)


def _checked_mode(mode: str) -> str:
    if mode not in ("low", "high"):
        raise bad_value(f'mode must be "low" or "high"; got {mode!r}.')
    return mode


def _integer_bound(bound: ArrayLike, dtype: DType) -> Handle:
    if not _is_number(bound):
        return to_handle(bound)
    number, limits = as_int(bound, "a bound"), np.iinfo(dtype)
    if not limits.min <= number <= limits.max + 1:
        raise bad_value(f"the bound {number} lies outside {dtype}; pass a wider dtype.")
    # An upper bound may be one more than the result's dtype holds.
    holders = (dtypes.int32, dtypes.uint32, dtypes.int64, dtypes.uint64)
    return literal(number, next((x for x in holders if np.iinfo(x).min <= number <= np.iinfo(x).max), dtypes.uint64))


_default: list[Generator] = []


def default_generator() -> Generator:
    """The generator behind the functions of `ua.random`. Until `seed` is called, it is seeded at random.

    >>> ua.random.default_generator().normal((2,)).shape
    (2,)
    """
    if not _default:
        # It belongs to no trace or transform, whichever is the first to draw from it.
        state = contextvars.Context().run(lambda: current_context().constant(_first_state(None)))
        cell = StateCell(state.spec, name=STATE_NAME)
        cell.value = state
        generator = object.__new__(Generator)
        generator.state = variable_of(cell)
        # Of two threads that get here together, both go on with the first.
        _default.append(generator)
    return _default[0]


def seed(seed: Any = None) -> None:
    """Starts the default generator again from `seed`, for compiled functions too.

    >>> ua.random.seed(0)
    >>> ua.random.randint((4,), 0, 10)
    Tensor([2, 2, 6, 5], dtype=int32)
    """
    default_generator().seed(seed)


def key() -> Tensor:
    """A tensor that holds a fresh JAX key; `.jax()` takes it out.

    >>> jax.random.normal(ua.random.key().jax(), (2,)).shape
    (2,)
    """
    return default_generator().key()


def normal(shape: Any = (), dtype: Any = None) -> Tensor:
    """Draws of this `shape` and `dtype` from the standard normal distribution.

    >>> ua.random.normal((2, 3)).shape
    (2, 3)
    """
    return default_generator().normal(shape, dtype)


def uniform(shape: Any = (), dtype: Any = None, minval: ArrayLike = 0.0, maxval: ArrayLike = 1.0) -> Tensor:
    """Draws of this `shape` and `dtype`, evenly from `[minval, maxval)`. It is differentiable by the bounds.

    >>> ua.all(ua.random.uniform((3,), minval=2, maxval=3) >= 2)
    Tensor(True, dtype=bool)
    """
    return default_generator().uniform(shape, dtype, minval, maxval)


def randint(shape: Any, minval: ArrayLike, maxval: ArrayLike, dtype: Any = None) -> Tensor:
    """Integers of this `shape` and `dtype`, drawn evenly from `[minval, maxval)`.

    >>> ua.all(ua.random.randint((3,), 1, 7) < 7)
    Tensor(True, dtype=bool)
    """
    return default_generator().randint(shape, minval, maxval, dtype)


def bernoulli(p: ArrayLike = 0.5, shape: Any = None, mode: str = "low") -> Tensor:
    """Booleans that are true with probability `p`, by default in its `shape`. Under about 1e-5, use `mode="high"`.

    >>> ua.random.bernoulli([0.0, 1.0])
    Tensor([False,  True], dtype=bool)
    """
    return default_generator().bernoulli(p, shape, mode)


def categorical(
    logits: ArrayLike, axis: int = -1, shape: Any = None, replace: bool = True, mode: str | None = None
) -> Tensor:
    """Indices along `axis`, drawn with the probabilities `softmax(logits, axis)`.

    `shape` is that of the result; by default one index is drawn for each row. With `replace=False` no row gives an
    index twice. For probabilities under about 1e-5, use `mode="high"`.

    >>> ua.random.categorical([[-ua.inf, 0.0], [0.0, -ua.inf]])
    Tensor([1, 0], dtype=int32)
    """
    return default_generator().categorical(logits, axis, shape, replace, mode)


def permutation(x: ArrayLike, axis: int = 0, independent: bool = False) -> Tensor:
    """`x` shuffled along `axis`, each slice on its own if `independent`. An integer stands for `arange(x)`.

    Each element's gradient goes back to where it came from.

    >>> ua.sort(ua.random.permutation(4))
    Tensor([0, 1, 2, 3], dtype=int32)
    """
    return default_generator().permutation(x, axis, independent)


@stateful_op("RandomUniform")
def _random_uniform(ctx: AbstractContext, *, shape: Any, dtype: Any = None) -> Sequence[Handle]:
    with use_context(ctx):
        return [uniform(shape, dtype).handle]
