"""What the layers without JAX need from a backend. `unified_api/__init__.py` installs one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


class Backend:
    """Every other module may import this one, so the library's own types appear here as `Any`."""

    # Where array functions run unless a block has chosen another context.
    default_context: Any
    defaults_to_64_bits: Callable[[], bool]
    # `(op, input_specs)`: whether the op's kernel, or its gradient, has matrix products.
    multiplies_matrices: Callable[[Any, Any], bool]
    # `(function, input_specs, is_wide)`: JAX code as a function of NumPy arrays, or None if only XLA can run it.
    jax_on_host: Callable[[Any, Any, bool], Callable[..., Any] | None]
    # The device of the tensors that were put nowhere else.
    default_device: Callable[[], Any]
    # The anchor for a device, or for the name of one.
    anchor: Callable[[Any], Any]
    # The DLPack type and number of a handle's device.
    dlpack_device: Callable[[Any], tuple[int, int]]
    # `(source, copy)`: an array that a context can adopt.
    import_dlpack: Callable[[Any, bool | None], Any]

    def install(self, **parts: Any) -> None:
        assert parts.keys() == Backend.__annotations__.keys()
        vars(self).update(parts)


backend = Backend()
