"""Names the call that is converting a recorded tensor to a NumPy array, and a spelling of it that works."""

from __future__ import annotations

import dis
import inspect
from types import FrameType
from typing import Any

from unified_api.ops.protocols.numpy_functions import is_storing
from unified_api.scientific.dispatch import is_implemented

_LIBRARIES = frozenset({"numpy", "scipy", "pandas", "sklearn", "matplotlib", "unified_api"})
_NAMES = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FAST", "LOAD_DEREF")
_BUILDERS = frozenset({"numpy.array", "numpy.asarray", "numpy.asanyarray"})
_OWN_DERIVATIVE = (
    "Write it with functions that record, as those of ua.numpy and ua.scipy do, or give it a derivative with "
    "ua.custom_gradient."
)


def advice(frame: FrameType) -> tuple[str, str]:
    """The frame is the one that asked for the array, which may lie deep inside a library."""
    entered = None
    while _package(frame) in _LIBRARIES and frame.f_back is not None:
        entered, frame = frame, frame.f_back
    if entered is None and is_storing(frame):
        return "`buffer[i] = x`", (
            "Make the buffer a tensor, with np.zeros_like(x) or ua.numpy.zeros; or collect the parts in a list, "
            "and np.stack them."
        )
    written, callee = _callee(frame)
    path = _path_of(callee)
    is_mirror = getattr(callee, "__module__", "").startswith("unified_api") if path else False
    if path in _BUILDERS:
        return f"`{written}(...)`", f"Write np.stack([a, b]) for a list, or ua.{path}(...) for anything."
    named = f"{path} (`{written}(...)`)" if path and path != written else f"`{written}(...)`"
    if path and is_implemented(path) and not is_mirror:
        return named, f"Write ua.{path}(...), which takes the same arguments."
    if entered is not None and _package(entered) == "pandas":
        return f"pandas' {entered.f_code.co_qualname}", (
            "Take the table's values first, as in `table.to_numpy() @ x`, or write np.dot(table, x)."
        )
    if entered is not None and entered.f_code.co_qualname.startswith("AxisConcatenator"):
        return "`np.r_[...]` or `np.c_[...]`", "Write ua.numpy.r_ and ua.numpy.c_, or np.hstack and np.column_stack."
    if entered is None and written.endswith(".dot"):
        return named, f"Write np.dot({written.removesuffix('.dot')}, ...), or use @."
    if written:
        return named, _OWN_DERIVATIVE
    call = "this line" if entered is None else f"{entered.f_globals['__name__']}.{entered.f_code.co_qualname}"
    return call, _OWN_DERIVATIVE


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _callee(frame: FrameType) -> tuple[str, Any]:
    """The dotted name that the frame is calling, and what it names. It needs no source, which a REPL may not have."""
    *before, call = [x for x in dis.get_instructions(frame.f_code) if x.offset <= frame.f_lasti]
    if "CALL" not in call.opname:
        return "", None
    # The instructions that load the callee begin where the call does, in the text.
    loads = [x for x in before if x.opname.startswith("LOAD_") and _start(x) == _start(call)]
    if not loads or not loads[0].opname.startswith(_NAMES) or not all(isinstance(x.argval, str) for x in loads):
        return "", None
    first, *attributes = [x.argval for x in loads]
    found = {**frame.f_globals, **frame.f_locals}.get(first)
    for name in attributes:
        is_computed = isinstance(inspect.getattr_static(found, name, None), property)
        found = None if is_computed else getattr(found, name, None)
    return ".".join([first, *attributes]), found


def _start(instruction: dis.Instruction) -> Any:
    return instruction.positions and (instruction.positions.lineno, instruction.positions.col_offset)


def _path_of(callee: Any) -> str:
    """The public path of a function of NumPy or SciPy, or of a distribution's method; else nothing."""
    name, owner = getattr(callee, "__name__", ""), getattr(inspect.unwrap(callee), "__self__", None)
    if type(owner).__module__.startswith("scipy.stats"):
        family = type(getattr(owner, "dist", owner)).__name__.removesuffix("_gen").removesuffix("_frozen")
        return f"scipy.stats.{family}.{name}"
    parts = str(getattr(callee, "__module__", "")).replace("unified_api.", "").split("._")[0]
    return f"{parts}.{name}" if name and parts.partition(".")[0] in ("numpy", "scipy") else ""
