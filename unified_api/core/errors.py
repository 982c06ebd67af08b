"""Error classes, and constructors that name the function the user called."""

from __future__ import annotations

from unified_api.core.source_lines import called_function


class Error(Exception):
    """The base of every error that the library raises."""


class InvalidArgumentError(Error, ValueError):
    """An argument has a wrong value or shape. For a wrong type, the error is a TypeError too."""


class OutOfRangeError(Error, IndexError):
    """An index or a label lies outside its axis."""


class NotFoundError(Error, LookupError):
    """There is no such op, rule, function, device, file or name."""


class AlreadyExistsError(Error, ValueError):
    """The name is taken."""


class FailedPreconditionError(Error, RuntimeError):
    """The call is not possible in the present state."""


class UnimplementedError(Error, NotImplementedError):
    """The operation is not supported."""


class DataLossError(Error, OSError):
    """A file is damaged."""


class GradientWarning(UserWarning):
    """A gradient is missing, or about to be cut, probably by a slip."""


class RetracingWarning(UserWarning):
    """A compiled function is traced again and again."""


class InvalidTypeError(InvalidArgumentError, TypeError):
    """An argument has a wrong type or dtype."""


class InvalidIndexError(InvalidArgumentError, OutOfRangeError):
    """An axis, an index or a label is not valid. Upstream and NumPy each expect one of the two bases."""


class TracedValueError(InvalidTypeError, FailedPreconditionError):
    """A traced tensor was asked for its value, or was used after its trace."""


class UnknownShapeError(FailedPreconditionError):
    """A size was needed that is not known until the traced function is called."""


def _named(message: str) -> str:
    name = called_function()
    return f"{name}: {message}" if name else message


def bad_value(message: str) -> InvalidArgumentError:
    return InvalidArgumentError(_named(message))


def bad_type(message: str) -> InvalidTypeError:
    return InvalidTypeError(_named(message))


def bad_index(message: str) -> InvalidIndexError:
    return InvalidIndexError(_named(message))
