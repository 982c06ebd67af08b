"""Loss scaling: the loss is made larger, so that its gradients stay within float16's range."""

from __future__ import annotations

from collections.abc import Callable
from numbers import Real
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from unified_api.core.errors import bad_type, bad_value
from unified_api.ops.variable import Variable

# The largest power of two that float16 holds.
_FIRST_SCALE = 2.0**15
_STEPS_BEFORE_DOUBLING = 2000
# So that no run of bad or of good steps takes the scale to zero or to infinity.
_SMALLEST_SCALE, _LARGEST_SCALE = 2.0**-14, 2.0**64


class LossScale:
    def __init__(self, choice: Any) -> None:
        problem = f'loss_scale must be "dynamic", a number from 2**-14 to 2**64, or None; got {choice!r}.'
        if isinstance(choice, bool) or not isinstance(choice, str | Real):
            raise bad_type(problem)
        is_dynamic = choice == "dynamic"
        if not is_dynamic and (isinstance(choice, str) or not _SMALLEST_SCALE <= float(choice) <= _LARGEST_SCALE):
            raise bad_value(problem)
        self.scale = Variable(np.array(_FIRST_SCALE if is_dynamic else choice, np.float32), False, name="loss_scale")
        # What a checkpoint holds. A fixed scale is a setting, as the learning rate is.
        self.state: dict[str, Variable] = {}
        if is_dynamic:
            self.state = {"scale": self.scale, "good_steps": Variable(np.zeros((), np.int32), False, name="good_steps")}
        self.variables = list(self.state.values()) or [self.scale]

    def around(self, update: Callable[..., list[Any]]) -> Callable[..., list[Any]]:
        """`update(gradients, values, extra)` for scaled gradients, with `variables` at the end of the values."""
        count, is_dynamic = len(self.variables), bool(self.state)

        def scaled_update(gradients: list[Any], values: list[Any], extra: dict[str, Any]) -> list[Any]:
            values, own = values[:-count], values[-count:]
            unscaled: Callable[[], list[Any]] = lambda: [(g * (1 / own[0])).astype(g.dtype) for g in gradients]
            is_finite = jnp.stack([jnp.isfinite(g).all() for g in unscaled()]).all()
            # With `where`, or with the unscaled gradients made outside the branch, XLA would hold copies of them all.
            kept: list[Any] = lax.cond(is_finite, lambda: update(unscaled(), values, extra), lambda: values)
            return kept + (_adapted(is_finite, *own) if is_dynamic else own)

        return scaled_update


def _adapted(is_finite: Any, scale: Any, good_steps: Any) -> list[Any]:
    good_steps = jnp.where(is_finite, good_steps + 1, 0)
    grows = good_steps >= _STEPS_BEFORE_DOUBLING
    scale = jnp.where(grows, scale * 2, jnp.where(is_finite, scale, scale / 2))
    return [jnp.clip(scale, _SMALLEST_SCALE, _LARGEST_SCALE), jnp.where(grows, 0, good_steps)]
