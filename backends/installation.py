"""Makes this the library's backend."""

from collections.abc import Callable
from typing import Any

import jax

from unified_api.backends.compiler.precision import multiplies_matrices
from unified_api.backends.devices import dlpack, names, physical
from unified_api.backends.host.heap import keep_freed_memory
from unified_api.backends.immediate import ImmediateContext
from unified_api.core.backend import backend


def install(jax_on_host: Callable[..., Any]) -> None:
    """`jax_on_host` needs the importer of JAX code, which is a layer above the backends."""
    keep_freed_memory()
    backend.install(
        default_context=ImmediateContext(),
        defaults_to_64_bits=lambda: jax.enable_x64.value,
        multiplies_matrices=multiplies_matrices,
        jax_on_host=jax_on_host,
        default_device=physical.default_device,
        anchor=names.anchor,
        dlpack_device=dlpack.dlpack_device,
        import_dlpack=dlpack.import_dlpack,
    )
