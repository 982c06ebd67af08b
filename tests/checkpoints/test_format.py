"""The frozen format. fixtures/version_1.safetensors must never be written again."""

import collections
import json

import jax
import numpy as np
import pytest
import safetensors
import safetensors.numpy

from tests.checkpoints.support import (
    VERSION_1,
    assert_identical,
    crc_text,
    documented_metadata,
    dtype_named,
    join_file,
    read_all,
    split_file,
)
from unified_api import errors
from unified_api.checkpoints import CheckpointReader, restore_checkpoint, save_checkpoint

DTYPES = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("bfloat16", "float16", "float32", "float64", "complex64", "complex128"),
    *("float8_e4m3fn", "float8_e5m2", "float8_e4m3b11fnuz", "float4_e2m1fn", "int4"),
)
Moments = collections.namedtuple("Moments", ["mean", "variance"])


def version_1_tree():
    key_data = np.array([[1, 2], [3, 2**32 - 1]], np.uint32)
    return {
        "dtypes": {name: np.arange(6).reshape(2, 3).astype(dtype_named(name)) for name in DTYPES},
        "layers": [{"w": np.float32([[1.5, -0.0], [np.inf, np.nan]])}, Moments(np.float16(0.5), None)],
        "numbers": {"step": 2**40, "rate": 0.1, "done": True, "z": 1 - 2j, "seed": 2**64 - 1},
        "keys": jax.random.wrap_key_data(key_data, impl="threefry2x32"),
        "empty": np.zeros((0, 3), np.int32),
        'größe/"a"': {7: np.int8(-3)},
    }


def test_version_1_is_read():
    expected = {
        **{f"dtypes/{name}": np.arange(6).reshape(2, 3).astype(dtype_named(name)) for name in DTYPES},
        "layers/0/w": np.float32([[1.5, -0.0], [np.inf, np.nan]]),
        "layers/1/mean": np.float16(0.5),
        "numbers/step": np.int64(2**40),
        "numbers/rate": np.float64(0.1),
        "numbers/done": np.True_,
        "numbers/z": np.complex128(1 - 2j),
        "numbers/seed": np.uint64(2**64 - 1),
        "keys": np.uint32([[1, 2], [3, 2**32 - 1]]),
        "empty": np.zeros((0, 3), np.int32),
        'größe/"a"/7': np.int8(-3),
    }
    found = read_all(VERSION_1)
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        assert_identical(found[name], value)


def test_version_1_is_restored():
    tree = {
        "keys": jax.random.split(jax.random.key(0, impl="threefry2x32")),
        "numbers": {"step": 0, "rate": 0.0, "done": False, "z": 0j, "seed": 0},
        "layers": [{}, Moments(np.float16(0), None)],
    }
    restored = restore_checkpoint(VERSION_1, tree)
    assert restored["numbers"] == version_1_tree()["numbers"]
    assert restored["layers"][1].mean == 0.5
    assert (restored["keys"] == version_1_tree()["keys"]).all()


def test_a_save_still_writes_version_1(path):
    save_checkpoint(path, version_1_tree())
    written, frozen = path.read_bytes(), VERSION_1.read_bytes()
    assert split_file(written)[0]["__metadata__"] == split_file(frozen)[0]["__metadata__"]
    assert dict(safetensors.deserialize(written)) == dict(safetensors.deserialize(frozen))


def test_the_file_is_safetensors_with_the_documented_metadata():
    stored = dict(safetensors.deserialize(VERSION_1.read_bytes()))
    with safetensors.safe_open(VERSION_1, "numpy") as file:
        metadata = file.metadata()
    assert metadata == documented_metadata(metadata["unified_api.manifest"])
    manifest = json.loads(metadata["unified_api.manifest"])
    assert {name: entry["crc32c"] for name, entry in manifest.items()} == {
        name: crc_text(bytes(tensor["data"])) for name, tensor in stored.items()
    }
    assert manifest["keys"]["key_impl"] == "threefry2x32"
    forms = {name: (tensor["dtype"], tensor["shape"]) for name, tensor in stored.items()}
    assert forms["dtypes/bfloat16"] == ("BF16", [2, 3])
    assert forms["dtypes/complex64"] == ("C64", [2, 3])
    assert forms["dtypes/complex128"] == ("F64", [2, 3, 2])
    assert forms["dtypes/int4"] == ("U8", [2, 3])
    assert np.frombuffer(stored["numbers/z"]["data"], "<f8").tolist() == [1, -2]


@pytest.mark.parametrize("name", DTYPES)
def test_every_bit_pattern_survives(path, name):
    dtype = dtype_named(name)
    noise = np.random.default_rng(0).integers(0, 2 if name == "bool" else 256, 12 * dtype.itemsize, np.uint8)
    block = noise.view(dtype).reshape(3, 4)
    tree = {
        "plain": block,
        "turned": block.T,
        "strided": block[::-1, ::2],
        "0d": block[0, 0, ...],
        "none": block[:0],
    }
    save_checkpoint(path, tree)
    restored = restore_checkpoint(path, jax.tree.map(np.zeros_like, tree))
    for key, value in tree.items():
        assert_identical(restored[key], value)


def test_big_endian_arrays_are_stored_little_endian(path):
    save_checkpoint(path, {"x": np.array([1, 2], ">i4")})
    assert safetensors.numpy.load_file(path)["x"].tolist() == [1, 2]
    assert_identical(restore_checkpoint(path, {"x": np.zeros(2, ">i4")})["x"], np.array([1, 2], ">i4"))


def test_a_newer_version_asks_for_an_upgrade(path):
    path.write_bytes(join_file({"x": {"dtype": "C128"}, "__metadata__": documented_metadata("new", version="2")}))
    with pytest.raises(errors.UnimplementedError, match=r"format version 2.*Update your clone"):
        CheckpointReader(path)


def test_a_damaged_version_is_not_taken_for_a_newer_one(path):
    path.write_bytes(VERSION_1.read_bytes().replace(b'version":"1"', b'version":"3"'))
    with pytest.raises(errors.DataLossError, match="checksum"):
        CheckpointReader(path)
