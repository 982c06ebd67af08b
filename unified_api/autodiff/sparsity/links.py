"""Which elements of an op's result can depend on which elements of its inputs.

Most ops need nothing here: their rule's `masking` declares which axes they keep apart, and that is the answer. An op
that only copies elements is run on their positions. A few, such as a convolution, are spelled out.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import jax
import numpy as np
from scipy import sparse

from unified_api.backends.kernels.windows import Windows, windows_of
from unified_api.core.context import current_context
from unified_api.core.errors import bad_value
from unified_api.core.handle import Handle, NDArray
from unified_api.core.op import Op
from unified_api.core.spec import Shape, Spec
from unified_api.tape import default_registry
from unified_api.tape.masking import Ties

# A boolean `csr_array`, with a row for each element of one flattened array and a column for each of another.
Pattern: TypeAlias = Any


class Link(NamedTuple):
    """The product of `factors` has a row for each element of an output, and a column for each of these inputs."""

    output: int
    inputs: Sequence[int]
    factors: Sequence[Pattern]


@dataclass
class Call:
    """An op on its way to links. `active` are the positions of the inputs that depend on the argument."""

    op: Op
    input_specs: tuple[Spec, ...]
    output_specs: tuple[Spec, ...]
    active: list[int]
    # Whether each input changes with the argument, as a comparison of it does.
    varies: Sequence[bool]
    # An input whose value decides the pattern, as an index does. The pattern then holds only while it keeps that.
    consult: Callable[[int], Handle]
    # Runs an op as this one was run.
    run: Callable[[Op, Sequence[Handle]], Sequence[Handle]]


def pattern_of(rows: NDArray, columns: NDArray, shape: tuple[int, int]) -> Pattern:
    return sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), shape)


def one_in_each_row(columns: NDArray, width: int) -> Pattern:
    """A row whose column is negative is empty."""
    has_one = columns >= 0
    index = np.int32 if max(width, len(columns)) < 2**31 else np.int64
    starts = np.zeros(len(columns) + 1, index)
    np.cumsum(has_one, out=starts[1:])
    return sparse.csr_array((np.ones(starts[-1], bool), columns[has_one].astype(index), starts), (len(columns), width))


def identity(size: int) -> Pattern:
    return one_in_each_row(np.arange(size), size)


def full(rows: int, columns: int) -> Pattern:
    return sparse.csr_array(np.ones((rows, columns), bool))


def per_axis(*patterns: Pattern) -> Pattern:
    """The pattern between two arrays, from one for each of their axes."""
    return functools.reduce(lambda a, b: sparse.csr_array(sparse.kron(a, b, "csr"), dtype=bool), patterns)


# By what the rule declares


def _groups(shape: Shape, axes: Sequence[int]) -> Pattern:
    """From the elements of an array to their positions along these axes."""
    sizes = [shape[axis] for axis in axes]
    numbers = np.arange(math.prod(sizes)).reshape(sizes).transpose(np.argsort(axes))
    spread = numbers.reshape([size if axis in axes else 1 for axis, size in enumerate(shape)])
    return one_in_each_row(np.broadcast_to(spread, shape).ravel(), numbers.size)


def tied(call: Call, output: int, at: int, ties: Ties = ()) -> Link:
    """Elements are linked if they have the same position along the tied axes. With no ties, all are."""
    shape, result = call.input_specs[at].shape, call.output_specs[output].shape
    # An input may have been broadcast, and then lacks the first axes.
    axes = enumerate(ties[len(ties) - len(shape) :] if len(ties) >= len(shape) else ())
    pairs = [(own, to) for own, to in axes if to is not None and result[to : to + 1] == (shape[own],)]
    if shape == result and pairs == [(axis, axis) for axis in range(len(shape))]:
        return Link(output, [at], [])
    return Link(output, [at], [_groups(result, [to for _, to in pairs]), _groups(shape, [own for own, _ in pairs]).T])


def all_tied(call: Call, ties: Sequence[Ties | None] = ()) -> list[Link]:
    outputs = [output for output, spec in enumerate(call.output_specs) if spec.is_inexact]
    return [tied(call, y, at, ties[at] or () if at < len(ties) else ()) for y in outputs for at in call.active]


def declared(call: Call) -> list[Link] | None:
    """None if the rule declares nothing, or less than its own ops will show."""
    if call.op.type in _SPELLED_OUT:
        return list(_SPELLED_OUT[call.op.type](call))
    if is_copying(call):
        return list(copied(call))
    rule = default_registry().find(call.op.type)
    if rule is None or rule.masking.axes is None or call.op.type in _TRANSPOSES:
        return None
    return all_tied(call, rule.masking.axes(call))


# By running on positions

_COPYING = frozenset({
    "Reshape", "ExpandDims", "ReverseV2", "Roll", "Shift", "Pack", "Unpack", "ConcatV2", "Split", "PadV2", "IdentityN",
    "Barrier", "StridedSlice", "StridedSliceGrad", "TensorStridedSliceUpdate", "GatherNd", "TensorScatterUpdate",
    "XlaGather",
})  # fmt: skip
# The rule of each of these is an op that is known here, so its pattern is that op's, transposed.
_TRANSPOSES = frozenset(
    {"ScatterNd", "TensorScatterAdd", "XlaScatter", "ConvBackpropInput", "AvgPoolGrad", "MaxPoolGrad"}
)


def is_copying(call: Call) -> bool:
    if call.op.type == "Select":
        # A choice that the argument makes may go either way. A fixed one, such as the mask of a boundary, cannot.
        return not call.varies[0]
    return call.op.type in _COPYING or (call.op.type == "XlaScatter" and call.op.attrs["combine"] == "set")


def copied(call: Call) -> Iterator[Link]:
    """The elements of the active inputs are numbered from 1, all else is 0, and the op says where each one goes."""
    ctx, numbered, count = current_context(), [], 0
    for at, spec in enumerate(call.input_specs):
        if at in call.active:
            numbered.append(ctx.adopt(np.arange(count + 1.0, count + spec.size + 1).reshape(spec.shape)))
            count += spec.size
        else:
            numbered.append(ctx.adopt(np.zeros(spec.shape)) if spec.is_inexact else call.consult(at))
    op = call.op.with_attrs(fill=0) if "fill" in call.op.attrs else call.op
    for output, y in enumerate(call.run(op, numbered)):
        if y.spec.is_inexact:
            yield Link(output, call.active, [one_in_each_row(np.nan_to_num(y.numpy()).ravel().astype(int) - 1, count)])


# Spelled out

_SPELLED_OUT: dict[str, Callable[[Call], Iterator[Link]]] = {}


def _links_of(*op_types: str) -> Callable[[Callable[[Call], Iterator[Link]]], None]:
    return lambda function: _SPELLED_OUT.update(dict.fromkeys(op_types, function))


def _sliding(windows: Windows) -> Iterator[Pattern]:
    for size, taps, stride, dilation, (before, _), count in zip(*windows, strict=True):
        places, offsets = np.indices((count, taps)).reshape(2, -1)
        read = places * stride + offsets * dilation - before
        is_inside = (read >= 0) & (read < size)
        yield pattern_of(places[is_inside], read[is_inside], (count, size))


@_links_of("Conv")
def _convolution(call: Call) -> Iterator[Link]:
    (x, filters), attrs = [spec.shape for spec in call.input_specs], call.op.attrs
    groups = attrs.get("groups", 1)
    if 0 in call.active:
        windows = windows_of(x[1:-1], filters[:-2], attrs["strides"], attrs["padding"], attrs["dilations"])
        channels = identity(groups), full(filters[-1] // groups, filters[-2])
        yield Link(0, [0], [per_axis(identity(x[0]), *_sliding(windows), *channels)])
    if 1 in call.active:
        yield tied(call, 0, 1, (*[None] * (len(filters) - 1), len(x) - 1))


@_links_of("AvgPool", "MaxPool", "MaxPoolGradGrad")
def _pooling(call: Call) -> Iterator[Link]:
    at, attrs = len(call.input_specs) - 1, call.op.attrs
    if at in call.active:
        shape = call.input_specs[at].shape
        windows = windows_of(shape[1:-1], attrs["window"], attrs["strides"], attrs["padding"])
        yield Link(0, [at], [per_axis(identity(shape[0]), *_sliding(windows), identity(shape[-1]))])


@_links_of("Cumsum", "Cumprod")
def _running(call: Call) -> Iterator[Link]:
    shape, attrs = call.input_specs[0].shape, call.op.attrs
    axis = attrs.get("axis", 0) % len(shape)
    require_room(math.prod(shape) * shape[axis] // 2, call.op)
    earlier = np.tri(shape[axis], k=-attrs.get("exclusive", False), dtype=bool)
    triangle = sparse.csr_array(earlier.T if attrs.get("reverse") else earlier)
    yield Link(0, [0], [per_axis(identity(math.prod(shape[:axis])), triangle, identity(math.prod(shape[axis + 1 :])))])


@_links_of("SparseTensorDenseMatMul")
def _sparse_product(call: Call) -> Iterator[Link]:
    (rows, columns), shape = (call.consult(at).numpy() for at in (1, 2)), call.op.attrs["shape"]
    width = math.prod(call.input_specs[3].shape[1:])
    if 0 in call.active:
        yield Link(0, [0], [per_axis(one_in_each_row(rows, shape[0]).T, full(width, 1))])
    if 3 in call.active:
        yield Link(0, [3], [per_axis(pattern_of(rows, columns, shape), identity(width))])


@_links_of("JaxFunction", "JaxEffect")
def _left_to_jax(call: Call) -> Iterator[Link]:
    shape = call.output_specs[0].shape
    is_alike = all(spec.shape in (shape, ()) for spec in (*call.input_specs, *call.output_specs))
    is_elementwise = is_alike and _takes_scalars(call.op.attrs["function"], call.input_specs)
    yield from all_tied(call, [tuple(range(len(shape)))] * len(call.input_specs) if is_elementwise else ())


def _takes_scalars(function: Callable[..., Any], specs: Sequence[Spec]) -> bool:
    """A primitive that mixes elements names their axes or shapes, and so refuses scalars."""
    try:
        with jax.enable_x64(True):
            results = jax.eval_shape(function, *[jax.ShapeDtypeStruct((), spec.dtype) for spec in specs])
    except Exception:
        return False
    return not any(y.shape for y in results)


# As indices and flags these take 1.3 GB.
MOST_ENTRIES = 1 << 28


def require_room(entries: int, op: Op | None) -> None:
    if entries > MOST_ENTRIES:
        raise bad_value(
            f"the derivative is not sparse: {f'at {op.type} ' if op else ''}its pattern would have about {entries:,} "
            f"entries, and the limit is {MOST_ENTRIES:,}. A sum, a sort, a solve or a product with a dense matrix "
            "links all that it reads; hold a sparse matrix in scipy.sparse, or take products with ua.jvp and ua.vjp."
        )
