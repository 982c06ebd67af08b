"""`lfilter` and its kin. SciPy runs the recursion, and the gradient is the same filter run backwards in time."""

from __future__ import annotations

from typing import Any

import numpy as np

from unified_api.core import dtypes
from unified_api.core.errors import InvalidArgumentError, bad_value
from unified_api.ops import fft
from unified_api.ops.arguments import one_axis
from unified_api.ops.callbacks import Incoming, callback, solved
from unified_api.ops.convert import cast
from unified_api.ops.creation import ones
from unified_api.ops.manipulation import broadcast_to, flip, moveaxis, pad, reshape, stack
from unified_api.ops.protocols.numpy_functions import holds_live
from unified_api.ops.steering import require
from unified_api.ops.tensor import Tensor
from unified_api.scientific.operands import as_numpy_would, on_values
from unified_api.scientific.solvers.calls import SciPyCall

_MOST_LAGS_SUMMED = 32


def _resized(x: Tensor, size: int) -> Tensor:
    """The last axis, cut or padded with zeros."""
    return x[..., :size] if x.shape[-1] >= size else pad(x, [(0, 0)] * (x.ndim - 1) + [(0, size - x.shape[-1])])


def _lagged(u: Tensor, x: Tensor, count: int) -> Tensor:
    """For each lag `j` below `count`, the sum of `u[..., k + j] * conj(x[..., k])`."""
    size = x.shape[-1]
    if count <= _MOST_LAGS_SUMMED:
        return stack([(u[..., j:] * x[..., : max(size - j, 0)].conj()).sum() for j in range(count)])
    spectrum = reshape(fft.fft(u, size + count) * fft.fft(x, size + count).conj(), (-1, size + count)).sum(0)
    sums = fft.ifft(spectrum)[:count]
    return sums if dtypes.is_complex(x.dtype) else sums.real


def _filtered(b: Tensor, a: Tensor, x: Tensor, state: Tensor | None = None) -> Tensor:
    """Along the last axis, for `a[0] == 1`."""
    from scipy import signal

    def compute(b: Any, a: Any, x: Any, *state: Any) -> list[Any]:
        return [signal.lfilter(b, a, x, zi=state[0])[0] if state else signal.lfilter(b, a, x)]

    inputs = [b, a, x, *([] if state is None else [state])]
    return solved("lfilter", callback(compute, inputs, [x.handle.spec]), inputs, _derivative)[0]


def _derivative(incoming: Incoming) -> list[Any]:
    needed, (b, a, x, *state), (y,), (g,), _ = incoming

    def backwards(numerator: Tensor) -> Tensor:
        return flip(_filtered(numerator.conj(), a.conj(), flip(g, axis=-1)), axis=-1)

    u = backwards(ones(1, dtype=g.dtype)) if any([*needed[:2], *needed[3:]]) else g
    return [
        _lagged(u, x, b.size) if needed[0] else None,
        -_lagged(u, y, a.size) if needed[1] else None,
        backwards(b) if needed[2] else None,
        *[_resized(u, own.shape[-1]) for own in state],
    ]


def _final_state(b: Tensor, a: Tensor, x: Tensor, y: Tensor, state: Tensor) -> Tensor:
    """What the last samples, and any of the first state that is left, would add to the samples after the end."""
    order = state.shape[-1]
    lags = np.minimum(np.add.outer(np.arange(order), np.arange(order)) + 1, order + 1)
    of_x, of_y = [_resized(flip(v, axis=-1), order) @ _resized(c, order + 2)[lags] for v, c in ((x, b), (y, a))]
    return of_x - of_y + _resized(state[..., x.shape[-1] :], order)


def _in_one_dtype(*values: Any) -> list[Any]:
    tensors = [None if value is None else as_numpy_would(value) for value in values]
    dtype = np.result_type(*[x.dtype for x in tensors if x is not None])
    dtype = dtype if dtypes.is_inexact(dtype) else dtypes.float64
    return [None if x is None else cast(x, dtype) for x in tensors]


def _require_state(state: Tensor, shape: tuple[int, ...], broadcasts: bool) -> None:
    fits = state.ndim == len(shape) and all(
        n in (wanted, 1 if broadcasts else wanted) for n, wanted in zip(state.shape, shape, strict=True)
    )
    if not fits:
        raise bad_value(f"zi must have shape {shape}; got {state.shape}.")


def _coefficients(b: Tensor, a: Tensor) -> tuple[Tensor, Tensor]:
    """As vectors, with `a[0] == 1`."""
    if b.ndim > 1 or a.ndim > 1 or not (b.size and a.size):
        raise bad_value(f"b and a must be vectors with elements; got shapes {b.shape} and {a.shape}.")
    b, a = reshape(b, (-1,)), reshape(a, (-1,))
    require(a[0] != 0, InvalidArgumentError, "A filter's a[0] must not be zero.")
    return b / a[0], a / a[0]


def lfilter(call: SciPyCall) -> Any:
    if not holds_live(call.values()):
        return on_values(call.original, (), dict(call))
    b, a, x, state = _in_one_dtype(call["b"], call["a"], call["x"], call["zi"])
    (b, a), axis = _coefficients(b, a), one_axis(call["axis"], x.ndim)
    signal = moveaxis(x, axis, -1)
    if state is None:
        return moveaxis(_filtered(b, a, signal), -1, axis)
    shape = (*x.shape[:axis], max(a.size, b.size) - 1, *x.shape[axis + 1 :])
    _require_state(state, shape, broadcasts=True)
    state = moveaxis(broadcast_to(state, shape), axis, -1)
    y = _filtered(b, a, signal, state)
    return moveaxis(y, -1, axis), moveaxis(_final_state(b, a, signal, y, state), -1, axis)


def sosfilt(call: SciPyCall) -> Any:
    if not holds_live(call.values()):
        return on_values(call.original, (), dict(call))
    sections, x, states = _in_one_dtype(call["sos"], call["x"], call["zi"])
    sections = sections[None] if sections.ndim == 1 else sections
    if sections.shape[1:] != (6,) or not x.ndim:
        raise bad_value(f"sos must have shape (n_sections, 6), and x be an array; got {sections.shape} and {x.shape}.")
    require((sections[:, 3] == 1).all(), InvalidArgumentError, "sosfilt: sos[:, 3] must be all ones.")
    axis, finals = one_axis(call["axis"], x.ndim), []
    if states is not None:
        _require_state(states, (len(sections), *x.shape[:axis], 2, *x.shape[axis + 1 :]), broadcasts=False)
    y = moveaxis(x, axis, -1)
    for at, section in enumerate(sections):
        b, a, signal = section[:3] / section[3], section[3:] / section[3], y
        state = None if states is None else moveaxis(states[at], axis, -1)
        y = _filtered(b, a, signal, state)
        if state is not None:
            finals.append(moveaxis(_final_state(b, a, signal, y, state), -1, axis))
    return moveaxis(y, -1, axis) if states is None else (moveaxis(y, -1, axis), stack(finals))


def lfilter_zi(call: SciPyCall) -> Any:
    """The state after a long run of ones, from which `filtfilt` starts."""
    if not holds_live(call.values()):
        return on_values(call.original, (), dict(call))
    b, a = _coefficients(*_in_one_dtype(call["b"], call["a"]))
    size = max(a.size, b.size)
    return flip(flip(_resized(b, size) - b.sum() / a.sum() * _resized(a, size)).cumsum())[1:]
