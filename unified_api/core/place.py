"""Places other than the default device, and what the layers without JAX need to know about them."""

from __future__ import annotations

from contextvars import ContextVar

from unified_api.core import dtypes
from unified_api.core.handle import Handle, literal
from unified_api.core.op import op_of
from unified_api.core.scopes import Choice

# `ToDevice(x, there, back)` puts x where `there` lives, and its gradient where `back` lives. With the
# destination as an input, the op finds its way to a device as any op does, from inside a graph too.
TO_DEVICE = op_of("ToDevice")
DEFAULT_ANCHOR = literal(False, dtypes.bool_)

# True while the library, not the user, chooses the ops: in a backward pass, or in the call of a traced
# function. A device that insists on explicit placement lets those through.
placing_implicitly: ContextVar[bool] = ContextVar("placing implicitly", default=False)


def implicit_placement() -> Choice[bool]:
    return Choice(placing_implicitly, True)


def anchor_of(handle: Handle) -> Handle:
    return DEFAULT_ANCHOR if handle.place is None else handle.place.anchor_of(handle)
