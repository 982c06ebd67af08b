"""Saves and restores pytrees."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping
from typing import Any, TypeVar

import jax

from unified_api.backends.immediate import ImmediateContext
from unified_api.checkpoints import native_format
from unified_api.checkpoints.discovery import open_checkpoint
from unified_api.checkpoints.leaves import from_saved, mismatch, to_record
from unified_api.checkpoints.names import named_leaves, path_name, walk
from unified_api.checkpoints.reader import suggestion
from unified_api.checkpoints.room import dropped, state_to_thaw, with_longer_lists
from unified_api.checkpoints.source import Source, TensorInfo
from unified_api.checkpoints.storage import Location
from unified_api.core.context import current_context, use_context
from unified_api.core.errors import InvalidArgumentError, NotFoundError, bad_value
from unified_api.core.signals import is_in_signal_handler
from unified_api.interop.optimizer import Optimizer, scale_state_of
from unified_api.ops.tensor import Tensor, box
from unified_api.ops.variable import Variable
from unified_api.pytrees import trees

Tree = TypeVar("Tree")

# Finding a similar name compares it with every saved one, which is too slow for all of a large model.
_SUGGESTIONS = 5


class MissingAndMismatchedError(NotFoundError, InvalidArgumentError):
    """Some names are missing from a checkpoint, and others have the wrong shape or dtype."""


def save_checkpoint(path: str | os.PathLike[str], tree: object) -> None:
    """Writes the variables, arrays, numbers, optimizers and generators of a pytree to one safetensors file.

    Each leaf of `tree` is named by its slash-joined path in it. Functions and strings are left out; an object that
    holds state but is not a pytree is refused. `path` is a file or an fsspec URL. A local file is replaced in one
    step, so a save that fails or is killed leaves the previous one whole.

    >>> ua.save_checkpoint("state.safetensors", {"model": {"w": ua.Variable([1.0, 2.0])}, "step": 7})
    >>> ua.CheckpointReader("state.safetensors").get_variable_to_shape_map()
    {'model/w': [2], 'step': []}
    """
    location = Location.parse(path)
    ctx = current_context().base()
    # A save that is traced would happen only once, and so it raises. A handler's save is no part of the trace.
    with use_context(ImmediateContext() if ctx.is_tracing and is_in_signal_handler() else ctx):
        # All are read before the first is copied, which takes long enough for another thread to take a step.
        values = {name: box(x.handle) if isinstance(x, Variable) else x for name, x in named_leaves(tree).items()}
        _require_some(values, tree)
        records = {name: to_record(name, value) for name, value in values.items()}
    native_format.write(location, records)


def restore_checkpoint(path: str | os.PathLike[str], tree: Tree, *, partial: bool = False) -> Tree:
    """Assigns the variables, optimizers and generators of `tree` from the checkpoint at `path`, and returns the tree.

    Arrays, tensors and numbers are not changed in place: the returned tree holds new ones of the same kind.
    A list of numbers grows to its saved length. With `partial=True`, leaves that the checkpoint lacks keep their
    values, and places that the tree leaves empty stay so. After an error or an interrupt, all the variables have
    changed or none has.

    >>> ua.save_checkpoint("state.safetensors", {"w": ua.Variable([1.0, 2.0]), "step": 7})
    >>> w = ua.Variable([0.0, 0.0])
    >>> ua.restore_checkpoint("state.safetensors", {"w": w, "step": 0})["step"], w.tolist()
    (7, [1.0, 2.0])
    """
    location = Location.parse(path)
    leaves = named_leaves(tree)
    with contextlib.closing(open_checkpoint(location)) as source:
        if (longer := with_longer_lists(tree, source.tensors)) is not tree:
            tree, leaves = longer, named_leaves(longer)
        _require_some(leaves, tree)
        thawed = state_to_thaw(tree, source.tensors.keys() - leaves.keys())
        leaves |= {name: variable for name, (_, _, variable) in thawed.items()}
        _check_fit(location, tree, leaves, source.tensors, partial)
        assignments, replacements = _load(source, leaves)

    def replaced(keys: tuple[Any, ...], leaf: object) -> object:
        name = path_name(keys)
        # A static leaf may share its name with a saved one.
        return replacements[name] if name in replacements and leaves[name] is leaf else leaf

    restored = tree
    if replacements:
        with_paths = jax.tree_util.tree_leaves_with_path(tree)
        restored = trees.tree_flatten(tree)[1].unflatten([replaced(keys, leaf) for keys, leaf in with_paths])
    trees.assign([variable for variable, _ in assignments], [value for _, value in assignments])
    for state, path_in_state, variable in thawed.values():
        state.waiting[path_in_state] = variable
    return restored


def _require_some(leaves: Mapping[str, Any], tree: object) -> None:
    if not leaves:
        raise bad_value(f"the tree, a {type(tree).__name__}, holds no variables, arrays or numbers")


def _check_fit(
    location: Location, tree: Any, leaves: Mapping[str, Any], saved: Mapping[str, TensorInfo], partial: bool
) -> None:
    unused = [name for name in saved if name not in leaves]
    if partial and len(unused) == len(saved):
        first = next(iter(leaves))
        raise NotFoundError(f"{location} has none of the tree's names, such as {first!r}{suggestion(first, unused)}")
    # A run may take up loss scaling midway.
    scales = {x for _, leaf in walk(tree) if isinstance(leaf, Optimizer) for x in scale_state_of(leaf).values()}
    absent = [name for name, x in leaves.items() if name not in saved and not (isinstance(x, Variable) and x in scales)]
    missing, lost = ([], []) if partial else (absent, dropped(tree, unused))
    mismatches = [
        f"{name!r}: {problem}"
        for name, leaf in leaves.items()
        if name in saved and (problem := mismatch(leaf, saved[name]))
    ]
    if not missing and not mismatches and not lost:
        return
    lines = [
        f"{name!r}: not in the checkpoint{suggestion(name, unused) if number < _SUGGESTIONS else ''}"
        for number, name in enumerate(missing)
    ]
    message = "\n  ".join([f"{location} does not fit the tree, so nothing was restored:", *lines, *mismatches, *lost])
    if lost:
        message += "\nGive the tree leaves for those values. To drop them, leave the key out or pass partial=True."
    if not missing:
        raise InvalidArgumentError(message)
    error = MissingAndMismatchedError if mismatches or lost else NotFoundError
    raise error(f"{message}\nPass partial=True to keep the present values of missing names.")


def _load(source: Source, leaves: Mapping[str, Any]) -> tuple[list[tuple[Variable, Tensor]], dict[str, Any]]:
    """The new value of each variable, and of each other leaf by name. Changes nothing."""
    assignments: list[tuple[Variable, Tensor]] = []
    replacements: dict[str, Any] = {}
    first_names: dict[int, str] = {}
    for name, leaf in leaves.items():
        if name not in source.tensors:
            continue
        array = source.read(name)
        if not isinstance(leaf, Variable):
            replacements[name] = from_saved(leaf, array, source.tensors[name])
        elif (first := first_names.setdefault(id(leaf), name)) == name:
            assignments.append((leaf, from_saved(leaf, array, source.tensors[name])))
        elif source.read(first).tobytes() != array.tobytes():
            raise bad_value(
                f"{first!r} and {name!r} are one variable in the tree, but differ in the checkpoint; "
                "leave one of them out of the tree"
            )
    return assignments, replacements
