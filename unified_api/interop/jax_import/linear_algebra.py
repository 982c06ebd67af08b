"""Products, convolutions, factorisations and Fourier transforms."""

from __future__ import annotations

import string
from collections.abc import Sequence
from typing import Any

from jax import lax

from unified_api.core import dtypes
from unified_api.core.handle import Handle
from unified_api.core.precision import PRECISION
from unified_api.interop.jax_import.building import cast, number, run, run_multiple, transposed
from unified_api.interop.jax_import.layout import padded
from unified_api.interop.jax_import.table import Equation, primitive


def _precision(e: Equation) -> dict[str, Any] | None:
    """The attribute for the precision that an equation asks for; None if it names an algorithm of XLA's."""
    asked = e["precision"]
    if asked is None:
        return {}
    if not isinstance(asked, tuple):
        return None
    return {PRECISION: max(asked, key=lambda precision: precision.value).name.lower()}


@primitive("dot_general")
def dot_general(e: Equation, a: Handle, b: Handle) -> Handle | None:
    (summed_a, summed_b), (batch_a, batch_b) = e["dimension_numbers"]
    attrs, dtype = _precision(e), e.spec.dtype
    if attrs is None or dtype == dtypes.bool_:
        return None
    common = dtypes.promote(dtypes.promote(a.dtype, b.dtype), dtype)
    a, b = cast(a, common), cast(b, common)
    if (tuple(summed_a), tuple(summed_b), tuple(batch_a)) == ((a.spec.ndim - 1,), (0,), ()) and b.spec.ndim <= 2:
        return cast(run("BatchMatMul", a, b, **attrs), dtype)
    left = string.ascii_letters[: a.spec.ndim]
    shared = {at: left[axis] for at, axis in zip((*summed_b, *batch_b), (*summed_a, *batch_a), strict=True)}
    right = "".join(shared.get(at, string.ascii_letters[a.spec.ndim + at]) for at in range(b.spec.ndim))
    output = "".join([left[axis] for axis in batch_a] + [x for x in left + right if x not in shared.values()])
    return cast(run("Einsum", a, b, equation=f"{left},{right}->{output}", **attrs), dtype)


@primitive("conv_general_dilated")
def convolution(e: Equation, x: Handle, filters: Handle) -> Handle | None:
    attrs, (x_axes, filter_axes, y_axes) = _precision(e), e["dimension_numbers"]
    if attrs is None or e["batch_group_count"] != 1:
        return None
    x = transposed(cast(x, e.spec.dtype), (x_axes[0], *x_axes[2:], x_axes[1]))
    filters = transposed(cast(filters, e.spec.dtype), (*filter_axes[2:], filter_axes[1], filter_axes[0]))
    pads = tuple((int(low), int(high)) for low, high in e["padding"])
    if any(step != 1 for step in e["lhs_dilation"]) or any(amount < 0 for ends in pads for amount in ends):
        config = [(*ends, step - 1) for ends, step in zip(pads, e["lhs_dilation"], strict=True)]
        x, pads = padded(x, number(0, x), [(0, 0, 0), *config, (0, 0, 0)]), ((0, 0),) * len(pads)
    attrs.update(strides=tuple(e["window_strides"]), padding=pads, dilations=tuple(e["rhs_dilation"]))
    y = run("Conv", x, filters, groups=e["feature_group_count"], **attrs)
    found = (y_axes[0], *y_axes[2:], y_axes[1])
    return transposed(y, [found.index(axis) for axis in range(len(found))])


def _flipped(x: Handle, *, conjugate: bool = False) -> Handle:
    rank = x.spec.ndim
    x = transposed(x, (*range(rank - 2), rank - 1, rank - 2))
    return run("Conj", x) if conjugate and dtypes.is_complex(x.dtype) else x


def _from_one_triangle(x: Handle, *, lower: bool) -> Handle:
    """The Hermitian matrix that LAPACK sees."""
    above = run("DiagonalNumbers", shape=x.spec.shape[-2:])
    is_read = run("LessEqual" if lower else "GreaterEqual", above, number(0, above))
    return run("Select", is_read, x, _flipped(x, conjugate=True))


@primitive("cholesky")
def cholesky(e: Equation, x: Handle) -> Handle:
    return run("Cholesky", _from_one_triangle(x, lower=True))


@primitive("eigh")
def eigh(e: Equation, x: Handle) -> Sequence[Handle] | None:
    if not e["sort_eigenvalues"] or e["subset_by_index"] is not None:
        return None
    return run_multiple("SelfAdjointEigV2", _from_one_triangle(x, lower=e["lower"]), lower=e["lower"])[::-1]


@primitive("eig")
def eig(e: Equation, x: Handle) -> Sequence[Handle] | None:
    return None if e["compute_left_eigenvectors"] else run_multiple("Eig", x)[: len(e.specs)]


@primitive("svd")
def svd(e: Equation, x: Handle) -> Sequence[Handle] | None:
    if e["subset_by_index"] is not None:
        return None
    outputs = run_multiple("Svd", x, compute_uv=e["compute_uv"], full_matrices=e["full_matrices"])
    return [*outputs[:2], _flipped(outputs[2], conjugate=True)] if e["compute_uv"] else outputs


@primitive("qr")
def qr(e: Equation, x: Handle) -> Sequence[Handle] | None:
    return None if e["pivoting"] else run_multiple("Qr", x, full_matrices=e["full_matrices"])


@primitive("triangular_solve")
def triangular_solve(e: Equation, a: Handle, b: Handle) -> Handle:
    a = run("Conj", a) if e["conjugate_a"] and dtypes.is_complex(a.dtype) else a
    # `x @ a = b` is `a.T @ x.T = b.T`.
    flips = e["transpose_a"] == e["left_side"]
    attrs = {"lower": e["lower"] != flips, "unit_diagonal": e["unit_diagonal"]}
    x = run("MatrixTriangularSolve", _flipped(a) if flips else a, b if e["left_side"] else _flipped(b), **attrs)
    return x if e["left_side"] else _flipped(x)


@primitive("fft")
def fft(e: Equation, x: Handle) -> Handle:
    kind, lengths, rank = e["fft_type"], e["fft_lengths"], x.spec.ndim
    axes = tuple(range(rank - len(lengths), rank))
    if kind in (lax.FftType.FFT, lax.FftType.IFFT):
        return run(kind.name, x, axes=axes)
    if kind == lax.FftType.RFFT:
        y = run("RFFT", x, axis=rank - 1)
        return run("FFT", y, axes=axes[:-1]) if axes[:-1] else y
    x = run("IFFT", x, axes=axes[:-1]) if axes[:-1] else x
    return run("IRFFT", x, fft_length=int(lengths[-1]), axis=rank - 1)
