"""Rules of matrix factorisations.

Some factors have no derivative: the vectors of a repeated value can turn freely. A gradient that reaches such a
vector becomes NaN, and one that is zero there has no effect, so that the other vectors' gradients are right.
The same goes for a gradient that would turn the phase of a complex vector, where that is arbitrary.
"""

from __future__ import annotations

import math

from unified_api.core import dtypes
from unified_api.core.op import STOP_GRADIENT, op_of
from unified_api.ops import reductions
from unified_api.ops.convert import apply, apply_multiple
from unified_api.ops.creation import arange, eye, tril, triu, zeros_like
from unified_api.ops.elementwise import abs, imag, real
from unified_api.ops.linalg.decompositions import default_rtol, epsilon
from unified_api.ops.linalg.linalg import diagonal, hermitian_transpose, inv, slogdet, solve, solve_triangular
from unified_api.ops.linalg.norms import vector_norm
from unified_api.ops.logic import where
from unified_api.ops.manipulation import concat
from unified_api.ops.tensor import Tensor
from unified_api.tape.masking import (
    PER_MATRIX,
    Masking,
)
from unified_api.tape.registry import ForwardOperation, not_differentiable, rule
from unified_api.tape.rules.shared import Backward, adjoint
from unified_api.tape.rules.spectra import Spectral, guarded

not_differentiable("CoincidentValues")

_h = hermitian_transpose


def _undefined_where(condition: Tensor, g: Tensor) -> Tensor:
    return apply(op_of("UndefinedWhere"), condition, g)


@rule("UndefinedWhere", Masking.ELEMENTWISE)
def undefined_where(op: ForwardOperation) -> Backward:
    # A zero gradient means that nothing uses the vector. Its transpose is a tangent, and even a zero one is unknown.
    transposed = op_of("UndefinedWhere", spares_zero=not op.attrs.get("spares_zero", True))
    condition = op.inputs[0]
    return None, lambda g: apply(transposed, condition, g)


def _row(x: Tensor) -> Tensor:
    return x[..., None, :]


def _column(x: Tensor) -> Tensor:
    return x[..., None]


def _identity(x: Tensor) -> Tensor:
    return eye(x.shape[-1], dtype=dtypes.bool_)


def _skew(x: Tensor) -> Tensor:
    return x - _h(x)


def _lower_half(x: Tensor) -> Tensor:
    """The lower triangle, with half of the diagonal."""
    return where(_identity(x), x / 2, tril(x))


def _quotient(x: Tensor, divisor: Tensor, is_skipped: Tensor) -> Tensor:
    """`x / divisor`, where a skipped divisor counts as infinite. NaN in `x` stays NaN."""
    return x * where(is_skipped, 0, 1 / where(is_skipped, 1, divisor))


def _tolerance(g: Tensor, axis: int | tuple[int, ...]) -> Tensor:
    """The size below which a part of a gradient is taken for rounding."""
    return math.sqrt(epsilon(g.dtype)) * vector_norm(g, axis=axis, keepdims=True, ord=math.inf)


@rule("Cholesky", PER_MATRIX)
def cholesky(op: ForwardOperation) -> Backward:
    (lower,) = op.outputs

    def backward(g: Tensor) -> Tensor:
        half = solve_triangular(lower, _lower_half(_h(lower) @ tril(g)), "C", lower=True)
        whole = solve_triangular(lower, _h(half), "C", lower=True)
        return (whole + _h(whole)) / 2

    return backward


class _Spectrum:
    """Eigenvalues or singular values, and which of them coincide."""

    def __init__(self, values: Tensor, *bases: Tensor) -> None:
        self.values = values
        self.is_same, self.is_zero = apply_multiple(op_of("CoincidentValues"), values, *bases)
        self.is_repeated = reductions.count_nonzero(self.is_same, -1) > 1

    def over_gaps(self, x: Tensor) -> Tensor:
        """`x[i, j]` over `values[j] - values[i]`, and nothing for values that coincide."""
        return _quotient(x, adjoint(_row(self.values) - _column(self.values)), self.is_same)

    def tells_repeats_apart(self, g: Tensor) -> Tensor:
        """Where the gradient of the values differs between repeats of one.

        Alone, that is a kink, as in `max`. Beside a gradient of the vectors it means that the target pairs each
        repeat with its vector, even if the vector's own gradient is zero, as in `(v * w) @ v.T` where `w` is.
        """
        differs = abs(_row(g) - _column(g)) > _column(_tolerance(g, -1))
        return reductions.any(self.is_same & differs, -1)


def _plus_diagonal(x: Tensor, g: Tensor | None, is_undefined: Tensor) -> Tensor:
    return x if g is None else x + where(_identity(x), _row(_undefined_where(is_undefined, g)), 0)


def _with_values(x: Tensor, g: Tensor | None, spectrum: _Spectrum) -> Tensor:
    return x if g is None else _plus_diagonal(x, g, spectrum.tells_repeats_apart(g))


def _unless_phases_count(inner: Tensor, within: Tensor, *gradients: Tensor | None) -> Tensor:
    """`inner`, or NaN if the target depends on the vectors' phases. `within` is their gradient in their own basis."""
    if not (dtypes.is_complex(within.dtype) and within.size):
        return inner
    tolerance = sum(_tolerance(g, (-2, -1)) for g in gradients if g is not None)
    counts = _identity(within) & (abs(imag(within)) > tolerance)
    return inner + _undefined_where(counts, where(counts, within, 0))


@rule("SelfAdjointEigV2", PER_MATRIX)
def eigh(op: ForwardOperation) -> Backward:
    values: Tensor = op.outputs[0]
    vectors: Tensor = op.outputs[1]

    def backward(g_values: Tensor | None, g_vectors: Tensor) -> Spectral:
        spectrum = _Spectrum(values, vectors)
        within = _h(vectors) @ _undefined_where(_row(spectrum.is_repeated), g_vectors)
        inner = _with_values(spectrum.over_gaps(_skew(within)) / 2, g_values, spectrum)
        inner = _unless_phases_count(inner, within, g_vectors)
        return Spectral(vectors @ inner @ _h(vectors), values, [vectors], within)

    return guarded(backward, lambda: (values, vectors))


def _before_normalising(vectors: Tensor, g: Tensor) -> Tensor:
    """The gradient of eigenvectors before each was given length 1 and a real largest element."""
    along = reductions.sum(adjoint(vectors) * g, -2, keepdims=True)
    is_pivot = _column(arange(vectors.shape[-2])) == reductions.argmax(abs(real(vectors)), -2, keepdims=True)
    return g - vectors * real(along) - _quotient(along - real(along), real(vectors), ~is_pivot)


@rule("Eig", PER_MATRIX)
def eig(op: ForwardOperation) -> Backward:
    values, vectors = op.outputs

    def backward(g_values: Tensor | None, g_vectors: Tensor | None) -> Spectral:
        if not vectors.size:
            return Spectral(zeros_like(vectors), values, [vectors])
        spectrum = _Spectrum(values, vectors)
        # A repeated value that lacks vectors, as in a Jordan block, has no derivative either.
        condition = vector_norm(inv(apply(STOP_GRADIENT, vectors)), axis=-1)
        is_defective = spectrum.is_repeated & ~(condition < epsilon(values.dtype) ** -0.5)
        inner = zeros_like(vectors)
        if g_values is not None:
            is_undefined = is_defective if g_vectors is None else is_defective | spectrum.tells_repeats_apart(g_values)
            inner = _plus_diagonal(inner, g_values, is_undefined)
        if g_vectors is not None:
            # Every vector moves along all the others, so this formula needs a whole basis of them.
            lacks_basis = reductions.any(is_defective, -1, keepdims=True)
            g_vectors = _undefined_where(_row(spectrum.is_repeated | lacks_basis), g_vectors)
            inner += spectrum.over_gaps(_h(vectors) @ _before_normalising(vectors, g_vectors))
        return Spectral(solve(_h(vectors), inner @ _h(vectors)), values, [vectors])

    return guarded(backward)


def _turns_complement(complement: Tensor, g: Tensor) -> Tensor:
    """Whether a target may depend on the choice of a basis for the complement, and not only on its span."""
    tolerance = _tolerance(g, (-2, -1))
    # A zero gradient says nothing, and forward mode differentiates the rule there.
    is_harmless = (abs(_skew(_h(complement) @ g)) <= tolerance) & (tolerance > 0)
    return ~reductions.all(is_harmless, (-2, -1), keepdims=True)


def _is_unique(complement: Tensor) -> bool:
    return complement.shape[-1] == 1 and not dtypes.is_complex(complement.dtype)


def _without_complement(basis: Tensor, g: Tensor | None, count: int) -> tuple[Tensor, Tensor | None]:
    """The first singular vectors, with a gradient that includes how the span of the others follows them."""
    if basis.shape[-1] == count:
        return basis, g
    leading, complement = basis[..., :count], basis[..., count:]
    if g is None:
        return leading, None
    g_complement = g[..., count:]
    if not _is_unique(complement):
        g_complement = _undefined_where(_turns_complement(complement, g_complement), g_complement)
    return leading, g[..., :count] - complement @ (_h(g_complement) @ leading)


def _singular_side(basis: Tensor, g: Tensor | None, spectrum: _Spectrum) -> tuple[Tensor, Tensor | None]:
    """The gradient of one side's vectors: as its part within their span, and as the part that leaves their span."""
    if g is None:
        return zeros_like(spectrum.is_same, dtype=basis.dtype), None
    is_tall = basis.shape[-2] > basis.shape[-1]
    g = _undefined_where(_row(spectrum.is_repeated | spectrum.is_zero if is_tall else spectrum.is_repeated), g)
    within = _h(basis) @ g
    outside = _quotient(g - basis @ within, _row(spectrum.values), _row(spectrum.is_zero)) if is_tall else None
    return within, outside


def _svd_gradient(
    s: Tensor, u: Tensor, v: Tensor, g_s: Tensor | None, g_u: Tensor | None, g_v: Tensor | None
) -> Spectral:
    (u, g_u), (v, g_v) = _without_complement(u, g_u, s.shape[-1]), _without_complement(v, g_v, s.shape[-1])
    spectrum = _Spectrum(s, u, v)
    (within_u, outside_u), (within_v, outside_v) = _singular_side(u, g_u, spectrum), _singular_side(v, g_v, spectrum)
    turns_u, turns_v = _skew(within_u), _skew(within_v)
    # The diagonal is the phase between the two vectors of a complex pair, which `u` takes alone, as in JAX.
    opposed = where(_identity(turns_u), 2 * turns_u, turns_u - turns_v)
    both_zero = _row(spectrum.is_zero) & _column(spectrum.is_zero)
    inner = (spectrum.over_gaps(turns_u + turns_v) + _quotient(opposed, _row(s) + _column(s), both_zero)) / 2
    if g_s is not None:
        is_simple = u.shape == v.shape and not dtypes.is_complex(u.dtype)
        lacks_vector = spectrum.is_zero & spectrum.is_repeated if is_simple else spectrum.is_zero
        needs_vector = lacks_vector & (abs(g_s) > _tolerance(g_s, -1))
        inner = _plus_diagonal(inner, g_s, spectrum.tells_repeats_apart(g_s) | needs_vector)
    inner = _unless_phases_count(inner, within_u + within_v, g_u, g_v)
    result = (u @ inner if outside_u is None else u @ inner + outside_u) @ _h(v)
    return Spectral(result if outside_v is None else result + u @ _h(outside_v), s, [u, v], within_u + within_v)


def _thin_svd(x: Tensor) -> list[Tensor]:
    return apply_multiple(op_of("Svd", full_matrices=False), x)


@rule("Svd", PER_MATRIX)
def svd(op: ForwardOperation) -> Backward:
    kept, count = op.outputs if op.attrs.get("compute_uv", True) else op.inputs, op.outputs[0].shape[-1]

    def thin() -> list[Tensor]:
        s, *bases = _thin_svd(kept[0]) if len(kept) == 1 else kept
        return [s, *[basis if basis.shape[-1] == count else basis[..., :count] for basis in bases]]

    return guarded(lambda *gradients: _svd_gradient(*kept, *gradients), thin)


def _from_householder_complement(q: Tensor, complement: Tensor, g: Tensor) -> Tensor:
    """What the gradient of the last columns of a complete Q adds to that of the first, `q`.

    As a product of reflections, the complement is `I[:, n:] + w @ zᴴ`, where `w = q - I[:, :n]` and
    `z = w[n:] @ inv(w[:n])`. Its span follows from `q` alone; that formula says how it turns within the span.
    """
    if _is_unique(complement):
        return -complement @ (_h(g) @ q)
    rows, count = q.shape[-2:]
    w = q - eye(rows, count, dtype=q.dtype)
    # Each reflection gives a factor of 1 or more. A column that needs none gives 0, and the complement jumps there.
    jumps = slogdet(apply(STOP_GRADIENT, w[..., :count, :])).logabsdet[..., None, None] < -1
    g = _undefined_where(jumps & _turns_complement(complement, g), g)
    reciprocal = inv(where(jumps, eye(count, dtype=q.dtype), w[..., :count, :]))
    z = w[..., count:, :] @ reciprocal
    turn = where(jumps, 0, complement @ _skew(_h(complement) @ g) / 2)
    for_lower_rows = _h(turn) @ w @ _h(reciprocal)
    return turn @ z + concat([-_h(z) @ for_lower_rows, for_lower_rows], axis=-2) - complement @ (_h(g) @ q)


def _thin_qr_gradient(q: Tensor, r: Tensor, g_q: Tensor, g_r: Tensor) -> Tensor:
    rows, count = q.shape[-2:]
    square = r[..., :count]
    is_dependent = abs(diagonal(square)) <= 8 * epsilon(r.dtype) * vector_norm(square, axis=-2)
    # A column that depends on earlier ones leaves the later vectors free. The last of a real square Q never is.
    is_free = is_dependent
    if rows == count and not dtypes.is_complex(q.dtype):
        is_free = is_dependent & (arange(count) < count - 1)
    is_undefined = reductions.cumulative_sum(is_free, -1) > 0
    g_q, g_r = _undefined_where(_row(is_undefined), g_q), triu(_undefined_where(_column(is_undefined), triu(g_r)))
    within = _h(q) @ g_q
    moves = q @ _lower_half(_skew(within - g_r @ _h(r)))
    if rows > count:
        moves += g_q - q @ within
    pivoted = where(_identity(square) & _row(is_dependent), 1, square)
    leading = _h(solve_triangular(pivoted, _h(moves)))
    if r.shape[-1] > count:
        leading = concat([leading, zeros_like(r[..., count:])], axis=-1)
    return q @ g_r + leading


@rule("Qr", PER_MATRIX)
def qr(op: ForwardOperation) -> Backward:
    q, r = op.outputs
    count = min(op.inputs[0].shape[-2:])

    def backward(g_q: Tensor | None, g_r: Tensor | None) -> Tensor:
        leading, top = q[..., :count], r[..., :count, :]
        g_leading = zeros_like(leading) if g_q is None else g_q[..., :count]
        if g_q is not None and q.shape[-1] > count:
            g_leading += _from_householder_complement(leading, q[..., count:], g_q[..., count:])
        return _thin_qr_gradient(leading, top, g_leading, zeros_like(top) if g_r is None else g_r[..., :count, :])

    return backward


def _from_dropped_values(x: Tensor, is_kept: Tensor, g: Tensor) -> Tensor:
    """What the gradient of a pseudo-inverse gains from the singular values that were dropped but are not zero."""
    s, u, v = _thin_svd(x)
    is_dropped = ~is_kept & (s > s[..., :1] * default_rtol(x))
    is_pair = _column(is_kept) & _row(is_dropped)
    kept = where(is_pair, _column(s), 1)
    ratio = where(is_pair, _row(s), 0) / kept
    weight = ratio / (1 - ratio * ratio) / kept / kept
    direct = weight * ratio
    inner = _h(g @ u) @ v
    return u @ ((direct + _h(direct)) * inner + (weight + _h(weight)) * _h(inner)) @ _h(v)


@rule("PseudoInverse", PER_MATRIX)
def pseudo_inverse(op: ForwardOperation) -> Backward:
    a, (x, is_kept), truncates = op.inputs[0], op.outputs, op.attrs.get("truncates", True)

    def backward(g: Tensor, _: Tensor | None) -> Tensor:
        # Golub and Pereyra's derivative at a constant rank, in an order that makes nothing larger than `a`.
        xg = x @ _h(g)
        result: Tensor = (_h(g) - a @ xg) @ (x @ _h(x)) + _h(x) @ (xg - xg @ (x @ a) - _h(xg))
        return result + _from_dropped_values(a, is_kept, g) if truncates else result

    return backward, None
