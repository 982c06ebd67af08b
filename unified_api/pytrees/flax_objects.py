"""Flax NNX objects. JAX flattens them as trees of values, but to NNX they are a graph of mutable objects.

As in NNX's graph functions, a module or an `nnx.Variable` that is reached twice is one object, and only an `nnx.Param`
is a parameter. Flax is no dependency, so it is never imported here: whoever has such an object has imported it.
"""

from __future__ import annotations

import contextlib
import inspect
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from operator import is_, methodcaller
from typing import Any, NamedTuple

import jax

from unified_api.core.caches import cached
from unified_api.core.conditions import noted_conditions
from unified_api.core.errors import bad_type

_flatten: Callable[..., tuple[list[Any], Any]] = jax.tree_util.default_registry.flatten
_raw_value = methodcaller("get_raw_value")
_SETTINGS = (bool, int, float, str)
_copies: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def loaded_nnx() -> Any:
    """`flax.nnx`, or None."""
    return sys.modules.get("flax.nnx")


@cached(4096)
def _is_subclass(kind: type, name: str) -> bool:
    return issubclass(kind, getattr(loaded_nnx(), name, ()))


def is_nnx(node: Any, class_name: str) -> bool:
    return _is_subclass(type(node), class_name)


def is_model(node: Any) -> bool:
    """A module, `Rngs` and the like. A `State` is not one: it is a value, and whoever passes it looks after it."""
    return _is_subclass(type(node), "Pytree")


def is_nnx_object(node: Any) -> bool:
    return is_model(node) or _is_subclass(type(node), "Variable")


def has_models(nodes: Sequence[Any]) -> bool:
    return "flax.nnx" in sys.modules and any(map(is_model, nodes))


def require_pytrees(leaves: Sequence[Any]) -> None:
    for model in filter(is_model, leaves):
        raise bad_type(
            f"this {type(model).__name__} was declared with pytree=False, so its state would count as a constant. "
            "Pass the state that nnx.split(model) gives, and call nnx.merge inside the JAX function."
        )


class Owner(NamedTuple):
    """What NNX says of a leaf."""

    # The `nnx.Variable` that holds it, if any.
    variable: Any
    is_in_model: bool

    @property
    def is_state(self) -> bool:
        """Whether NNX would not train it, as with batch statistics."""
        return not is_nnx(self.variable, "Param") and (self.is_in_model or self.variable is not None)


def owners(tree: Any, around: Owner = Owner(None, False)) -> Iterator[Owner]:  # noqa: B008
    """One for each leaf."""
    if is_nnx_object(tree):
        around = Owner(around.variable, True) if is_model(tree) else Owner(tree, around.is_in_model)
    for part in _flatten(tree, lambda node: node is not tree and is_nnx_object(node))[0]:
        yield from owners(part, around) if part is not tree and is_nnx_object(part) else (around,)


class _Repeat(NamedTuple):
    """An object that has been made before, and how many leaves it has."""

    number: int
    leaf_count: int


class Sharing(NamedTuple):
    """How to build a tree object by object, so that each is made once. A part of None is a leaf."""

    treedef: Any
    parts: tuple[Sharing | _Repeat | None, ...]

    def unflatten(self, leaves: Sequence[Any]) -> Any:
        return self._build(iter(leaves), [])

    def _build(self, leaves: Iterator[Any], made: list[Any]) -> Any:
        children = []
        for part in self.parts:
            if isinstance(part, _Repeat):
                list(islice(leaves, part.leaf_count))
                children.append(made[part.number])
            else:
                children.append(next(leaves) if part is None else part._build(leaves, made))
        made.append(self.treedef.unflatten(children))
        return made[-1]


def sharing_in(tree: Any, nodes: Sequence[Any], is_leaf: Callable[[Any], bool] | None) -> Sharing | None:
    """None if no object is at two places. `nodes` are those that flattening met."""
    objects = list(filter(is_nnx_object, nodes))
    if len(set(map(id, objects))) == len(objects):
        return None
    made: dict[int, _Repeat] = {}

    def plan(parent: Any, is_object: Callable[[Any], bool]) -> Sharing:
        children, treedef = _flatten(parent, lambda x: x is not parent and (is_object(x) or (is_leaf or _never)(x)))
        parts: list[Sharing | _Repeat | None] = []
        for child in children:
            if not is_object(child) or (is_leaf or _never)(child):
                parts.append(None)
            elif id(child) in made:
                parts.append(made[id(child)])
            else:
                parts.append(plan(child, is_nnx_object))
                made[id(child)] = _Repeat(len(made), len(_flatten(child, is_leaf)[0]))
        return Sharing(treedef, tuple(parts))

    return plan(tree, is_nnx_object if is_model(tree) else is_model)


def _never(node: Any) -> bool:
    return False


def note_models(nodes: Sequence[Any]) -> None:
    """The trace in progress, if any, lasts until one of the models among `nodes` changes, as by `eval()`."""
    if (conditions := noted_conditions()) is not None:
        for model in filter(is_model, nodes):
            # A model's own id could pass to a new one. That of its weak reference, which the condition keeps, cannot.
            reference = weakref.ref(model)
            if id(model) not in _copies and id(reference) not in conditions:
                conditions[id(reference)] = _Unchanged(model)


def note_models_named_by(function: Any) -> None:
    """`note_models` for those that a function closes over or has among its globals, whatever it does with them."""
    if loaded_nnx() is None:
        return
    with contextlib.suppress(TypeError, ValueError):  # it is not written in Python, or a name has no value yet
        names = inspect.getclosurevars(function)
        for model in filter(is_model, (*names.nonlocals.values(), *names.globals.values())):
            note_models([node for _, node in loaded_nnx().iter_graph(model)])


def note_copies(tree: Any) -> None:
    """Says that the models in `tree` were made for one call, so that no trace depends on them."""
    nodes: list[Any] = []
    _flatten(tree, nodes.append)
    _copies.update({id(model): model for model in filter(is_model, nodes)})


class _Unchanged:
    """Whether a model's own attributes are as they were. One that has died, as a temporary does, counts as such."""

    def __init__(self, model: Any) -> None:
        self.model = weakref.ref(model)
        # Live views of its attributes and of the lists and dicts in them, which go no further than the next model.
        self._containers: list[Iterable[Any]] = [vars(model).values()]
        self._variables: list[Any] = []
        for container in self._containers:
            for value in container:
                if type(value) in (list, dict, tuple):
                    self._containers.append(value.values() if type(value) is dict else value)
                elif is_nnx(value, "Variable"):
                    self._variables.append(value)
        self._seen = self._contents()

    def _contents(self) -> list[Any]:
        return [*chain.from_iterable(self._containers), *map(_raw_value, self._variables)]

    def __call__(self) -> bool:
        if self.model() is None:
            self._containers = self._variables = self._seen = []  # so that its parts die too
        now, seen = self._contents(), self._seen
        return len(now) == len(seen) and (all(map(is_, now, seen)) or all(map(_is_same, now, seen)))


def _is_same(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) and type(a) in _SETTINGS and a == b)
