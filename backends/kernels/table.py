"""The one table from op type to kernel, and what kernels share."""

from __future__ import annotations

import dataclasses
import difflib
import functools
import math
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, TypeAlias, TypeVar

import jax
import numpy as np

from unified_api.backends.host import arrays as host_arrays
from unified_api.backends.kernels.namespaces import is_on_host, lax, on_numpy
from unified_api.backends.kernels.requirements import Requirement
from unified_api.core import dtypes
from unified_api.core.backend import backend
from unified_api.core.errors import AlreadyExistsError, InvalidTypeError, NotFoundError
from unified_api.core.spec import Spec, spec_of

Array: TypeAlias = jax.Array
_Function = TypeVar("_Function", bound=Callable[..., Any])
# A function of NumPy arrays that does an op's work, and what makes one from the op's input specs and attributes.
HostFunction: TypeAlias = Callable[..., Any]
HostVersion: TypeAlias = Callable[..., HostFunction | None]

FLOATS = frozenset({dtypes.float32, dtypes.float64})
REALS = frozenset({*dtypes.SIGNED, *dtypes.UNSIGNED, *dtypes.REAL_FLOATING})
EVERY_DTYPE = frozenset(dtypes.ALL)
_MOST_ELEMENTS_TRIED = 1 << 17


@dataclass(frozen=True)
class Kernel:
    """How to compute an op: `function(*arrays, **attrs)` gives an array or a sequence of them.

    A kernel states every dtype, since it may run with JAX's x64 on or off. It rejects bad shapes and
    dtypes by raising ValueError or TypeError, to which the op's name and inputs are added.
    """

    function: Callable[..., Any]
    # `check(*handles, **attrs)` rejects bad values, such as an index out of range. It runs at the call
    # wherever the inputs in `checked` have values, so it costs a flush when those are computed.
    check: Callable[..., None] | None = None
    # `checked(*specs, **attrs)`: the positions of the inputs whose values `check` reads; maybe none.
    checked: Callable[..., Sequence[int]] = lambda *specs, **attrs: ()
    # `requires(*specs, **attrs)`: what `check` checks, for a trace to test when its program runs. It is asked only
    # where `checked` names inputs.
    requires: Callable[..., Sequence[Requirement]] = lambda *specs, **attrs: ()
    # `forwards(input_count, **attrs)`: the inputs that the op returns unchanged. Such an op costs nothing.
    forwards: Callable[..., Sequence[int]] | None = None
    # `infer(*specs, **attrs)`: output specs that are known already, as a graph's are.
    infer: Callable[..., Sequence[Spec]] | None = None
    has_effects: bool = False
    # A user's own JAX code, which may do any amount of work on small inputs.
    is_foreign: bool = False
    # `function`, if it is written with `xp` and `lax` alone and so runs on NumPy arrays too.
    portable: Callable[..., Any] | None = None
    # `host(*specs, **attrs)`: a version for the host alone, or None where it has none for these inputs.
    host: HostVersion | None = None
    # Whether the function that `host` gives serves all inputs of the same families, because it keeps no size of theirs.
    any_size: bool = False
    # Whether that function raises IndexError or ZeroDivisionError wherever `check` raises, and so can stand for it.
    host_checks: bool = False
    # Whether the result has the shape that the inputs broadcast to, and a dtype that depends on theirs alone.
    is_elementwise: bool = False
    # `in_place(*specs, **attrs)`: the same, but its function only prepares to write the result into the first input,
    # which must be writable and C-contiguous. It gives the write, one call into C, or None if it cannot be done so.
    in_place: HostVersion = lambda *specs, **attrs: None
    # The host's time for each byte of the inputs and outputs, as a multiple of an addition's.
    slowness: float = 1

    @property
    def takes_any_size(self) -> bool:
        return self.any_size or (self.host is None and self.portable is not None)

    def on_host(self, /, *specs: Spec, **attrs: Any) -> HostFunction | None:
        """The op as a function of NumPy arrays of these specs, or None if only XLA can run it.

        Shapes and dtypes are exactly those of `function`. What that rejects, this or its result rejects too.
        """
        if self.host is not None and (found := self.host(*specs, **attrs)) is not None:
            return functools.partial(self._despite_bad_values, found, attrs) if self.host_checks else found
        for spec in specs:
            if spec.dtype not in EVERY_DTYPE:
                return None
        if self.portable is not None:
            return on_numpy(self.portable, **attrs)
        if self.forwards or self.has_effects or (self.infer and not self.is_foreign):
            return None
        return backend.jax_on_host(lambda *arrays: self.function(*arrays, **attrs), specs, needs_64_bits(specs, attrs))

    def specs_by_a_trial(self, specs: Sequence[Spec], attrs: Mapping[str, Any]) -> tuple[Spec, ...] | None:
        """The outputs' specs, from a run on zeros. For small inputs that is many times quicker than asking JAX.

        None if JAX must be asked after all, or must word the error.
        """
        if not (self.host and self.any_size and _stays_small(specs, attrs)):
            return None
        try:
            if (function := self.host(*specs, **attrs)) is None:
                return None
            with np.errstate(all="ignore"):
                result = function(*[np.zeros(spec.shape, spec.dtype) for spec in specs])
        except (TypeError, ValueError, IndexError, ZeroDivisionError):
            return None
        return tuple([spec_of(y.shape, y.dtype) for y in (result if isinstance(result, tuple | list) else [result])])

    def _despite_bad_values(self, function: HostFunction, attrs: Mapping[str, Any], *arrays: Any) -> Any:
        """In a graph no check stops the op, and the kernel marks what a bad value spoils."""
        try:
            return function(*arrays)
        except (IndexError, ZeroDivisionError):
            assert self.portable is not None
            return on_numpy(self.portable, **attrs)(*arrays)


def _stays_small(specs: Sequence[Spec], attrs: Mapping[str, Any]) -> bool:
    """A result is at most its inputs broadcast together, once for each index; or of the shape that the op names."""
    named = attrs.get("shape") or ()
    if not isinstance(named, tuple) or any(type(size) is not int for size in (*named, *[x.size for x in specs])):
        return False  # under jax.export a size is a symbol
    extent = math.prod(map(max, zip_longest(*[spec.shape[::-1] for spec in specs], fillvalue=1)))
    indices = math.prod([spec.size or 1 for spec in specs if dtypes.is_integer(spec.dtype)])
    is_small = max(extent * indices, abs(math.prod(named)), *[spec.size for spec in specs]) <= _MOST_ELEMENTS_TRIED
    return is_small and all(spec.dtype in EVERY_DTYPE for spec in specs)


def needs_64_bits(specs: Sequence[Spec], attrs: Mapping[str, Any]) -> bool:
    stated = [value for value in attrs.values() if isinstance(value, np.dtype)]
    return any(map(dtypes.is_wide, [*stated, *[spec.dtype for spec in specs]]))


KERNELS: dict[str, Kernel] = {}


def kernel(op_type: str, *, portable: bool = True, **options: Any) -> Callable[[_Function], _Function]:
    """Registers a kernel. One that uses JAX other than through `xp` and `lax` must say `portable=False`."""
    options.setdefault("slowness", 1 if portable and not options.get("is_foreign") else 10)
    if isinstance(options.get("host"), Directly):
        options.update(any_size=True, is_elementwise=True)
    # The others are a user's code, carry a graph, or are carried out by a backend.
    is_plain = not any(map(options.get, ("is_foreign", "infer", "forwards", "has_effects")))

    def register(function: _Function) -> _Function:
        if op_type in KERNELS:
            raise AlreadyExistsError(f"The op {op_type!r} has a kernel already; choose another op type.")
        KERNELS[op_type] = Kernel(
            _with_standard_promotion(function) if is_plain else function,
            portable=function if portable and is_plain else None,
            **options,
        )
        return function

    return register


def _with_standard_promotion(function: Callable[..., Any]) -> Callable[..., Any]:
    """The user's strict settings are for the user's own JAX code. The array functions have promoted already."""

    @functools.wraps(function)
    def run(*arrays: Array, **attrs: Any) -> Any:
        with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
            return function(*arrays, **attrs)

    return run


def host_version(op_type: str, *, any_size: bool = False, checks: bool = False) -> Callable[[_Function], _Function]:
    """Gives the op's kernel a version for the host alone: see `Kernel.host`. What it declines runs as before."""

    def register(version: _Function) -> _Function:
        KERNELS[op_type] = dataclasses.replace(
            KERNELS[op_type], host=version, any_size=any_size or type(version) is Directly, host_checks=checks
        )
        return version

    return register


@dataclass(frozen=True)
class Directly:
    """A host version that is `function` itself, for one or two inputs of one of these dtypes."""

    function: HostFunction
    takes: Container[dtypes.DType]

    def __call__(self, x: Spec, y: Spec | None = None) -> HostFunction | None:
        if x.dtype not in self.takes or (y and y.dtype is not x.dtype):
            return None
        return host_arrays.without_short_loops(self.function, x.shape, y.shape) if y else self.function


def in_place_version(op_type: str, *, any_size: bool = False) -> Callable[[_Function], _Function]:
    """Gives the op's kernel its `Kernel.in_place`, and a host version that does the same to a copy."""

    def register(in_place: _Function) -> _Function:
        portable = KERNELS[op_type].portable

        def on_a_copy(*specs: Spec, **attrs: Any) -> HostFunction | None:
            def run(x: Any, *others: Any) -> Any:
                result = np.array(x, order="C")
                write = prepare(result, *others)
                if write is None:
                    assert portable is not None
                    return on_numpy(portable, **attrs)(x, *others)
                write()
                return result

            prepare = in_place(*specs, **attrs)
            return prepare and run

        KERNELS[op_type] = dataclasses.replace(KERNELS[op_type], host=on_a_copy, in_place=in_place, any_size=any_size)
        return in_place

    return register


def find_kernel(op_type: str) -> Kernel:
    found = KERNELS.get(op_type)
    if found is None:
        close = difflib.get_close_matches(str(op_type), KERNELS, n=1)
        advice = f"did you mean {close[0]!r}?" if close else "add it with ua.register_op or register_function."
        raise NotFoundError(f"There is no op or registered function named {op_type!r}; {advice}")
    return found


def require_same_dtype(*arrays: Array | Spec) -> None:
    for array in arrays[1:]:
        if array.dtype != arrays[0].dtype:
            raise InvalidTypeError("the inputs must have one dtype; cast one of them")


def require_inexact(x: Array) -> None:
    if not dtypes.is_inexact(x.dtype):
        raise InvalidTypeError("the input must be floating or complex; cast it first")


def broadcast_to(x: Array, shape: tuple[int, ...]) -> Array:
    if x.shape == shape:
        return x
    if x.ndim > len(shape) or any(a not in (1, b) for a, b in zip(x.shape[::-1], shape[::-1], strict=False)):
        raise ValueError(f"shape {x.shape} does not broadcast to {shape}")
    return lax.broadcast_in_dim(x, shape, tuple(range(len(shape) - x.ndim, len(shape))))


def broadcast(*arrays: Array) -> list[Array]:
    try:
        shape = functools.reduce(host_arrays.common_shape, [array.shape for array in arrays])
    except ValueError:
        shapes = " and ".join(str(array.shape) for array in arrays)
        raise ValueError(
            f"shapes {shapes} do not broadcast; counting from the last axis, sizes must be equal or 1"
        ) from None
    return [broadcast_to(array, shape) for array in arrays]


def widened(x: Array) -> Array:
    """A 16-bit float as float32, for sums; anything else as it is."""
    return x if is_on_host() and x.dtype.itemsize != 2 else x.astype(dtypes.accumulator_of(x.dtype))
