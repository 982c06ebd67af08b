import functools
from unittest import mock

import jax
import numpy as np

import unified_api as ua
from tests.op_table.record import real, record


def attention(remark, *inputs, **options):
    ours, theirs = (functools.partial(module.dot_product_attention, **options) for module in (ua.nn, jax.nn))
    record(f"nn.dot_product_attention {remark}".strip(), ours, theirs, inputs)


QUERY, KEY = real(2, 3, 2, 2), real(2, 4, 2, 2)
attention("", QUERY, KEY, KEY, real(3, 4), np.array([True, False, True, True]), scale=0.3)
attention("causal, with shared heads and no batch", real(3, 4, 2), real(3, 2, 2), real(3, 2, 2), is_causal=True)
attention(
    "with lengths and a window",
    QUERY,
    KEY,
    KEY,
    query_seq_lengths=np.array([3, 2], np.int32),
    key_value_seq_lengths=np.array([3, 4], np.int32),
    local_window_size=(1, 2),
)


def in_blocks(*inputs, **options):
    with mock.patch("unified_api.ops.nn.attention.BLOCK", 2):
        return ua.nn.dot_product_attention(*inputs, **options)


_OPTIONS = {"mask": np.array([True, True, False, True, True]), "is_causal": True}
record(
    "nn.dot_product_attention in blocks",
    lambda query, *others: in_blocks(query * 2, *others, **_OPTIONS),
    lambda query, *others: jax.nn.dot_product_attention(query * 2, *others, **_OPTIONS),
    (real(2, 5, 2, 2), real(2, 5, 1, 2), real(2, 5, 1, 2)),
)
