"""Tensors as text, and as HTML in Jupyter. Looking is not a read that a tape watches, nor a way out of one."""

from __future__ import annotations

import html

import numpy as np

from unified_api.core import dtypes
from unified_api.core.diagram import size_text
from unified_api.core.errors import Error, TracedValueError
from unified_api.core.handle import NDArray
from unified_api.ops.tensor import Tensor
from unified_api.ops.variable import Variable, held_handle


def _value_text(x: Tensor, prefix: str) -> str | None:
    """None if there is no value to show."""
    handle = held_handle(x)
    summary = handle.summary()
    if summary is not None or dtypes.kind(x.dtype) == dtypes.OPAQUE:
        return summary
    try:
        value = handle.numpy()
    except TracedValueError:
        return None
    shown = value.astype(np.float32) if value.dtype == dtypes.bfloat16 else value
    return np.array2string(shown, separator=", ", prefix=prefix)


def as_str(x: Tensor) -> str:
    return _value_text(x, "") or as_repr(x)


def as_repr(x: Tensor) -> str:
    opening = "Variable(" if isinstance(x, Variable) else "Tensor("
    value = _value_text(x, opening)
    text = f"<{held_handle(x).spec}>" if value is None else f"{value}, dtype={x.dtype}"
    if isinstance(x, Variable):
        text += "" if x.name is None else f", name={x.name!r}"
        text += "" if x.trainable else ", trainable=False"
    return f"{opening}{text})"


def as_html(x: Tensor) -> str:
    handle = held_handle(x)
    facts = [str(handle.spec), *([size_text(handle.spec.nbytes)] if handle.spec.is_known else [])]
    if isinstance(x, Variable):
        facts = [*([repr(x.name)] if x.name else []), *facts, *([] if x.trainable else ["not trainable"])]
    try:
        facts += _summary(handle.numpy())
        body = f'<pre style="margin:.3em 0">{html.escape(as_str(x))}</pre>'
    except Error:
        body = ""  # traced, or a random key
    heading = f"<b>{'Variable' if isinstance(x, Variable) else 'Tensor'}</b> {html.escape(' · '.join(facts))}"
    return f'<div><span style="font-family:monospace;opacity:.75">{heading}</span>{body}</div>'


def _summary(values: NDArray) -> list[str]:
    if values.size < 2 or dtypes.kind(values.dtype) not in (dtypes.INTEGER, dtypes.FLOATING):
        return []
    values = values.astype(np.float32) if dtypes.is_half(values.dtype) else values
    finite = values[np.isfinite(values)]
    facts = []
    if finite.size:
        facts += [f"{finite.min():.4g} to {finite.max():.4g}", f"mean {finite.mean(dtype=np.float64):.4g}"]
    counts = {"NaN": np.isnan(values).sum(), "infinite": np.isinf(values).sum()}
    return facts + [f"{count:,} {name}" for name, count in counts.items() if count]
