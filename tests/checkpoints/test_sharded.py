"""Folders of sharded safetensors with their index, as models are published."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file

import unified_api as ua
from tests.checkpoints.support import read_all

FIRST, SECOND = (f"model-0000{number}-of-00002.safetensors" for number in (1, 2))
INDEX = "model.safetensors.index.json"
VALUES = {"wte.weight": 1, "h.0.bias": 2, "h.1.bias": 3}
WEIGHT_MAP = {"wte.weight": FIRST, "h.0.bias": FIRST, "h.1.bias": SECOND}


@pytest.fixture
def folder(tmp_path):
    for shard in (FIRST, SECOND):
        tensors = {name: np.float32([VALUES[name]]) for name in VALUES if WEIGHT_MAP[name] == shard}
        save_file(tensors, tmp_path / shard, {"format": "pt"})
    (tmp_path / INDEX).write_text(json.dumps({"metadata": {"total_size": 12}, "weight_map": WEIGHT_MAP}))
    (tmp_path / "config.json").write_text("{}")
    return tmp_path


def test_the_folder_or_its_index(folder, monkeypatch):
    monkeypatch.chdir(folder)
    for path in (folder, folder / INDEX, ".", INDEX):
        assert read_all(path) == VALUES
    assert read_all(SECOND) == {"h.1.bias": 3}


def test_a_restore_draws_on_every_shard(folder):
    weights = ua.restore_checkpoint(folder, {name: ua.Variable([0.0]) for name in VALUES})
    assert {name: w.item() for name, w in weights.items()} == VALUES


@pytest.mark.parametrize("is_listed", [True, False])
def test_over_http(server, folder, is_listed):
    if not is_listed:
        (folder / "index.html").write_text("Nothing to see.")
        server.status_of_absent_files = 403
    assert read_all(f"{server.url}/") == read_all(f"{server.url}/{INDEX}") == VALUES


def test_variants_must_be_chosen_between(folder):
    variant = folder / "model.safetensors.index.fp16.json"
    variant.write_text(json.dumps({"weight_map": {"h.1.bias": SECOND}}))
    with pytest.raises(ua.errors.InvalidArgumentError, match=f"pass one of {variant.name}, {INDEX}"):
        read_all(folder)
    assert read_all(variant) == {"h.1.bias": 3}


def test_a_merged_file_stands_for_the_shards(folder):
    ua.save_checkpoint(folder / "model.safetensors", {"merged": 1})
    assert read_all(folder) == {"merged": 1}


def test_a_missing_shard_is_named(folder):
    (folder / SECOND).unlink()
    with pytest.raises(ua.errors.NotFoundError, match=SECOND):
        ua.CheckpointReader(folder)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"weight_map": {"w', "not valid JSON"),
        ("[]", "no weight_map"),
        (json.dumps({"weight_map": {"h.1.bias": FIRST}}), "has no such tensor"),
        *[(json.dumps({"weight_map": {"w": shard}}), "not a file in its folder") for shard in ("../x", "/x", 1, "")],
        (json.dumps({"weight_map": {"w": INDEX}}), "JSON text"),
    ],
)
def test_a_damaged_index(folder, text, message):
    (folder / INDEX).write_text(text)
    with pytest.raises(ua.errors.DataLossError, match=message):
        ua.CheckpointReader(folder)
