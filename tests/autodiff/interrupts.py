"""Ctrl-C at every point of a call in turn, without a clock: a trace function raises it."""

import contextlib
import gc
import itertools
import sys


def _is_the_librarys(frame):
    return str(frame.f_globals.get("__name__")).startswith("unified_api")


def run_with_handler(action, point, handler, *, instructions=False, within=_is_the_librarys):
    """Runs `action()`, and `handler()` at its `point`th line or instruction, as a signal would.

    Only the frames for which `within(frame)` holds count. Says whether the action got that far.
    """
    events, seen = ("call", "opcode" if instructions else "line"), itertools.count()
    was_reached = False

    def trace(frame, event, _):
        nonlocal was_reached
        if was_reached or not within(frame):
            return None
        # Python 3.13 turns instructions on only for a frame that has its trace function already.
        frame.f_trace, frame.f_trace_opcodes = trace, instructions
        if event in events and next(seen) == point:
            was_reached = True
            handler()
        return trace

    previous, was_collecting = sys.gettrace(), gc.isenabled()
    gc.disable()  # a collection would move the points
    sys.settrace(trace)
    try:
        action()
    finally:
        sys.settrace(previous)
        if was_collecting:
            gc.enable()
    return was_reached


def _interrupt():
    raise KeyboardInterrupt


def interrupted_everywhere(action, *, stride=1, **options):
    """Runs `action()` again and again, interrupted one point later each time, until it gets to its end.

    Yields the point after each interrupt, for the caller to check the state. The traceback is still alive
    then, as it is in a notebook. The options are those of `run_with_handler`.
    """
    for point in itertools.count(0, stride):
        try:
            if not run_with_handler(action, point, _interrupt, **options):
                assert point, "the action has no point to interrupt"
                return
        except KeyboardInterrupt:
            yield point


def in_files(*endings):
    """For `within=`: the frames of the files whose names end so, and those of `contextlib`."""
    return lambda frame: frame.f_code.co_filename.endswith((*endings, contextlib.__file__))
