"""`check_gradients`: compares the tape with JAX and with differences, and says what a disagreement means."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from unified_api.autodiff.gradient_tape import source_of, tape_of
from unified_api.checker.checked_call import CheckedCall, Derivatives, name_of_function
from unified_api.checker.culprits import RANDOM_DRAW, SOLVER, Culprit, Search, has_16_bits, wide_gradients
from unified_api.checker.differences import Arrays, Differences, Probe, wide
from unified_api.checker.jax_code import GaveTensorsError, as_both, is_from_jax, may_want_jax_arrays
from unified_api.checker.report import GradientReport, Row
from unified_api.core import dtypes
from unified_api.core.handle import NDArray
from unified_api.core.source_lines import SourceLine
from unified_api.explain.explanation import diagnose
from unified_api.explain.findings import quoted
from unified_api.interop.jax_functions import ImportedFunction
from unified_api.tape import GradientRegistry

# By the bytes of the narrowest float in the function: the error that fails, and the one that is looked into.
_TOLERANCES = {2: (5e-2, 5e-2), 4: (1e-3, 1e-4), 8: (1e-5, 1e-6)}
_MOST_EXPLAINED = 3
# A solver accounts for an error of so many times the roughness of its results, up to this limit.
_ERROR_PER_ROUGHNESS, _MOST_ERROR_OF_A_SOLVER = 300, 0.1
_EXCUSES = {
    SOLVER: "solver: {name} stops at a tolerance, which keeps differences from judging its rule any closer. "
    "To check that, tighten the tolerance, in float64 if need be.",
    RANDOM_DRAW: "random draw: a gradient goes through a sample drawn by rejection. It holds the sample's quantile "
    "still and differences do not, so they cannot judge it. Check the rest with the samples as an argument.",
}
_TOO_COARSE = "A solver on the way may be too far from its solution: check again at a tighter tolerance."
_NOTES = {
    "kink": "kink: the function is not smooth at this point, so differences cannot judge it. Check another point too.",
    "stop_gradient": "stop_gradient: the function cuts part of its gradient, by stop_gradient or by an assignment, "
    "and differences see through that.",
    "NaN in JAX": "NaN in JAX: jax.grad gives NaN or infinity here, where the tape's gradient is finite.",
    "JAX differs": "JAX differs: the tape agrees with the differences, and jax.grad does not.",
    "rounding": "rounding: every rule is right, and the error shown comes of the dtype's precision.",
    "reference differs": "reference differs: the tape agrees with the differences, and the reference does not.",
    "backends differ": "backends differ: the function gives another gradient when it is traced.",
    "mismatch": "mismatch: the gradient is not the function's derivative, though no single rule was found wrong.",
}


def relative_error(found: NDArray, expected: NDArray) -> float:
    """Over the elements where `expected` is finite, relative to the largest."""
    is_finite = np.isfinite(expected)
    a, b = wide(found)[is_finite], wide(expected)[is_finite]
    if not np.isfinite(a).all():
        return math.inf
    largest = max(np.abs(a).max(initial=0), np.abs(b).max(initial=0))
    return float(np.abs(a - b).max() / largest) if largest else 0.0


class _Comparison:
    """The gradient of one order for one source, from everyone who has an opinion."""

    def __init__(self, check: Check, order: int, position: int, differences: Differences) -> None:
        self.order, self.position = order, position
        zeros = np.zeros_like(check.checked.point[position])

        def pick(derivatives: Derivatives | None) -> NDArray | None:
            if derivatives is None or position >= len(derivatives[1][order - 1]):
                return None
            gradient = derivatives[1][order - 1][position]
            return zeros if gradient is None else gradient

        own = check.checked.immediate[1][order - 1][position]
        # A higher derivative of a linear function is rightly None.
        self.is_missing = own is None and order == 1
        ours, traced, theirs = zeros if own is None else own, pick(check.traced), pick(check.jax)
        self.is_finite = all(np.isfinite(g).all() for g in (ours, traced) if g is not None)
        self.jax_is_finite = theirs is None or bool(np.isfinite(theirs).all())
        self.immediate = None if theirs is None else relative_error(ours, theirs)
        self.traced = None if theirs is None or traced is None else relative_error(traced, theirs)
        self.from_jax = max(self.immediate or 0, self.traced or 0)
        self.between_backends = 0 if traced is None else relative_error(traced, ours)
        self.probe: Probe = differences.probe(position, ours)
        self.from_differences = self.probe.error(check.notable)

    @functools.cached_property
    def roughness(self) -> float:
        return self.probe.roughness()

    def row(self, name: str, verdict: str) -> Row:
        errors = [e if self.jax_is_finite or e is None else math.nan for e in (self.immediate, self.traced)]
        return Row(name, self.order, errors[0], errors[1], self.from_differences, verdict)


class Check:
    def __init__(
        self,
        fn: Callable[..., Any],
        args: Sequence[Any],
        order: int,
        registry: GradientRegistry | None,
        reference: Callable[..., Any] | None,
    ) -> None:
        self._name, self._order, self._registry = name_of_function(fn), order, registry
        checked, in_jax = _first_call(fn, args, order, registry, reference is not None)
        self.checked = checked
        if checked.failure is not None:
            return
        program = checked.program
        values = program.values([*program.inputs, *[y for step in program.steps for y in step.outputs]])
        width = min(dtypes.real_of(x.dtype).itemsize for x in values if x.spec.is_inexact)
        self.tolerance, self.notable = _TOLERANCES[width]
        self._notes: list[str] = []
        self._explained = 0
        self._culprit: Culprit | None = None
        self._line: SourceLine | None = None
        self._search = Search(program, registry, [at for at, _ in checked.escapes])
        self._find_culprit = functools.cache(lambda k: self._search.find(k) or self._culprit_in_a_solver(k))
        self._find_custom_rule = functools.cache(self._search.find_custom_rule)
        self._find_traced_culprit = functools.cache(lambda k: Search(checked.traced_program(), registry).find(k))
        self._wide_gradients = functools.cache(self._compute_wide_gradients)
        self._reference_stops: Callable[[], bool] | None = None
        self.traced = self._attempt(checked.traced, "The traced backend was left out, since tracing fails")
        self._own_opinion = checked.reference(in_jax) if in_jax and not reference else None
        if reference is not None:
            opinion = checked.reference(reference)
            self.jax: Derivatives | None = opinion.derivatives()
            self._reference_stops = functools.cache(opinion.stops_gradients)
        elif self._own_opinion is not None:
            self.jax = self._attempt(self._own_opinion.derivatives, "JAX was left out, since jax.grad fails")
        else:
            self.jax = self._attempt(checked.by_jax, "JAX was left out, since it cannot differentiate these kernels")

    def _culprit_in_a_solver(self, order: int) -> Culprit | None:
        solvers = [suspect for suspect in self._search.undecided if suspect.excuse == SOLVER]
        for run in self.checked.solved_functions() if solvers else ():
            if found := Search(run, self._registry).find_custom_rule(order):
                return found._replace(line=solvers[0].line, within=("a solver's function", *found.within))
        return None

    def _attempt(self, compute: Callable[[], Derivatives], note: str) -> Derivatives | None:
        try:
            return compute()
        except Exception as error:
            self._notes.append(f"{note}: {_first_sentence(error)}")
            return None

    def report(self) -> GradientReport:
        checked = self.checked
        if checked.failure is not None:
            rows = [Row(name, self._order, None, None, None, "raises") for name in checked.names]
            note = f"Taking the gradient raises {type(checked.failure).__name__}: {checked.failure}"
            return GradientReport(self._name, rows, [note], None, None)
        function, is_wide = checked.in_float64()
        rows = self._rows_of_values(function)
        for order in range(1, self._order + 1):
            is_coarse = has_16_bits(checked.program)
            differences = Differences(
                function, checked.point, checked.weights[:order], has_16_bits=is_coarse, is_wide=is_wide
            )
            for position, name in enumerate(checked.names):
                comparison = _Comparison(self, order, position, differences)
                rows.append(comparison.row(name, self._verdict(comparison)))
            if not all(row.ok for row in rows):
                break  # a higher order is built on this one
        notes = [*self._notes, *[_NOTES[v] for v in dict.fromkeys(row.verdict for row in rows) if v in _NOTES]]
        if self._own_opinion is not None and any(row.verdict == "NaN in JAX" and row.order == 1 for row in rows):
            line = self._own_opinion.line_of_nan()
            notes += ["\n".join(["In JAX it arises", *quoted(line)])] if line else []
            self._line = self._line or line
        culprit = self._culprit
        if culprit is None:
            return GradientReport(self._name, rows, notes, None, self._line)
        return GradientReport(self._name, rows, [_accusation(culprit), *notes], culprit.name, culprit.line)

    def _rows_of_values(self, in_float64: Callable[[Arrays], Arrays]) -> list[Row]:
        """A row only if the values differ, for then the gradients are those of different functions."""

        def error(other: Derivatives | None) -> float | None:
            if other is None:
                return None
            if [y.shape for y in other[0]] != [y.shape for y in self.checked.immediate[0]]:
                return math.inf
            pairs = list(zip(self.checked.immediate[0], other[0], strict=True))
            # Near zero a value may be all rounding, so the inputs set a floor for the scale.
            floor = 0.01 * min(1, max(np.abs(np.nan_to_num(wide(x))).max(initial=0) for x in self.checked.point))
            return max(relative_error(np.append(wide(a), floor), np.append(wide(b), floor)) for a, b in pairs)

        from_reference, from_traced = error(self._reference_stops and self.jax), error(self.traced)
        if (from_reference or 0) > 10 * self.tolerance:
            self._notes.append("The reference computes other values than the function does.")
        elif (from_traced or 0) > 10 * self.tolerance and (error(self.jax) or 0) <= self.tolerance:
            self._notes.append("The function gave other values when called again; draw noise with ua.random.")
        elif (plain := error(self.checked.on_plain_arrays())) and plain > 10 * self.tolerance:
            rounding = error((in_float64([wide(x) for x in self.checked.point]), ())) or 0
            if plain <= 10 * rounding:
                return []
            self._notes.append(
                f"On plain NumPy arrays the function gives other values, by {plain:.1e} of their size, so the gradient "
                "is that of another function. If it draws noise, draw it with ua.random."
            )
        else:
            return []
        return [Row("the values", 0, from_reference, from_traced, None, "values differ")]

    def _verdict(self, found: _Comparison) -> str:
        error = found.from_differences
        is_sound = found.is_finite and not found.is_missing
        if is_sound and max(found.from_jax, found.between_backends) <= self.notable:
            if error <= self.notable:
                return "ok" if found.jax_is_finite else "NaN in JAX"
            if found.immediate is not None and found.jax_is_finite:
                # JAX obeys a custom rule too, so its agreement says nothing of one.
                if found.probe.is_at_a_kink(error) and not self._find_custom_rule(found.order):
                    return "kink"
                if self._reference_stops is not None and self._reference_stops():
                    return "stop_gradient"
        culprit = self._find_culprit(found.order)
        if culprit is None and found.between_backends > self.tolerance:
            culprit = self._find_traced_culprit(found.order)
        if culprit is not None:
            self._culprit = self._culprit or culprit
            return "missing" if found.is_missing else "wrong rule"
        if not is_sound:
            self._explain(found)
            return "missing" if found.is_missing else "not finite"
        return self._verdict_on_right_rules(found)

    def _verdict_on_right_rules(self, found: _Comparison) -> str:
        error, tolerance = found.from_differences, self.tolerance
        if error <= tolerance and max(found.from_jax, found.between_backends) <= tolerance:
            return "ok" if found.jax_is_finite else "NaN in JAX"
        if max(found.from_jax, found.between_backends) <= tolerance and (excuse := self._excused(found)):
            return excuse
        if found.probe.is_at_a_kink(max(error, found.from_jax, found.between_backends)):
            return "kink" if found.jax_is_finite else "NaN in JAX"
        if error <= tolerance:
            if self._is_nothing(found):
                return "ok"
            if found.between_backends > tolerance:
                return "backends differ"
            if self._reference_stops is not None:
                return "reference differs"
            return "ok" if self.checked.escapes else "JAX differs"
        if self._agrees_in_float64(found, stops=True):
            return "rounding"
        if (found.from_jax <= tolerance or self.checked.escapes) and self._agrees_in_float64(found, stops=False):
            return "stop_gradient"
        suspects = [culprit for culprit in self._search.undecided if culprit.order == found.order]
        if any(culprit.is_built_in for culprit in suspects) and not self.checked.lines_read_out:
            self._notes += [_TOO_COARSE] * (_TOO_COARSE not in self._notes)
            return "mismatch"
        if suspects and (found.from_jax > tolerance or not self.checked.lines_read_out):
            self._culprit = self._culprit or min(suspects, key=lambda culprit: culprit.error is None)
            return "wrong rule"
        if self.checked.lines_read_out:
            self._line = self._line or self.checked.lines_read_out[0]
            note = "\n".join(
                ["Part of the gradient is missing: a value leaves the tape for NumPy.", *quoted(self._line)]
            )
            self._notes += [note] * (note not in self._notes)
            return "missing"
        op_types = {op.type for op in self.checked.program.all_ops()}
        if found.immediate is not None and found.from_jax <= tolerance and {"StopGradient", "While"} <= op_types:
            return "stop_gradient"  # a solver that holds its solution still, as the envelope theorem allows
        # A gradient that should be zero is all rounding, of the function's constants too.
        size = sum(float(np.abs(np.nan_to_num(wide(y), posinf=0, neginf=0)).sum()) for y in self.checked.immediate[0])
        return "rounding" if found.probe.is_below(0.01 * tolerance * size) else "mismatch"

    def _excused(self, found: _Comparison) -> str | None:
        """The verdict, if this source's gradient passes through something that accounts for its error."""
        program, error = self.checked.program, found.from_differences
        reached = program.part(program.steps, [program.inputs[found.position]], ()).descendants()
        for suspect in self._search.undecided:
            if suspect.excuse is None or suspect.order != found.order or reached.isdisjoint(suspect.outputs):
                continue
            if suspect.excuse == SOLVER and not (
                error <= _MOST_ERROR_OF_A_SOLVER
                and (suspect.is_built_in or error <= _ERROR_PER_ROUGHNESS * found.roughness)
            ):
                continue
            note = "\n".join([_EXCUSES[suspect.excuse].format(name=suspect.name), *quoted(suspect.line)])
            self._notes += [note] * (note not in self._notes)
            return suspect.excuse
        return None

    def _is_nothing(self, found: _Comparison) -> bool:
        """Whether differences cannot tell the gradient from zero, so that relative errors mean nothing."""
        return found.probe.error(self.tolerance, np.zeros_like(self.checked.point[found.position])) <= self.tolerance

    def _agrees_in_float64(self, found: _Comparison, *, stops: bool) -> bool:
        gradients = self._wide_gradients(found.order, stops)
        return gradients is not None and found.probe.error(self.tolerance, gradients[found.position]) <= self.tolerance

    def _compute_wide_gradients(self, order: int, stops: bool) -> Arrays | None:
        checked = self.checked
        try:
            return wide_gradients(checked.program, checked.point, checked.weights[:order], self._registry, stops=stops)
        except Exception:
            return None  # a solver may refuse the wider values

    def _explain(self, found: _Comparison) -> None:
        checked = self.checked
        self._explained += 1
        if found.order > 1 or self._explained > _MOST_EXPLAINED:
            return
        assert checked.tape is not None
        source = source_of(checked.tape, checked.sources[found.position])
        seeds = [checked.base.constant(weight) for weight in checked.weights[0]]
        (verdict,) = diagnose(
            tape_of(checked.tape), [y.handle for y in checked.outputs], [(checked.names[found.position], source)], seeds
        )
        self._notes.append(verdict.text())
        self._line = self._line or next((finding.line for finding in verdict.findings), None)


def _first_call(
    fn: Callable[..., Any], args: Sequence[Any], order: int, registry: GradientRegistry | None, has_reference: bool
) -> tuple[CheckedCall, Callable[..., Any] | None]:
    """The function's first run, on tensors if it takes them; and the function for JAX, if it is JAX code."""
    refusal = None
    if not isinstance(fn, ImportedFunction):
        try:
            return CheckedCall(fn, args, order, registry, has_reference), None
        except Exception as error:
            if not may_want_jax_arrays(error):
                raise
            refusal = error
    imported, in_jax = as_both(fn)
    try:
        return CheckedCall(imported, args, order, registry, has_reference=True, is_jax_code=True), in_jax
    except Exception as error:
        if refusal is None or (is_from_jax(refusal) and not isinstance(error, GaveTensorsError)):
            raise
    raise refusal


def _first_sentence(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0].partition(". ")[0].rstrip(".") + "."


def _accusation(culprit: Culprit) -> str:
    holders = "".join(f", inside {name}" for name in dict.fromkeys(culprit.within[::-1]))
    order = f" at order {culprit.order}" if culprit.order > 1 else ""
    if culprit.error is None:
        evidence = "it cannot be checked by itself, and every rule that can is right"
    elif math.isinf(culprit.error):
        evidence = "by itself it gives NaN or infinity where the slope is finite"
    else:
        evidence = f"by itself it is off by {100 * culprit.error:.2g}%".replace("1e+02", "100")
    doubt = " If it is a solver's, check again at a tighter tolerance." * (culprit.excuse == SOLVER)
    return "\n".join(
        [f"The gradient rule of {culprit.name}{holders} is wrong{order}: {evidence}.{doubt}", *quoted(culprit.line)]
    )
