"""Looks for state in what a checkpoint leaves out of a tree, so that none is lost."""

from __future__ import annotations

import argparse
import dataclasses
import enum
import functools
import gc
import inspect
import io
import logging
import random
import sys
import types
import weakref
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping, MappingView, Set
from typing import Any

import jax
import numpy as np

from unified_api.core.errors import bad_type
from unified_api.interop.optimizer import Optimizer
from unified_api.ops.foreign_arrays import is_foreign_array
from unified_api.ops.random import Generator
from unified_api.ops.variable import Variable, cell_of

_STATEFUL = (Variable, Generator, Optimizer)
_FOREIGN_GENERATORS = (np.random.Generator, np.random.RandomState, np.random.BitGenerator, random.Random)
_COLLECTIONS = (Mapping, MappingView, Set, list, tuple, deque)
_NUMBERS = (int, float, complex, np.number, np.bool_)
# These hold nothing of a model's, and through most of them everything in the process can be reached.
_DEAD_ENDS = (type, types.ModuleType, types.FrameType, types.CodeType, logging.Logger, enum.Enum, io.IOBase)
_ARRAY_LIBRARIES = ("jax", "jaxlib", "numpy", "ml_dtypes")
_REMEDY = "put what it holds in a dict or a list, or register its class with jax.tree_util"


def check_static_leaf(name: str, leaf: object, saved: Collection[int]) -> None:
    """Refuses a leaf that has state. `saved` has the ids of the variables and state holders that the tree names."""
    if isinstance(leaf, str | bytes):
        return
    subject = f"{repr(name) if name else 'the tree'} is a {type(leaf).__module__}.{type(leaf).__qualname__}"
    if hasattr(type(leaf), "__array__") or is_foreign_array(leaf):
        raise bad_type(f"{subject}, which a checkpoint cannot hold; convert it to a plain NumPy array")
    if isinstance(leaf, _FOREIGN_GENERATORS):
        raise bad_type(f"{subject}, whose state a checkpoint cannot hold; use ua.random.Generator")
    if isinstance(leaf, Iterator) and not isinstance(leaf, io.IOBase):
        raise bad_type(f"{subject}, an iterator, which a checkpoint would use up; pass a list of its items")
    held = [value for value in _reachable(leaf, through_code=False) if id(value) not in saved]
    if any(isinstance(value, _STATEFUL) or _is_array(value) for value in held):
        raise bad_type(f"{subject}, which holds arrays but is not a pytree; {_REMEDY}")
    if _package_of(leaf) in _ARRAY_LIBRARIES or (callable(leaf) and _is_frozen(leaf)):
        return  # Its numbers are settings, as an activation's slope is.
    # The standard library's other objects, such as dates and paths, are values.
    is_record = isinstance(leaf, (*_COLLECTIONS, types.SimpleNamespace, argparse.Namespace))
    if is_record or dataclasses.is_dataclass(leaf) or _package_of(leaf) not in sys.stdlib_module_names:  # noqa: SIM102
        if any(isinstance(x, (*_NUMBERS, *_FOREIGN_GENERATORS)) and not isinstance(x, enum.Enum) for x in held):
            raise bad_type(f"{subject}, which holds numbers but is not a pytree; {_REMEDY}")


def _is_frozen(value: Any) -> bool:
    return dataclasses.is_dataclass(value) and type(value).__dataclass_params__.frozen  # type: ignore[union-attr]


def refuse_hidden_state(tree: object, saved: Collection[int]) -> None:
    """Finds what only a function holds, or a part of a pytree that is not a leaf."""
    for value in _reachable(tree, through_code=True):
        if isinstance(value, (*_STATEFUL, *_FOREIGN_GENERATORS)) and id(value) not in saved:
            what = f"the {cell_of(value)}" if isinstance(value, Variable) else f"a {type(value).__name__}"
            remedy = "put it in the tree as a leaf" if isinstance(value, _STATEFUL) else "use ua.random.Generator"
            raise bad_type(
                f"{what} would be left out, since only a function, a method, a key or a static field of the tree "
                f"holds it; {remedy}, or leave its holder out"
            )


def _package_of(value: object) -> str:
    return str(type(value).__module__).partition(".")[0]


def _is_array(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return not value.dtype.hasobject
    return isinstance(value, jax.Array) or (hasattr(type(value), "__array__") and not isinstance(value, np.generic))


def _reachable(start: object, *, through_code: bool) -> Iterable[Any]:
    found, waiting = {id(start): start}, [start]
    while waiting:
        for part in _parts(waiting.pop(), through_code):
            if id(part) not in found:
                found[id(part)] = part
                waiting.append(part)
    return found.values()


def _parts(value: Any, through_code: bool) -> Iterable[Any]:
    if isinstance(value, (*_DEAD_ENDS, *_STATEFUL)) or _is_array(value):
        return ()
    if isinstance(value, np.ndarray):
        return list(value.flat)
    if isinstance(value, weakref.ref):
        return [value()]
    if callable(value):
        wrapped = inspect.getattr_static(value, "__wrapped__", None)
        if wrapped is not None or inspect.isroutine(value) or isinstance(value, functools.partial):
            return _held_by_code(value, wrapped) if through_code else ()
    if _package_of(value) in _ARRAY_LIBRARIES:
        return ()
    # The collector knows what any object holds, in slots and in C too, and asking it runs none of the object's code.
    # It skips a dict's keys if they are all strings, which does no harm.
    return gc.get_referents(value)


def _held_by_code(code: Any, wrapped: object) -> Iterable[Any]:
    if isinstance(code, types.FunctionType):
        return [code.__closure__, code.__defaults__, code.__kwdefaults__]  # Not its globals.
    # A compiled function's own attributes are its traces.
    return gc.get_referents(code) if wrapped is None or inspect.ismethod(code) else [wrapped]
