"""Turns what a remote store raises into the documented errors, with no secret of its URL in them."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator

from unified_api.core.errors import Error, NotFoundError


class MissingFileError(NotFoundError, FileNotFoundError):
    """There is no such checkpoint file."""


def without_secrets(text: str) -> str:
    """Without the query and the password of any URL in it, since errors end up in logs."""
    return re.sub(r"\?\S*", "", re.sub(r"(?<=://)[^/\s:]*:[^/\s]*@", "", text))


@contextlib.contextmanager
def reaching(place: object, verb: str = "read") -> Iterator[None]:
    """For calls to fsspec. The original error is not chained, because its text holds the whole URL."""
    try:
        yield
    except (Error, ImportError, MemoryError, ValueError):
        raise
    except Exception as error:
        raise _documented(error, f"Cannot {verb} {place}") from None


def _documented(error: BaseException, subject: str) -> OSError:
    # fsspec reports every HTTP failure as a missing file. A program that starts afresh when there is no checkpoint
    # must not do so because the server is down.
    while isinstance(error, FileNotFoundError) and error.__cause__ and _is_of_the_network(error.__cause__):
        error = error.__cause__
    status = getattr(error, "status", None)
    if isinstance(error, FileNotFoundError | NotADirectoryError) or status in (404, 410):
        return MissingFileError(f"{subject}: it does not exist")
    reason = f"the server answered {status}" if status else without_secrets(str(error)) or type(error).__name__
    if isinstance(error, PermissionError) or status in (401, 403):
        return PermissionError(f"{subject}: {reason}")
    if _is_of_the_network(error):
        return ConnectionError(f"{subject}: {reason}")
    code = getattr(error, "errno", None)
    return OSError(code, f"{subject}: {reason}") if code else OSError(f"{subject}: {reason}")


def _is_of_the_network(error: BaseException) -> bool:
    return isinstance(error, ConnectionError | TimeoutError) or type(error).__module__.startswith("aiohttp")
