"""Checks of axes and shapes, with errors that name the function the user called."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

from unified_api.core.errors import TracedValueError, bad_index, bad_type, bad_value
from unified_api.core.spec import Shape

Axes: TypeAlias = int | Sequence[int] | None
_ONLY_INT = frozenset({int})


def is_symbol(size: Any) -> bool:
    """Whether a size is one of those that `jax.export` leaves open. It passes for an int in a shape."""
    return hasattr(size, "dimension_as_value")


def as_int(value: Any, name: str) -> int:
    try:
        return operator.index(value)
    except TracedValueError:
        raise
    except TypeError:
        if is_symbol(value):
            return value  # type: ignore[no-any-return]
        raise bad_type(f"{name} must be an integer; got {value!r}.") from None


def as_ints(values: Any, name: str) -> tuple[int, ...]:
    """An integer or a sequence of them, as a tuple."""
    if type(values) is tuple and _ONLY_INT.issuperset(map(type, values)):
        return values
    if type(values) is int:
        return (values,)
    is_sequence = isinstance(values, (tuple, list, range)) or getattr(values, "ndim", 0) > 0
    if not is_sequence:
        return (as_int(values, name),)
    return tuple([value if type(value) is int else as_int(value, name) for value in values])


def as_shape(shape: Any) -> Shape:
    sizes = as_ints(shape, "a size")
    for size in sizes:  # not `min`: under jax.export a size is a symbol, which cannot be compared with another
        if size < 0:
            raise bad_value(f"sizes must not be negative; got shape {sizes}.")
    return sizes


def one_axis(axis: Any, ndim: int) -> int:
    """The axis counted from the front."""
    number = axis if type(axis) is int else as_int(axis, "axis")
    if not -ndim <= number < ndim:
        valid = f"from {-ndim} to {ndim - 1}" if ndim else "None, as there are no axes"
        raise bad_index(f"axis {number} is out of range for {ndim} dimensions; it must be {valid}.")
    return number % ndim


def many_axes(axes: Axes, ndim: int) -> tuple[int, ...]:
    """The axes counted from the front, in the order given; None is all of them."""
    if axes is None:
        return tuple(range(ndim))
    if type(axes) is int:
        return (one_axis(axes, ndim),)
    numbers = as_ints(axes, "axis")
    if numbers and not 0 <= min(numbers) <= max(numbers) < ndim:
        numbers = tuple([one_axis(axis, ndim) for axis in numbers])
    if len(set(numbers)) < len(numbers):
        raise bad_value(f"axes {axes} name one axis twice; each may appear once.")
    return numbers
