"""A checkpoint leaves out no state."""

import argparse
import collections
import dataclasses
import datetime
import enum
import functools
import itertools
import logging
import sys
import types
import weakref
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import optax
import pytest
from jax.sharding import NamedSharding, PartitionSpec

import unified_api as ua
from tests.checkpoints.support import read_all

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:Python iterable type:DeprecationWarning")


class Model:
    def __init__(self, w):
        self.w = w

    def parameters(self):
        yield self.w


class Schedule(Model):
    def __call__(self):
        self.w += 1


class Slotted:
    __slots__ = ("__w",)

    def __init__(self, w):
        self.__w = w


class Child(Slotted):
    __slots__ = ()


class Layers(list):
    """A subclass of a container is not a pytree."""


@dataclasses.dataclass(frozen=True)
class Progress:
    step: int = 7
    best: float = 0.5


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Forgetful:
    step: int
    w: object = dataclasses.field(metadata={"static": True})


def in_object_array(w):
    array = np.empty(1, object)
    array[0] = w
    return Model(array)


def in_a_circle(w):
    model = Model(w)
    model.owner = Model(model)
    return model.owner


HOLDERS = {
    "generator": lambda w: Model(w).parameters(),
    "chain": lambda w: itertools.chain([w]),
    "map": lambda w: map(ua.asarray, [w]),
    "dict values": lambda w: {"w": w}.values(),
    "dict items": lambda w: {"w": w}.items(),
    "deque": lambda w: collections.deque([w]),
    "set": lambda w: {w},
    "mapping proxy": lambda w: types.MappingProxyType({"w": w}),
    "chain map": lambda w: collections.ChainMap({"w": w}),
    "weak dict": lambda w: weakref.WeakValueDictionary(w=w),
    "subclass of list": lambda w: Layers([w]),
    "inherited private slot": Child,
    "array of objects": in_object_array,
    "circle": in_a_circle,
    "deeper than the stack": lambda w: functools.reduce(lambda inner, _: Model(inner), range(3000), w),
    "optimizer in an object": lambda w: Model(ua.Optimizer(optax.sgd(0.1), w)),
    "dataclass of numbers": lambda w: Progress(),
    "namespace of numbers": lambda w: SimpleNamespace(inner=SimpleNamespace(step=np.int64(7))),
    "deque of numbers": lambda w: collections.deque([0.5, 0.4]),
    "counter": lambda w: itertools.count(7),
}


@pytest.mark.parametrize("call", [ua.save_checkpoint, ua.restore_checkpoint])
@pytest.mark.parametrize("kind", HOLDERS)
def test_state_outside_a_pytree_is_refused(path, kind, call):
    w = ua.Variable(1.0)
    with pytest.raises(ua.errors.InvalidArgumentError, match=r"'model' is a .*(not a pytree|an iterator)"):
        call(path, {"model": HOLDERS[kind](w), "step": 7})
    assert not path.exists()


def test_a_refused_generator_is_not_used_up(path):
    parameters = Model(ua.Variable(1.0)).parameters()
    with pytest.raises(ua.errors.InvalidArgumentError):
        ua.save_checkpoint(path, parameters)
    ua.save_checkpoint(path, list(parameters))
    assert read_all(path) == {"0": 1}


CODE = {
    "method that was not called": lambda w: Model(w).parameters,
    "built-in method": lambda w: {"w": w}.values,
    "closure": lambda w: lambda x: x * w,
    "default": lambda w: lambda x, w=w: x * w,
    "partial": lambda w: functools.partial(ua.multiply, w),
    "compiled function": lambda w: ua.function(lambda x: x * w),
    "static field": lambda w: Forgetful(1, Model(w)),
}


@pytest.mark.parametrize("kind", CODE)
def test_a_variable_that_only_code_holds_is_refused(path, kind):
    w = ua.Variable(1.0)
    with pytest.raises(ua.errors.InvalidArgumentError, match=r"the variable .* would be left out"):
        ua.save_checkpoint(path, {"model": CODE[kind](w), "step": 7})
    ua.save_checkpoint(path, {"model": CODE[kind](w), "w": w})
    assert read_all(path)["w"] == 1


@pytest.mark.parametrize("leaf", [Model(7), Model(np.random.default_rng(0)), argparse.Namespace(rate=0.1), Schedule(7)])
def test_the_numbers_of_any_other_object_are_refused(path, leaf):
    with pytest.raises(ua.errors.InvalidArgumentError, match=r"'extra' .* holds numbers"):
        ua.save_checkpoint(path, {"extra": leaf, "step": 7})


def test_a_numpy_generator_in_a_closure_is_refused(path):
    generator = np.random.default_rng(0)
    with pytest.raises(ua.errors.InvalidArgumentError, match="a Generator would be left out"):
        ua.save_checkpoint(path, {"sample": lambda: generator.normal(), "step": 7})


def test_what_has_no_state_passes_in_silence(path):
    w, mesh = ua.Variable(1.0), jax.sharding.Mesh(np.array(jax.devices()), "x")
    assert mesh.device_ids.size  # From now on it holds an array.
    statics = [Model(w), Model("name"), Model(mesh), NamedSharding(mesh, PartitionSpec("x")), Path("run"), range(3)]
    statics += [logging.getLogger("run"), sys.stdout, datetime.date(2020, 1, 1), enum.Enum("Phase", "one two").one]
    statics += [optax.cosine_decay_schedule(0.1, 10), optax.adam(0.1), Model, {"a", "b"}, jax.jit(abs)]
    ua.save_checkpoint(path, {"w": w, "statics": statics})
    assert read_all(path) == {"w": 1}
