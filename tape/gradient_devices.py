"""Brings each gradient to the device of its source."""

from __future__ import annotations

from collections.abc import Sequence

from unified_api.core.cell import StateCell
from unified_api.core.context import AbstractContext
from unified_api.core.handle import Handle
from unified_api.core.place import TO_DEVICE, anchor_of, implicit_placement


def on_devices_of_sources(
    ctx: AbstractContext, gradients: list[Handle | None], sources: Sequence[Handle | StateCell]
) -> list[Handle | None]:
    """An op runs where one of its inputs is, and so its gradients for the others start out there too."""
    for at, gradient in enumerate(gradients):
        source = sources[at]
        home = source.value if isinstance(source, StateCell) else source
        if gradient is None or home is None or (gradient.place is None and home.place is None):
            continue
        if gradient.is_concrete and home.is_concrete and anchor_of(home) is not anchor_of(gradient):
            with implicit_placement():
                (gradients[at],) = ctx.run(TO_DEVICE, (gradient, anchor_of(home), anchor_of(gradient)))
    return gradients
