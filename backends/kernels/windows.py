"""The geometry that convolution and pooling share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from jax import lax

from unified_api.core.caches import cached
from unified_api.core.spec import Shape

Pads = tuple[tuple[int, int], ...]
Padding = str | Pads


class Windows(NamedTuple):
    """How a window slides over the spatial axes. Each field has an item per axis."""

    sizes: Shape
    window: Shape
    strides: Shape
    dilations: Shape
    pads: Pads
    # The number of places that the window takes.
    counts: Shape

    @property
    def spans(self) -> Shape:
        return _spans(self.window, self.dilations)

    @property
    def tight_pads(self) -> Pads:
        """The padding that ends where the last window does; negative if that leaves some of the input out."""
        axes = zip(self.sizes, self.spans, self.strides, self.pads, self.counts, strict=True)
        return tuple((low, (count - 1) * step + span - size - low) for size, span, step, (low, _), count in axes)

    @property
    def transposed_pads(self) -> Pads:
        """What to put around the outputs, spread out by the strides, so that a window slides once per input."""
        pairs = zip(self.spans, self.tight_pads, strict=True)
        return tuple((span - 1 - low, span - 1 - high) for span, (low, high) in pairs)


def _spans(window: Sequence[int], dilations: Sequence[int]) -> Shape:
    return tuple((size - 1) * dilation + 1 for size, dilation in zip(window, dilations, strict=True))


@cached(256)
def windows_of(sizes: Shape, window: Shape, strides: Shape, padding: Padding, dilations: Shape = ()) -> Windows:
    if not len(sizes) == len(window) == len(strides) or 0 in window:
        raise ValueError(f"the window {window} and strides {strides} need a positive size for each axis of {sizes}")
    dilations = dilations or (1,) * len(window)
    spans = _spans(window, dilations)
    pairs = lax.padtype_to_pads(sizes, spans, strides, padding) if isinstance(padding, str) else padding
    pads = tuple((int(low), int(high)) for low, high in pairs)
    padded = tuple(size + low + high for size, (low, high) in zip(sizes, pads, strict=True))
    if any(size < span for size, span in zip(padded, spans, strict=True)):
        raise ValueError(
            f"the window spans {spans}, more than the padded input, {padded}; the input's axes must be "
            '(batch, *spatial, channels), and padding="SAME" fits any window'
        )
    counts = tuple((size - span) // step + 1 for size, span, step in zip(padded, spans, strides, strict=True))
    return Windows(sizes, window, strides, dilations, pads, counts)
