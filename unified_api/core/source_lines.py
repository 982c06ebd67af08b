"""Finds the user's line, and the library function that it called."""

from __future__ import annotations

import linecache
import sys
import warnings
from collections.abc import Callable
from types import CodeType, FrameType, FunctionType
from typing import Any, NamedTuple

from unified_api.core.caches import cached

# File name -> whether it is the library's. Filled on first sight, because this is asked at every op.
library_files: dict[str, bool] = {}


class SourceLine(NamedTuple):
    """A line of the user's program. Its number is worked out only when it is shown."""

    code: CodeType
    instruction: int

    @property
    def filename(self) -> str:
        return self.code.co_filename

    @property
    def number(self) -> int:
        for start, end, line in self.code.co_lines():
            if start <= self.instruction < end and line is not None:
                return line
        return self.code.co_firstlineno

    @property
    def source(self) -> str:
        return linecache.getline(self.filename, self.number).strip()

    def __str__(self) -> str:
        return f"{self.filename}:{self.number}"


_CALL = (lambda function, *arguments: function(*arguments)).__code__


@cached(4096)
def caller_at(filename: str, function_name: str, line: int) -> Callable[..., Any]:
    """A function `call(f, *arguments)` whose frame is at this line.

    So an op that is run long after the line that asked for it is still put down to that line, by tapes,
    warnings and tracebacks alike.
    """
    code = _CALL.replace(co_filename=filename, co_name=function_name, co_qualname=function_name, co_firstlineno=line)
    return FunctionType(code, {"__name__": "__main__"})


def is_library(frame: FrameType) -> bool:
    filename = frame.f_code.co_filename
    known = library_files.get(filename)
    if known is None:
        module = str(frame.f_globals.get("__name__"))
        package = module.partition(".")[0]
        # These only stand between the user's line and ours, as in `jax.tree.map(ua.exp, tree)` or `np.cov(x)`.
        is_tree_map = package == "jax" and module.endswith(("tree", "tree_util"))
        is_go_between = is_tree_map or (package in ("contextlib", "numpy", "scipy") and ".tests." not in module)
        known = library_files[filename] = package == "unified_api" or is_go_between
    return known


def user_frame(frame: FrameType) -> FrameType:
    """The innermost frame, from `frame` outwards, that is not the library's."""
    while (known := library_files.get(frame.f_code.co_filename)) or (known is None and is_library(frame)):
        if frame.f_back is None:
            break
        frame = frame.f_back
    return frame


def user_line() -> SourceLine:
    frame = user_frame(sys._getframe(1))
    return SourceLine(frame.f_code, frame.f_lasti)


def called_function() -> str:
    """The name of the library function that the user's line called."""
    frame: FrameType | None = sys._getframe(1)
    name = ""
    while frame is not None and is_library(frame):
        module = str(frame.f_globals.get("__name__"))
        if module.startswith("unified_api") and not module.startswith("unified_api.following"):
            name = frame.f_code.co_qualname
        frame = frame.f_back
    return name.partition(".<locals>")[0].removesuffix(".__init__").removesuffix(".__call__")


def warn(message: str, category: type[Warning]) -> None:
    """Warns at the user's line."""
    frame: FrameType | None = sys._getframe(0)
    level = 1
    while frame is not None and is_library(frame):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
