"""Tells a signal handler's work from that of the code which it has interrupted."""

import inspect


def running_handlers() -> int:
    """How many are on the stack. A handler is the one kind of function whose caller's frame is among its arguments."""
    frame, count = inspect.currentframe(), 0
    while frame is not None and (caller := frame.f_back) is not None:
        names, rest, _, values = inspect.getargvalues(frame)
        others = values.get(rest or "")
        count += any(value is caller for value in (*map(values.get, names), *(others if type(others) is tuple else ())))
        frame = caller
    return count
