"""Tells a signal handler's work from that of the code which it has interrupted."""

import inspect
import sys
from types import FrameType


def is_in_signal_handler(since: FrameType | None = None) -> bool:
    """A handler is the one kind of function whose caller's frame is among its arguments.

    With `since`, only one counts that began after that frame did.
    """
    frame = sys._getframe(1)
    while frame is not since and (caller := frame.f_back) is not None:
        names, rest, _, values = inspect.getargvalues(frame)
        others = values.get(rest or "")
        if any(value is caller for value in (*map(values.get, names), *(others if type(others) is tuple else ()))):
            return True
        frame = caller
    return False
