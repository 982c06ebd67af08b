"""Reads einsum's subscripts, and plans the work as diagonals, sums and contractions of two operands."""

from __future__ import annotations

import string
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import opt_einsum

from unified_api.core.caches import cached
from unified_api.core.errors import bad_type, bad_value
from unified_api.core.op import Op, op_of
from unified_api.core.spec import Shape
from unified_api.ops.arguments import as_int

_ELLIPSIS = "..."
_STRATEGIES = ("auto", "greedy", "optimal")


class Preparation(NamedTuple):
    """What is done to one operand alone, in this order."""

    # Without the axes of size 1 that broadcast; None if there are none.
    shape: Shape | None
    # Each is an order of axes, after which the diagonal of the last two is taken.
    diagonals: tuple[tuple[int, ...], ...]
    summed: tuple[int, ...]


class EinsumPlan(NamedTuple):
    preparations: tuple[tuple[int, Preparation], ...]
    # Each step takes two operands out of the list, by ascending position, and appends its result.
    steps: tuple[tuple[int, int, Op], ...]
    # The last transposition of a lone operand, if it needs one.
    order: tuple[int, ...] | None
    # Whether one sum feeds another, so that a 16-bit result would be rounded on the way.
    has_partial_sums: bool


def _unused_letters(count: int, taken: str) -> str:
    letters = (opt_einsum.get_symbol(number) for number in range(count + len(taken)))
    return "".join(letter for letter in letters if letter not in taken)[:count]


@cached(256)
def contraction(left_ndim: int, right_ndim: int, left_axes: tuple[int, ...], right_axes: tuple[int, ...]) -> Op:
    """The op of a `tensordot`."""
    left = _unused_letters(left_ndim, "")
    shared = {right_axis: left[left_axis] for left_axis, right_axis in zip(left_axes, right_axes, strict=True)}
    right = "".join(shared.get(axis, letter) for axis, letter in enumerate(_unused_letters(right_ndim, left)))
    output = "".join(letter for letter in left + right if letter not in shared.values())
    return op_of("Einsum", equation=f"{left},{right}->{output}")


def from_sublists(*arguments: Any) -> tuple[str, tuple[Any, ...]]:
    """The subscripts and operands of a call in NumPy's other form, `einsum(a, [0, 1], b, [1, 2], [0, 2])`."""
    letters = string.ascii_uppercase + string.ascii_lowercase

    def letter(label: Any) -> str:
        if label is Ellipsis:
            return _ELLIPSIS
        if not 0 <= as_int(label, "a subscript") < len(letters):
            raise bad_value(f"a subscript must be from 0 to {len(letters) - 1}; got {label}.")
        return str(letters[label])

    has_output = len(arguments) % 2 == 1
    sublists = [*arguments[1::2], *arguments[-1:] * has_output]
    if len(arguments) < 2 or not all(isinstance(sublist, list | tuple) for sublist in sublists):
        raise bad_type('give the subscripts first, as in einsum("ij,jk->ik", a, b), or a list after each operand.')
    terms = ["".join(map(letter, sublist)) for sublist in sublists]
    output = f"->{terms.pop()}" if has_output else ""
    return ",".join(terms) + output, arguments[:-1:2]


def _letters_of(term: str, subscripts: str) -> str:
    letters = term.replace(_ELLIPSIS, "", 1)
    for character in letters:
        if not character.isalpha():
            raise bad_value(
                f"{subscripts!r} has a stray {character!r} in {term!r}; a term is letters and at most one '...', "
                "and the terms are joined as in 'ij,jk->ik'."
            )
    return letters


def _parse(subscripts: str, shapes: Sequence[Shape]) -> tuple[list[str], str]:
    """A letter for each axis of each operand, and of the output."""
    inputs, arrow, output = "".join(subscripts.split()).partition("->")
    terms = inputs.split(",")
    named = [_letters_of(term, subscripts) for term in terms]
    if len(terms) != len(shapes):
        raise bad_value(f"{subscripts!r} names {len(terms)} operands, but {len(shapes)} were given.")
    spans = [len(shape) - len(letters) for shape, letters in zip(shapes, named, strict=True)]
    for position, (term, span) in enumerate(zip(terms, spans, strict=True)):
        if span < 0 or (span > 0 and _ELLIPSIS not in term):
            raise bad_value(
                f"{term!r} in {subscripts!r} names {len(named[position])} axes, but operand {position} has shape "
                f"{shapes[position]}; give each axis a letter, or use '...' for the rest."
            )
    counts = Counter("".join(named))
    if not arrow:
        output = _ELLIPSIS + "".join(sorted(letter for letter, count in counts.items() if count == 1))
    for letter, count in Counter(_letters_of(output, subscripts)).items():
        if count > 1:
            raise bad_value(f"the output of {subscripts!r} names {letter!r} twice; each letter may appear once there.")
        if letter not in counts:
            raise bad_value(f"the output of {subscripts!r} names {letter!r}, which no operand has.")
    # As in JAX, the axes of an ellipsis that the output leaves out are summed.
    batch = _unused_letters(max(spans), subscripts)
    terms = [term.replace(_ELLIPSIS, batch[len(batch) - span :]) for term, span in zip(terms, spans, strict=True)]
    return terms, output.replace(_ELLIPSIS, batch)


def _sizes(subscripts: str, terms: Sequence[str], shapes: Sequence[Shape]) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for term, shape in zip(terms, shapes, strict=True):
        for letter, size in zip(term, shape, strict=True):
            own, known = shape[term.index(letter)], sizes.get(letter, 1)
            if size != own or (size != known and 1 not in (size, known)):
                name = repr(letter) if letter in subscripts else "an axis of '...'"
                raise bad_value(
                    f"in {subscripts!r} on shapes {', '.join(map(str, shapes))}, {name} has both size "
                    f"{own if size != own else known} and size {size}; they must be equal."
                )
            sizes[letter] = size if known == 1 else known
    return sizes


def _prepare(term: str, shape: Shape, is_broadcast: bool, needed: str) -> tuple[Preparation, str]:
    """How to leave an operand with each `needed` letter once and no other; and its term then."""
    diagonals = []
    for letter in dict.fromkeys(term):
        while term.count(letter) > 1:
            pair = term.index(letter), term.rindex(letter)
            others = [axis for axis in range(len(term)) if axis not in pair]
            diagonals.append((*others, *pair))
            term = "".join(term[axis] for axis in others) + letter
    summed = tuple(axis for axis, letter in enumerate(term) if letter not in needed)
    kept = "".join(letter for letter in term if letter in needed)
    return Preparation(shape if is_broadcast else None, tuple(diagonals), summed), kept


def _path(terms: list[str], output: str, sizes: dict[str, int], optimize: bool | str) -> list[tuple[int, ...]]:
    if len(terms) <= 2 or optimize is False:
        return [(0, len(terms) - 1 - step if step else 1) for step in range(len(terms) - 1)]
    shapes = [tuple(max(sizes[letter], 1) for letter in term) for term in terms]
    strategy: Any = "auto" if optimize is True else optimize
    path, _ = opt_einsum.contract_path(f"{','.join(terms)}->{output}", *shapes, shapes=True, optimize=strategy)
    return list(path)


def _steps(terms: list[str], output: str, path: list[tuple[int, ...]]) -> list[tuple[int, int, Op]]:
    steps = []
    terms = list(terms)
    for group in path:
        waiting = sorted(group)
        if len(waiting) < 2:
            raise bad_value("found no order of pairs for these operands; pass optimize=False.")
        while len(waiting) > 1:
            second, first = waiting.pop(), waiting.pop()
            right, left = terms.pop(second), terms.pop(first)
            needed = "".join(terms) + output
            # The axes that both have come first, as they do in XLA's product.
            letters = dict.fromkeys([*(letter for letter in left if letter in right), *left, *right])
            terms.append("".join(letter for letter in letters if letter in needed) if terms else output)
            steps.append((first, second, op_of("Einsum", equation=f"{left},{right}->{terms[-1]}")))
            waiting.append(len(terms) - 1)
    return steps


@cached(1024)
def plan(subscripts: str, shapes: tuple[Shape, ...], optimize: bool | str) -> EinsumPlan:
    if isinstance(optimize, str) and optimize not in _STRATEGIES:
        raise bad_value(f"optimize must be True, False or one of {_STRATEGIES}; got {optimize!r}.")
    terms, output = _parse(subscripts, shapes)
    sizes = _sizes(subscripts, terms, shapes)
    terms = [
        "".join(letter for letter, size in zip(term, shape, strict=True) if size == sizes[letter])
        for term, shape in zip(terms, shapes, strict=True)
    ]
    preparations = []
    for position, term in enumerate(terms):
        needed = "".join(terms[:position] + terms[position + 1 :]) + output
        shape = tuple(sizes[letter] for letter in term)
        preparation, terms[position] = _prepare(term, shape, shape != shapes[position], needed)
        if preparation != (None, (), ()):
            preparations.append((position, preparation))
    steps = _steps(terms, output, _path(terms, output, sizes, optimize))
    order = None if steps or terms[0] == output else tuple(map(terms[0].index, output))
    sums = len(steps) + any(preparation.summed for _, preparation in preparations)
    return EinsumPlan(tuple(preparations), tuple(steps), order, sums > 1)
