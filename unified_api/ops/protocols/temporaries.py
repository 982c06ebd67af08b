"""Tells `x[i][j] = v`, which in NumPy writes through a view, and here would be lost with the temporary `x[i]`."""

from __future__ import annotations

import sys
from types import FrameType

from unified_api.core.source_lines import warn
from unified_api.ops.protocols.numpy_functions import is_storing


class _Probe:
    def __setitem__(self, counts: list[int], value: None) -> None:
        counts.append(sys.getrefcount(self))


def _count_of_a_temporary() -> int:
    """The references that `__setitem__` sees to what nothing else holds; 0 if this Python makes no difference."""
    counts: list[int] = []
    named = _Probe()
    _Probe()[counts] = None
    named[counts] = None
    return counts[0] if counts[0] < counts[1] else 0


TEMPORARY_COUNT = _count_of_a_temporary()


def warn_of_lost_write(caller: FrameType) -> None:
    # A call of `__setitem__` by name holds one reference less than the statement does.
    if is_storing(caller):
        warn(
            "This assignment changes a temporary tensor, and is lost: indexing, .T and reshape give copies, never "
            "views. Index once, as in `x[i, j] = v` for `x[i][j] = v`.",
            UserWarning,
        )
