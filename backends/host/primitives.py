"""JAX's primitives on NumPy: by name, what makes a function of arrays from a primitive's inputs and parameters.

A maker raises NotImplementedError for parameters that it cannot honour.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from unified_api.backends.host import arrays, indexing, lax, random, reducing, sorting, special, threefry, windows
from unified_api.backends.host.arrays import HostArray, widened
from unified_api.core import dtypes

_Function = Callable[..., Any]
_combine: np.ufunc
PRIMITIVES: dict[str, Callable[..., _Function]] = {}


def _require(condition: Any) -> None:
    if not condition:
        raise NotImplementedError


def _add(name: str, function: _Function, *names: str, widens: bool = False) -> None:
    """`function` takes the inputs and then these parameters. With `widens` it sees 16-bit floats as float32."""

    def make(*inputs: Any, **params: Any) -> _Function:
        _require(all(key in params for key in names) and params.get("out_dtype") is None)
        # The other precisions are algorithms, which round differently.
        _require(isinstance(params.get("precision") or (), tuple))
        given = [params[key] for key in names]
        if widens and any(dtypes.is_half(x.dtype) for x in inputs):
            return lambda *xs: function(*map(widened, xs), *given)
        return (lambda *xs: function(*xs, *given)) if given else function

    PRIMITIVES[name] = make


def _maker(function: Callable[..., _Function]) -> None:
    PRIMITIVES[function.__name__.removeprefix("_")] = function


# Elementwise

_SAME_NAME = """add sub mul div neg abs sign square max min ceil floor eq ne lt le gt ge exp exp2 log
sqrt rsqrt cbrt sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh logistic conj real imag complex
is_finite shift_left shift_right_logical"""
for _name in _SAME_NAME.split():
    _add(_name, getattr(lax, _name), widens=True)
for _name in special.__all__:
    _add(_name, getattr(special, _name), widens=True)
for _name in ("and", "or", "xor", "not"):
    _add(_name, getattr(lax, f"bitwise_{_name}"))
for _name in ("copy", "stop_gradient", "name"):
    _add(_name, lambda x: x)


def _signed(x: HostArray) -> HostArray:
    return x.view(arrays.BITS_OF_SIZE[x.dtype.itemsize])


def _select_n(which: HostArray, *cases: HostArray) -> HostArray:
    return functools.reduce(lambda y, at: arrays.select(which >= at, cases[at], y), range(1, len(cases)), cases[0])


def _half_away_from_zero(x: HostArray) -> HostArray:
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


_add("add_any", np.add)
_add("nextafter", np.nextafter)
_add("pow", lambda x, y: np.power(x, y.astype(x.dtype)), widens=True)
_add("rem", lambda x, y: np.fmod(x, y) if dtypes.is_inexact(x.dtype) else np.where(y == 0, x, np.fmod(x, y)))
_add("integer_pow", lax.integer_pow, "y", widens=True)
_add("round", lambda x, to_even: np.rint(x) if to_even else _half_away_from_zero(x), "rounding_method", widens=True)
_add("clamp", lambda low, x, high: np.minimum(np.maximum(x, low), high))
_add("select_n", _select_n)
_add("shift_right_arithmetic", lambda x, y: np.right_shift(_signed(x), _signed(y)))
_add("convert_element_type", lax.convert_element_type, "new_dtype")
_add("bitcast_convert_type", lax.bitcast_convert_type, "new_dtype")
_add("optimization_barrier", lambda *xs: xs)

# Shapes and indices

_add("reshape", lambda x, to, order: (x.transpose(order) if order else x).reshape(to), "new_sizes", "dimensions")
_add("squeeze", lambda x, axes: x.squeeze(tuple(axes)), "dimensions")
_add("transpose", lax.transpose, "permutation")
_add("rev", lax.rev, "dimensions")
_add("broadcast_in_dim", lax.broadcast_in_dim, "shape", "broadcast_dimensions")
_add("iota", lax.broadcasted_iota, "dtype", "shape", "dimension")
_add("concatenate", lambda *xs: np.concatenate(xs[:-1], xs[-1]), "dimension")
_add("stack", lambda *xs: np.stack(xs[:-1], xs[-1]), "axis")
_add("unstack", lambda x, axis: list(np.moveaxis(x, axis, 0)), "axis")
_add("tile", np.tile, "reps")
_add("split", lax.split, "sizes", "axis")
_add("pad", lax.pad, "padding_config")
_add("slice", lax.slice, "start_indices", "limit_indices", "strides")
_add("dynamic_slice", lambda x, *rest: lax.dynamic_slice(x, rest[:-1], rest[-1], False), "slice_sizes")
_add("dynamic_update_slice", lambda x, update, *corner: lax.dynamic_update_slice(x, update, corner, False))
_add("gather", indexing.gather, "dimension_numbers", "slice_sizes", "mode", "fill_value")
for _name, _combine in {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
}.items():
    _add(f"scatter-{_name}", functools.partial(indexing.combined, _combine), "dimension_numbers", "mode")


@_maker
def _scatter(*inputs: Any, update_jaxpr: Any, dimension_numbers: Any, mode: Any, **params: Any) -> _Function:
    _require(update_jaxpr is None)
    return lambda x, indices, updates: indexing.scatter(x, indices, updates, dimension_numbers, mode)


# Along axes


def _extremum(combine: np.ufunc, x: Any, *, axes: Sequence[int], **params: Any) -> _Function:
    _require(x.size)  # XLA has an answer for no elements, and NumPy has none
    return lambda x: reducing.reduced(combine, x, tuple(axes))


_add("reduce_sum", lambda x, axes: reducing.total(x, tuple(axes)), "axes", widens=True)
for _name, _combine in {"max": np.maximum, "min": np.minimum}.items():
    PRIMITIVES[f"reduce_{_name}"] = functools.partial(_extremum, _combine)
    _add(f"arg{_name}", lambda x, axes, name=f"arg{_name}": getattr(x, name)(*axes), "axes", widens=True)
for _name, _combine in {"prod": np.multiply, "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}.items():
    _add(f"reduce_{_name}", lambda x, axes, by=_combine: by.reduce(x, tuple(axes), x.dtype), "axes", widens=True)
for _name in ("cumsum", "cumprod", "cummax", "cummin", "cumlogsumexp"):
    _add(_name, getattr(lax, _name), "axis", "reverse")
_add("top_k", sorting.top_k, "k", "axis")
_add("dot_general", lax.dot_general, "dimension_numbers", "precision", "preferred_element_type")


@_maker
def _sort(*inputs: Any, dimension: int, num_keys: int, **params: Any) -> _Function:
    def run(*xs: HostArray) -> Sequence[HostArray]:
        order = np.lexsort([widened(x) for x in reversed(xs[:num_keys])], dimension)
        return [np.take_along_axis(x, order, dimension) for x in xs]

    return run


# Windows

_LAYOUT = ("window_strides", "padding", "lhs_dilation", "rhs_dilation", "dimension_numbers")


@_maker
def _conv_general_dilated(x: Any, w: Any, *, preferred_element_type: Any, **params: Any) -> _Function:
    _require(x.ndim > 2 and isinstance(params["precision"] or (), tuple))
    dtype = x.dtype if preferred_element_type is None else preferred_element_type
    given = [params[key] for key in (*_LAYOUT, "feature_group_count", "batch_group_count")]
    return lambda x, w: windows.conv_general_dilated(x.astype(dtype, copy=False), w.astype(dtype, copy=False), *given)


def _pooling(combine: np.ufunc, identity: float, x: Any, **params: Any) -> _Function:
    _require({*params["base_dilation"], *params["window_dilation"]} == {1} and dtypes.is_inexact(x.dtype))
    given = [params[key] for key in ("window_dimensions", "window_strides", "padding")]
    return lambda x: windows.reduce_window(widened(x), identity, combine, *given)


PRIMITIVES["reduce_window_sum"] = functools.partial(_pooling, np.add, 0)
PRIMITIVES["reduce_window_max"] = functools.partial(_pooling, np.maximum, -math.inf)
PRIMITIVES["reduce_window_min"] = functools.partial(_pooling, np.minimum, math.inf)

# Random keys, each of which is one uint64 here


def _for_each_key(function: Callable[..., Any], dtype: Any, shape: Sequence[int] = ()) -> _Function:
    def run(*xs: HostArray) -> HostArray:
        keys, *others = np.broadcast_arrays(*xs)
        rows = zip(*[x.reshape(-1).tolist() for x in (keys, *others)], strict=True)
        found = [function((key >> 32, key & threefry.WORD), *rest) for key, *rest in rows]
        return (
            np.array(found, dtype).reshape(*keys.shape, *shape) if shape else np.array(found, dtype).reshape(keys.shape)
        )

    return run


def _packed(key: threefry.Key) -> int:
    return key[0] << 32 | key[1]


_add("random_seed", lambda seeds: (seeds.astype(np.uint32) if seeds.dtype.itemsize <= 4 else seeds).astype(np.uint64))
_add("random_wrap", lambda data: data[..., 0].astype(np.uint64) << 32 | data[..., 1])
_add("random_unwrap", lambda keys: np.stack([keys >> 32, keys], -1))
_add("random_fold_in", _for_each_key(lambda key, data: _packed(random.fold_in(key, data)), np.uint64))


@_maker
def _random_split(keys: Any, *, shape: Sequence[int], **params: Any) -> _Function:
    return _for_each_key(lambda key: [*map(_packed, random.split(key, math.prod(shape)))], np.uint64, shape)


@_maker
def _random_bits(keys: Any, *, bit_width: int, shape: tuple[int, ...], **params: Any) -> _Function:
    dtype = np.dtype(f"uint{bit_width}")
    draw = _for_each_key(lambda key: random.bits(key, shape, dtype), dtype, shape)
    # From JAX 0.12 on it gives a list, with an array for each stream.
    _require(params.get("num_streams", 1) == 1)
    return (lambda keys: [draw(keys)]) if "num_streams" in params else draw
