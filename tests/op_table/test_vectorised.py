"""Every record at a size that XLA vectorises, with a remainder, in each floating dtype, against NumPy.

The other tests have arrays of a few elements and compile in haste, so they never run the machine code that users get.
These need `--optimised`. With `XLA_FLAGS=--xla_cpu_max_isa=AVX2` they check the code for a processor without AVX-512.

A record's first case is drawn many times. An op that takes vectors gets all the draws as one, since XLA does not
vectorise a loop over a short last axis. Any other is mapped over a batch of them. The host computes the reference.
"""

import dataclasses

import jax
import numpy as np
import pytest

import unified_api as ua
from tests.op_table import FAMILY_OF, RECORDS
from tests.support import needs_host, on_backend

pytestmark = [pytest.mark.slow, pytest.mark.optimised, needs_host]

ELEMENTS = 4101
# A prime, so that each draw comes to lie in every lane.
DRAWS = 7
RECORDS_IN_A_PROGRAM = 16
# As a share of the largest value of a result.
TOLERANCES = {ua.float64: 1e-9, ua.float32: 2e-5, ua.float16: 1e-2, ua.bfloat16: 8e-2}


@dataclasses.dataclass
class Batch:
    record: object
    function: object
    inputs: list
    expected: list


def drawn(record, dtype, count):
    rng = np.random.default_rng(0)
    draws = [[np.asarray(x(rng) if callable(x) else x) for x in record.cases[0]] for _ in range(count)]
    with np.errstate(over="ignore"):
        return [[x.astype(dtype) if x.dtype == ua.float32 else x for x in draw] for draw in draws]


def on_host(record, inputs):
    return on_backend("host", lambda: jax.tree.leaves(record.function(*map(ua.asarray, inputs))))()


def as_vectors(record, dtype):
    """None unless the op takes vectors, and gives no more than it is given."""
    try:
        draws = [np.broadcast_arrays(*draw) for draw in drawn(record, dtype, 500)]
        inputs = [np.resize(np.stack(column), ELEMENTS) for column in zip(*draws, strict=True)]
        # Asked of a trace first, which computes nothing: a matrix of this side would take long.
        shapes = ua.function(record.function).graph(*map(ua.asarray, inputs)).result_specs
        is_small = len(shapes) < 20 and all(spec.size <= 2 * ELEMENTS for spec in shapes)
        return Batch(record, record.function, inputs, on_host(record, inputs)) if is_small else None
    except (ua.errors.Error, ValueError, TypeError, IndexError):
        return None


def mapped(record, dtype):
    draws = drawn(record, dtype, DRAWS)
    results = [on_host(record, draw) for draw in draws]
    order = np.arange(ELEMENTS // max([1, *[x.size for x in draws[0]]]) | 1) % DRAWS
    inputs, expected = ([np.stack(column)[order] for column in zip(*rows, strict=True)] for rows in (draws, results))
    return Batch(record, ua.vmap(record.function), inputs, expected)


def batch_of(record, dtype):
    """None if the op refuses this dtype, or if the case has no floats to give it to."""
    if dtype == ua.float32:
        return as_vectors(record, dtype) or mapped(record, dtype)
    # Samplers draw in float32 and cast, and their loops are the slowest to compile.
    is_cast = dtype != ua.float64 and FAMILY_OF[record.name] == "distributions"
    if is_cast or not any(x.dtype == ua.float32 for x in record.inputs()[0]):
        return None
    try:
        return as_vectors(record, dtype) or mapped(record, dtype)
    except ua.errors.Error:
        return None


def selected(xp, y, keep, floor):
    """Continuous in `y`, so that rounding cannot flip it."""
    is_real = y.dtype in TOLERANCES
    return xp.where(keep & (y > floor) if is_real else keep, y, floor)


def selectors(y):
    keep = np.random.default_rng(1).random(y.shape) < 0.7
    return keep, np.full(y.shape, -0.25 if y.dtype in TOLERANCES else 0, y.dtype)


def difference(found, wanted, record):
    if (found.dtype, found.shape) != (wanted.dtype, wanted.shape):
        return f"{found.dtype}{found.shape} in place of {wanted.dtype}{wanted.shape}"
    tolerance = TOLERANCES.get(found.real.dtype, 0)
    if found.real.dtype == ua.float32:
        tolerance = max(tolerance, record.rtol)
    found, wanted = found.astype(np.complex128), wanted.astype(np.complex128)
    scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
    wrong = ~np.isclose(found, wanted, rtol=0, atol=tolerance * scale, equal_nan=True)
    return f"{wrong.sum()} elements, such as {found[wrong][0]} for {wanted[wrong][0]}" if wrong.any() else None


# Ops that move values between devices, or call back into Python, have no loop of their own.
CHECKED = [
    record
    for record in RECORDS
    if record.traceable and record.cases[0] and FAMILY_OF[record.name] != "placement" and record.name != "JaxEffect"
]
GROUPS = [CHECKED[start : start + RECORDS_IN_A_PROGRAM] for start in range(0, len(CHECKED), RECORDS_IN_A_PROGRAM)]


@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
@pytest.mark.parametrize("records", GROUPS, ids=lambda records: f"from {records[0].name}")
def test_alone_and_fused_agree_with_numpy(records, dtype):
    batches = [batch for record in records if (batch := batch_of(record, dtype))]
    choices = [[selectors(y) for y in batch.expected] for batch in batches]

    def computed(inputs):
        return [jax.tree.leaves(b.function(*xs)) for b, xs in zip(batches, inputs, strict=True)]

    # Each has inputs of its own. XLA would otherwise compute the op once, and fuse it with nothing.
    def program(inputs, copies, choices):
        pairs = zip(computed(copies), choices, strict=True)
        return computed(inputs), [[selected(ua, y, *c) for y, c in zip(ys, cs, strict=True)] for ys, cs in pairs]

    inputs = [batch.inputs for batch in batches]
    results = on_backend("traced", program)(*jax.tree.map(ua.asarray, (inputs, inputs, choices)))
    faults = []
    for batch, choice, alone, fused in zip(batches, choices, *results, strict=True):
        for y, z, wanted, chosen in zip(alone, fused, batch.expected, choice, strict=True):
            for way, pair in {"alone": (y, wanted), "fused": (z, selected(np, wanted, *chosen))}.items():
                if fault := difference(*pair, batch.record):
                    faults.append(f"{batch.record.name}, {way}: {fault}")
    assert not faults, "\n".join(faults)
