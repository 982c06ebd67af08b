"""The gradient of a read from a large array: zeros, but for the part that was read."""

from __future__ import annotations

import cmath
import enum
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from unified_api.core.context import use_context
from unified_api.core.handle import Handle
from unified_api.core.op import Op, op_of
from unified_api.core.spec import Spec, spec_of
from unified_api.ops.indexing.gathering import Addressing, Bounds
from unified_api.ops.manipulation import concat, reshape
from unified_api.ops.tensor import box

SPREADING = frozenset({"ScatterNd", "StridedSliceGrad"})
ADD, SUB, MUL, DIV, NEG = map(op_of, ("Add", "Sub", "Mul", "Div", "Neg"))


class Outcome(enum.Enum):
    SPARSE = "the result is sparse too"
    WRITE = "the result is a whole array, with a small change"


def outcome_of(op: Op, specs: Sequence[Spec], is_sparse: Sequence[bool]) -> Outcome | None:
    """What an op makes of sparse inputs. None if it needs them whole."""
    if op is NEG:
        return Outcome.SPARSE
    if op is MUL or op is DIV:
        at = int(op is MUL and is_sparse[1])
        is_scaled = is_sparse[at] and not specs[1 - at].ndim and specs[0].dtype is specs[1].dtype
        return Outcome.SPARSE if is_scaled else None
    if (op is ADD or op is SUB) and specs[0] is specs[1]:
        return Outcome.SPARSE if all(is_sparse) else Outcome.WRITE if is_sparse[1] or op is ADD else None
    return None


def spreads_thinly(op: Op, specs: Sequence[Spec], least_bytes: int) -> bool:
    """Whether the op puts a few values into a large array of zeros, in a way that `Sparse` can stand for."""
    if op.type not in SPREADING or not specs or not specs[0].is_inexact:
        return False
    result = spec_of(op.attrs["shape"], specs[0].dtype)
    if result.nbytes < least_bytes or 2 * specs[0].size > result.size:
        return False
    if op.type == "StridedSliceGrad":
        return True
    addressing, count = op.attrs["addressing"], len(specs) - 1
    is_leading = addressing.axes == tuple(range(count)) and not (addressing.first or addressing.is_aligned)
    return (
        is_leading
        and len({x.shape for x in specs[1:]}) == 1
        and specs[0].shape == specs[1].shape + result.shape[count:]
    )


class Term(NamedTuple):
    values: Handle
    # The starts of a window, or an array of indices for each leading axis.
    indices: Sequence[Handle]


class Sparse:
    """What `op` gives for each of the terms, added up. Only terms at arrays of indices can be several."""

    def __init__(self, ctx: Any, spec: Spec, op: Op, terms: Sequence[Term], size: int) -> None:
        self.ctx, self.spec, self.op, self.terms = ctx, spec, op, terms
        # The number of values in all the terms.
        self.size = size
        self.whole: Any = None
        is_row = op.type == "StridedSliceGrad" and terms[0].values.spec.shape == spec.shape[1:]
        if is_row and op.attrs["window"] == ((None, 1, 1), *[(0, size, 1) for size in spec.shape[1:]]):
            self.op = op_of("ScatterNd", addressing=Addressing((0,), 0, Bounds.CHECKED), shape=spec.shape)

    def merged(self) -> Term:
        if len(self.terms) > 1:
            rest = self.spec.shape[len(self.terms[0].indices) :]
            with use_context(self.ctx):
                values = concat([reshape(box(term.values), (-1, *rest)) for term in self.terms])
                columns = zip(*[term.indices for term in self.terms], strict=True)
                indices = [concat([reshape(box(x), (-1,)) for x in column]).handle for column in columns]
            self.terms = [Term(values.handle, indices)]
        return self.terms[0]

    def mapped(self, op: Op, *number: Handle) -> Sparse | None:
        """The negative, or the product or quotient with a number. None if that would change the zeros."""
        if number and not (cmath.isfinite(value := number[0].numpy().item()) and (op is MUL or value != 0)):
            return None
        values, indices = self.merged()
        return Sparse(self.ctx, self.spec, self.op, [Term(self.ctx.run(op, (values, *number))[0], indices)], self.size)

    def plus(self, other: Sparse) -> Sparse | None:
        """None if the sum is better made whole."""
        size = self.size + other.size
        if not self.op.type == other.op.type == "ScatterNd" or 2 * size > self.spec.size:
            return None
        # Indices that have been checked are valid by any bounds.
        ops = {op for op in (self.op, other.op) if op.attrs["addressing"].bounds is not Bounds.CHECKED} or {self.op}
        if len(ops) > 1 or [x.dtype for x in self.terms[0].indices] != [x.dtype for x in other.terms[0].indices]:
            return None
        return Sparse(self.ctx, self.spec, ops.pop(), [*self.terms, *other.terms], size)

    def as_write(self, array: Handle) -> tuple[Op, list[Handle]]:
        """An op that adds this to the array, and its inputs."""
        (values, indices), attrs, run = self.merged(), self.op.attrs, self.ctx.run
        if self.op.type == "ScatterNd":
            values, indices = self._without_repeats(values, indices)
            return op_of("TensorScatterAdd", addressing=attrs["addressing"]), [array, values, *indices]
        part = {"window": attrs["window"], "shape": values.spec.shape}
        (total,) = run(ADD, (run(op_of("StridedSlice", **part), (array, *indices))[0], values))
        return op_of("TensorStridedSliceUpdate", **part), [array, total, *indices]

    def _without_repeats(self, values: Handle, indices: Sequence[Handle]) -> Term:
        """Added to a weight one at a time, small values would each be rounded away."""
        count, sizes = indices[0].spec.size, self.spec.shape[: len(indices)]
        if count < 2:
            return Term(values, indices)
        columns = [x.numpy().reshape(-1) for x in indices]
        places = np.ravel_multi_index([x.astype(np.intp, copy=False) for x in columns], sizes, "wrap")
        if len(set(places.tolist())) == count:
            return Term(values, indices)
        # Each sum goes to the first of its repeats and zeros to the rest, so that no shape depends on the indices.
        _, firsts, groups = np.unique(places, return_index=True, return_inverse=True)
        shape, run = (count, *self.spec.shape[len(indices) :]), self.ctx.run
        summing = op_of("ScatterNd", addressing=Addressing((0,), 0, Bounds.CHECKED), shape=shape)
        rows, targets = (
            run(op_of("Reshape", shape=shape), (values,))[0],
            self.ctx.adopt(firsts[groups].astype(np.int32)),
        )
        return Term(run(op_of("Reshape", shape=values.spec.shape), run(summing, (rows, targets)))[0], indices)

    def result(self) -> Any:
        if self.whole is None:
            values, indices = self.merged()
            self.whole = self.ctx.compute(self.op, (values, *indices), self.spec)
        return self.whole

    def parts(self) -> Sequence[Handle]:
        return [x for term in self.terms for x in (term.values, *term.indices)] if self.whole is None else [self.whole]
