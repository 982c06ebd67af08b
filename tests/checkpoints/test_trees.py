"""save_checkpoint and restore_checkpoint on every kind of leaf."""

import dataclasses
import enum
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.autodiff.interrupts import in_files, interrupted_everywhere
from tests.checkpoints.support import assert_identical, dtype_named, read_all
from unified_api import errors
from unified_api.checkpoints import restore_checkpoint, save_checkpoint
from unified_api.ops.convert import asarray
from unified_api.ops.tensor import Tensor
from unified_api.ops.variable import Variable

ARRAY_API_DTYPES = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("bfloat16", "float16", "float32", "float64", "complex64", "complex128"),
)


def variable(*values):
    return Variable(asarray(np.float32(values)))


@pytest.mark.parametrize("name", ARRAY_API_DTYPES)
def test_variables_and_tensors(path, name):
    value = (np.array([[0, 1], [50, 127]]) / 1.1).astype(dtype_named(name))
    save_checkpoint(path, {"v": Variable(asarray(value)), "t": asarray(value)})
    tree = {"v": Variable(asarray(np.zeros_like(value))), "t": asarray(np.zeros_like(value))}
    restored = restore_checkpoint(path, tree)
    assert restored["v"] is tree["v"]
    assert type(restored["t"]) is Tensor
    assert_identical(restored["v"].numpy(), value)
    assert_identical(restored["t"].numpy(), value)
    assert not tree["t"].numpy().any()


class Phase(enum.IntEnum):
    WARM_UP = 0
    DECAY = 1


def test_leaves_come_back_as_the_kind_given(path):
    save_checkpoint(path, [2.5, 2.5, 2.5, np.float32(2.5), jnp.bfloat16(2.5), jnp.int32(1), 1, True, 1j])
    given = [0.0, np.float64(0), np.array(0.0), jnp.float32(0), 0.0, 0, Phase.WARM_UP, False, 0j]
    restored = restore_checkpoint(path, given)
    assert restored == [2.5, 2.5, 2.5, 2.5, 2.5, 1, Phase.DECAY, True, 1j]
    assert list(map(type, restored)) == list(map(type, given))
    assert given[2] == 0


def test_64_bit_jax_arrays_outside_the_x64_scope(path):
    with jax.enable_x64(True):
        saved, blank = jnp.array([0.1]), jnp.zeros(1)
    save_checkpoint(path, saved)
    assert_identical(restore_checkpoint(path, blank), np.array([0.1]))


def test_shapes_can_stand_in_for_arrays(path):
    tree = {"w": jnp.arange(3.0), "key": jax.random.key(1)}
    save_checkpoint(path, tree)
    restored = restore_checkpoint(path, jax.eval_shape(lambda: tree))
    assert_identical(restored["w"], tree["w"])
    assert restored["key"] == tree["key"]


@pytest.mark.parametrize("impl", ["threefry2x32", "rbg", "unsafe_rbg"])
def test_typed_keys(path, impl):
    def tree(seed):
        key = jax.random.key(seed, impl=impl)
        return [key, jax.random.split(key, 3), Variable(asarray(key))]

    save_checkpoint(path, tree(1))
    restored, expected = restore_checkpoint(path, tree(2)), tree(1)
    assert restored[0] == expected[0]
    assert (restored[1] == expected[1]).all()
    assert restored[2].jax() == expected[0]


def test_a_key_of_another_algorithm_is_refused(path):
    save_checkpoint(path, jax.random.key(0, impl="rbg"))
    with pytest.raises(errors.InvalidArgumentError, match="tree has unsafe_rbg keys"):
        restore_checkpoint(path, jax.random.key(0, impl="unsafe_rbg"))


def test_static_leaves_are_left_alone(path):
    statics = [
        "name",
        b"raw",
        np.str_("x"),
        None,
        jnp.tanh,
        jax.nn.relu,
        np.dtype("f4"),
        jnp.float32,
        object(),
    ]
    statics.append(jax.sharding.Mesh(np.array(jax.devices()), "x"))
    statics.append(functools.partial(jax.nn.gelu, approximate=False))
    save_checkpoint(path, {"step": 1, "statics": statics})
    assert read_all(path) == {"step": 1}
    restored = restore_checkpoint(path, {"step": 0, "statics": statics})
    assert list(map(id, restored["statics"])) == list(map(id, statics))


def test_equinox_module(path):
    import equinox

    def build(seed):
        return equinox.nn.MLP(2, 2, 3, 1, key=jax.random.key(seed))

    save_checkpoint(path, build(0))
    assert "layers/0/weight" in read_all(path)
    assert equinox.tree_equal(restore_checkpoint(path, build(1)), build(0))


def test_flax_state_with_its_keys(path):
    from flax import nnx

    def build(seed):
        rngs = nnx.Rngs(seed)
        return nnx.Sequential(nnx.Linear(2, 16, rngs=rngs), nnx.Dropout(0.5, rngs=rngs))

    saved, other = build(0), build(1)
    save_checkpoint(path, nnx.state(saved))
    nnx.update(other, restore_checkpoint(path, nnx.state(other)))
    assert_identical(other(jnp.ones(2)), saved(jnp.ones(2)))


def test_a_slash_in_a_key_is_the_same_as_nesting(path):
    save_checkpoint(path, {"mlp/linear": {"w": 1}})
    assert restore_checkpoint(path, {"mlp": {"linear/w": 0}}) == {"mlp": {"linear/w": 1}}


def test_a_static_leaf_with_the_name_of_a_saved_one(path):
    save_checkpoint(path, {"a/b": 1})
    assert restore_checkpoint(path, {"a/b": 0, "a": {"b": "text"}}) == {"a/b": 1, "a": {"b": "text"}}


@pytest.mark.parametrize("call", [save_checkpoint, restore_checkpoint])
def test_colliding_names(path, call):
    with pytest.raises(errors.InvalidArgumentError, match=r"tree\['a'\]\['b'\] and tree\['a/b'\]"):
        call(path, {"a/b": 1, "a": {"b": 2}})


@dataclasses.dataclass
class NotAPytree:
    layers: object


@pytest.mark.parametrize(
    ("tree", "message"),
    [
        ({"__metadata__": 1}, "does not allow the name"),
        ({"\ud800": 1}, "does not allow the name"),
        ({"x": 2**64}, "'x' does not fit in 64 bits"),
        ({"x": np.array(["text"])}, "'x' has dtype"),
        ({"x": np.array([None])}, "'x' has dtype object"),
        ({"x": np.ma.array([1], mask=[True])}, "plain NumPy array"),
        ({"x": jax.ShapeDtypeStruct((), np.float32)}, "no value"),
        ({"x": np.random.default_rng(0)}, "ua.random.Generator"),
        ({"step": 1, "model": NotAPytree([NotAPytree({"w": np.ones(2)})])}, "'model' is a .* not a pytree"),
        ({"activation": np.tanh}, "holds no variables"),
    ],
)
def test_what_cannot_be_saved_is_refused(path, tree, message):
    with pytest.raises(errors.InvalidArgumentError, match=message):
        save_checkpoint(path, tree)
    assert not list(path.parent.iterdir())


def test_a_save_under_jit_is_refused(path):
    with pytest.raises(errors.FailedPreconditionError, match=r"outside jax\.jit"):
        jax.jit(lambda x: save_checkpoint(path, x))(1.0)


def test_every_misfit_is_listed_and_nothing_changes(path):
    save_checkpoint(path, {"fits": variable(1), "shape": variable(1), "dtype": np.ones(1), "kernel": 1, "n": 0.5})
    tree = {"fits": variable(0), "shape": variable(0, 0), "dtype": variable(0), "kernal": 0, "n": 0, "z": 0}
    with pytest.raises(errors.NotFoundError) as caught:
        restore_checkpoint(path, tree)
    assert isinstance(caught.value, errors.InvalidArgumentError)
    assert str(caught.value).splitlines()[1:-1] == [
        "  'kernal': not in the checkpoint (did you mean 'kernel'?)",
        "  'z': not in the checkpoint",
        "  'dtype': the tree has float32 (1,), the checkpoint has float64 (1,)",
        "  'n': the tree has a Python int, the checkpoint has float64 ()",
        "  'shape': the tree has float32 (2,), the checkpoint has float32 (1,)",
    ]
    assert tree["fits"].numpy() == 0


def test_partial(path):
    save_checkpoint(path, {"body": variable(1), "unused": 1})
    tree = {"body": variable(0), "head": variable(5), "step": 3}
    with pytest.raises(errors.NotFoundError, match="partial=True"):
        restore_checkpoint(path, tree)
    assert restore_checkpoint(path, tree, partial=True)["step"] == 3
    assert (tree["body"].numpy(), tree["head"].numpy()) == (1, 5)
    with pytest.raises(errors.InvalidArgumentError, match="'body'"):
        restore_checkpoint(path, {"body": variable(0, 0)}, partial=True)
    with pytest.raises(errors.NotFoundError, match="none of the tree's names"):
        restore_checkpoint(path, {"model": tree}, partial=True)


@pytest.mark.parametrize("so_far", [[], [0.0]])
def test_a_list_of_numbers_grows_to_its_saved_length(path, so_far):
    save_checkpoint(path, {"log": {"losses": [3.0, asarray(2.5), 1], "none": []}})
    restored = restore_checkpoint(path, {"log": {"losses": so_far, "none": []}})
    assert repr(restored) == "{'log': {'losses': [3.0, 2.5, 1], 'none': []}}"
    assert len(so_far) < 2


@pytest.mark.parametrize(
    ("saved", "empty"),
    [
        (0.5, None),
        ({"w": np.ones(2)}, None),
        ({"w": np.ones(2)}, {}),
        ([np.ones(2)], []),
        ([{"loss": 1.0}], []),
        ((1, 2), (0,)),
        ([{"loss": 1.0}] * 2, [{"loss": 0.0}]),
        (3, "unknown"),
    ],
)
def test_a_saved_value_with_no_leaf_at_its_place_is_not_dropped(path, saved, empty):
    save_checkpoint(path, {"best": saved, "w": variable(1)})
    tree = {"best": empty, "w": variable(0)}
    with pytest.raises(errors.InvalidArgumentError, match="'best': the tree has"):
        restore_checkpoint(path, tree)
    assert tree["w"] == 0
    assert restore_checkpoint(path, tree, partial=True)["w"] == 1


def test_a_model_takes_the_first_layers_of_a_deeper_one(path):
    save_checkpoint(path, [variable(1), variable(2)])
    assert restore_checkpoint(path, [variable(0)]) == [1]


def test_damage_to_the_last_tensor_changes_nothing(path):
    save_checkpoint(path, [variable(1), variable(2)])
    path.write_bytes(path.read_bytes()[:-1] + b"\0")
    tree = [variable(0), variable(0)]
    with pytest.raises(errors.DataLossError, match="'1'"):
        restore_checkpoint(path, tree)
    assert [v.numpy() for v in tree] == [0, 0]


def test_an_interrupted_restore_changes_everything_or_nothing(path):
    save_checkpoint(path, [variable(1), variable(2)])
    tree, outcomes = [variable(0), variable(0)], set()
    within = in_files("trees.py", "context.py", "immediate.py", "variable.py", "cell.py")
    for _ in interrupted_everywhere(lambda: restore_checkpoint(path, tree), within=within):
        outcomes.add(tuple(v.item() for v in tree))
        tree[:] = variable(0), variable(0)
    assert outcomes == {(0, 0), (1, 2)}


def test_dicts_keep_their_order(path):
    save_checkpoint(path, {"a": 1, "z": {"b": 2, "y": 3}})
    restored = restore_checkpoint(path, {"z": {"y": 0, "b": 0}, "a": 0})
    assert repr(restored) == "{'z': {'y': 3, 'b': 2}, 'a': 1}"


def test_a_shared_variable_needs_equal_values(path):
    tied = variable(0)
    save_checkpoint(path, {"input": variable(1), "output": variable(2)})
    with pytest.raises(errors.InvalidArgumentError, match="'input' and 'output' are one variable"):
        restore_checkpoint(path, {"input": tied, "output": tied})
    assert tied.numpy() == 0
    save_checkpoint(path, {"input": variable(1), "output": variable(1)})
    tree = {"input": tied, "output": tied}
    assert restore_checkpoint(path, tree) is tree
    assert tied.numpy() == 1
