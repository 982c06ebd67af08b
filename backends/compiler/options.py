"""The options that XLA compiles each program with. One that the user has put in `XLA_FLAGS` stands.

An option must pay, and pass tests/op_table/test_vectorised.py. These choose an order, threads or a library. None
changes the code of a loop: `xla_cpu_prefer_vector_width=512` is faster on some, but miscompiles `atan`.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from typing import Any

import jax

from unified_api.core.dtypes import is_inexact
from unified_api.core.graph import graphs_in
from unified_api.core.op import Signature

_MOST_BYTES_ON_ONE_THREAD = 1 << 19
# XLA refuses an option that it no longer has, so those that may go are given only to versions known to have them.
_VERSION = jax.__version_info__[:2]


def compiler_options(signatures: Iterable[Signature]) -> dict[str, Any]:
    signatures = set(_with_nested(signatures))
    options = _cpu_options(signatures) if jax.default_backend() == "cpu" else {}
    if any(map(_drops_digits, signatures)):
        # On a GPU, XLA otherwise leaves out a cast to fewer digits and back, which was written for its rounding.
        options["xla_allow_excess_precision"] = False
    users_own = os.environ.get("XLA_FLAGS", "")
    return {name: value for name, value in options.items() if name not in users_own}


def _cpu_options(signatures: set[Signature]) -> dict[str, Any]:
    options: dict[str, Any] = {}
    if all(map(_is_small, signatures)):
        # XLA shares out loops of a few hundred kilobytes, which then take twice as long.
        options["xla_disable_hlo_passes"] = "cpu-parallel-task-assigner"
    elif _VERSION <= (0, 12) and not any(signature.op.attrs.get("waiting") for signature in signatures):
        # Large ops fill the cores by themselves. Ordered to run side by side, they only keep more values alive.
        # But recomputation has its own order, by barriers, and with this one it would take twice the memory.
        options["xla_cpu_scheduler_type"] = "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"
    if _VERSION == (0, 10) and any(signature.op.type.startswith("Conv") for signature in signatures):
        # This leaves convolutions to Eigen; this version's YNNPACK takes up to twice as long over them.
        options["xla_cpu_experimental_ynn_fusion_type"] = (
            "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT,LIBRARY_FUSION_TYPE_REDUCE"
        )
    return options


def _with_nested(signatures: Iterable[Signature]) -> Iterator[Signature]:
    for signature in set(signatures):
        yield signature
        for graph in graphs_in(signature.op):
            yield from _with_nested(node.signature for node in graph.nodes)


def _is_small(signature: Any) -> bool:
    specs = signature.input_specs + signature.output_specs
    return not signature.kernel.is_foreign and all(spec.nbytes <= _MOST_BYTES_ON_ONE_THREAD for spec in specs)


def _drops_digits(signature: Signature) -> bool:
    if signature.op.type != "Cast":
        return False
    before, after = signature.input_specs[0].dtype, signature.output_specs[0].dtype
    return is_inexact(before) and is_inexact(after) and after.itemsize <= before.itemsize
