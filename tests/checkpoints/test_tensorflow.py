"""Checkpoints written by TensorFlow 2.22."""

import json
import shutil

import google_crc32c
import numpy as np
import pytest

from tests.checkpoints.support import MEGABYTE, TENSORFLOW, allocating_under, assert_identical, dtype_named
from unified_api import errors
from unified_api.checkpoints import CheckpointReader, restore_checkpoint

EXPECTED = json.loads((TENSORFLOW / "expected.json").read_text())


@pytest.fixture
def variety():
    """What fixtures/make_tensorflow_variety.py wrote."""
    return CheckpointReader(TENSORFLOW / "variety/model")


@pytest.mark.parametrize("prefix", EXPECTED)
def test_expected_contents(prefix):
    reader, expected = CheckpointReader(TENSORFLOW / prefix), EXPECTED[prefix]
    assert reader.get_variable_to_shape_map() == {name: entry["shape"] for name, entry in expected.items()}
    for name, entry in expected.items():
        value = reader.get_tensor(name)
        assert value.dtype == reader.get_variable_to_dtype_map()[name]
        assert list(value.shape) == entry["shape"]
        if "values" not in entry:
            assert b"dense/kernel" in value.item()
        elif entry["dtype"] == "string":
            assert value.tolist() == [word.encode() for word in entry["values"]]
        else:
            values = [complex(*v) for v in entry["values"]] if value.dtype.kind == "c" else entry["values"]
            assert_identical(value, np.array(values, dtype_named(entry["dtype"])).reshape(entry["shape"]))


def test_debug_string():
    assert CheckpointReader(TENSORFLOW / "sharded/model").debug_string() == (
        "embedding (DT_FLOAT) [6,2]\nfirst (DT_FLOAT) [2]\nsecond (DT_INT32) [3]\n"
    )
    assert "_CHECKPOINTABLE_OBJECT_GRAPH (DT_STRING) []\n" in CheckpointReader(TENSORFLOW / "objects").debug_string()


def test_every_dtype(variety):
    names = [name for name in variety.get_variable_to_shape_map() if name.startswith("dtype/")]
    assert len(names) == 19
    for name in names:
        expected = np.arange(6).reshape(2, 3).astype(dtype_named(name.removeprefix("dtype/")))
        assert_identical(variety.get_tensor(name), expected)
    assert_identical(variety.get_tensor("quantized"), np.int8([-1, 2]))


def test_slices(variety):
    assert_identical(variety.get_tensor("grid"), np.arange(24, dtype=np.float32).reshape(4, 6))
    assert_identical(variety.get_tensor("long"), (np.arange(9000) % 251).astype(np.uint8))


def test_strings(variety):
    assert variety.get_tensor("words").tolist() == [[b"x" * 300, b""], [b"\0", b"tape"]]
    assert variety.get_tensor("sliced_words").tolist() == [b"a", b"", b"\0\xff\0"]
    assert variety.get_tensor("no_words").shape == (0,)


@pytest.mark.parametrize("name", ["gap", "overlap", "huge"])
def test_slices_must_cover_their_tensor(variety, name):
    with allocating_under(MEGABYTE), pytest.raises(errors.DataLossError, match="overlap or leave a gap"):
        variety.get_tensor(name)


def test_a_variant_is_listed_but_not_read(variety):
    assert "variant (DT_VARIANT) []\n" in variety.debug_string()
    with pytest.raises(errors.UnimplementedError, match="only TensorFlow"):
        variety.get_tensor("variant")


@pytest.mark.parametrize("path", ["sharded/model", "sharded/model.index", "sharded", "sharded/"])
def test_prefix_index_or_folder(path):
    assert CheckpointReader(f"{TENSORFLOW}/{path}").get_tensor("second").tolist() == [1, -2, 3]


def copy_sharded(folder, prefix):
    folder.mkdir(exist_ok=True)
    for file in (TENSORFLOW / "sharded").iterdir():
        shutil.copyfile(file, folder / file.name.replace("model", prefix))


@pytest.mark.parametrize("latest", [r"gr\303\266\303\237e", "größe", "/moved/from/here/größe"])
def test_a_folder_means_the_latest_checkpoint(tmp_path, latest):
    shutil.copytree(TENSORFLOW / "objects", tmp_path, dirs_exist_ok=True)
    copy_sharded(tmp_path, "größe")
    (tmp_path / "checkpoint").write_text(f'model_checkpoint_path: "{latest}"\n', encoding="utf-8")
    assert CheckpointReader(tmp_path).has_tensor("embedding")


@pytest.mark.parametrize("latest", ["best/ckpt", "./best/ckpt", "/moved/from/best/ckpt", r"C:\\moved\\best\\ckpt"])
def test_the_latest_checkpoint_may_be_in_a_subfolder(tmp_path, monkeypatch, latest):
    copy_sharded(tmp_path / "best", "ckpt")
    for file in (TENSORFLOW / "objects").glob("ckpt-1.*"):  # Another checkpoint of the same name.
        shutil.copyfile(file, tmp_path / file.name.replace("-1", "", 1))
    (tmp_path / "checkpoint").write_text(f'model_checkpoint_path: "{latest}"\n')
    monkeypatch.chdir(tmp_path)
    assert CheckpointReader(tmp_path).has_tensor("embedding") and CheckpointReader(".").has_tensor("embedding")


def test_an_older_checkpoint_does_not_stand_in_for_the_latest(tmp_path):
    copy_sharded(tmp_path, "ckpt-1")
    (tmp_path / "checkpoint").write_text('model_checkpoint_path: "ckpt-2"\n')
    with pytest.raises(errors.NotFoundError, match="ckpt-2"):
        CheckpointReader(tmp_path)


def test_the_folder_of_a_saved_model(tmp_path):
    copy_sharded(tmp_path / "variables", "variables")
    assert CheckpointReader(tmp_path).has_tensor("embedding")


def test_a_missing_shard_is_named(tmp_path):
    copy_sharded(tmp_path, "model")
    (tmp_path / "model.data-00001-of-00002").unlink()
    with pytest.raises(errors.NotFoundError, match="data-00001-of-00002"):
        CheckpointReader(tmp_path).get_tensor("embedding")


def test_a_shard_in_place_of_the_prefix():
    with pytest.raises(errors.InvalidArgumentError, match=r"pass the prefix .*sharded/model\)"):
        CheckpointReader(TENSORFLOW / "sharded/model.data-00000-of-00002")


def test_a_compressed_index_is_not_called_damaged(tmp_path):
    data = bytearray((TENSORFLOW / "sharded/model.index").read_bytes())
    # The first block ends with its type and checksum, just before the block that the footer starts with.
    end = (data[-48] & 0x7F) | data[-47] << 7
    data[end - 5] = 1
    crc = google_crc32c.value(bytes(data[: end - 4]))
    data[end - 4 : end] = ((((crc >> 15) | (crc << 17)) + 0xA282EAD8) % 2**32).to_bytes(4, "little")
    (tmp_path / "model.index").write_bytes(data)
    with pytest.raises(errors.UnimplementedError, match="compressed"):
        CheckpointReader(tmp_path)


def test_restoring_from_tensorflow():
    tree = {"dense": {"bias": {".ATTRIBUTES/VARIABLE_VALUE": np.zeros(2, np.float32)}}}
    restored = restore_checkpoint(TENSORFLOW / "objects", tree)
    assert restored["dense"]["bias"][".ATTRIBUTES/VARIABLE_VALUE"].tolist() == [-6.875, -7.75]
