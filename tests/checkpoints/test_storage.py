"""URLs, partial reads and optional dependencies."""

import os
import shutil
import sys

import fsspec
import numpy as np
import pytest

from tests.checkpoints.support import (
    MEGABYTE,
    TENSORFLOW,
    VERSION_1,
    allocating_under,
    assert_identical,
    crc_text,
    documented_metadata,
    join_file,
    output_of,
    read_all,
    start_python,
)
from unified_api import errors
from unified_api.checkpoints import CheckpointReader, restore_checkpoint, save_checkpoint


def test_memory_url(memory_folder):
    url = f"{memory_folder}/run[1]/model.safetensors"
    with pytest.raises(errors.NotFoundError):
        CheckpointReader(url)
    for step in (1, 2):
        save_checkpoint(url, {"step": step})
        assert restore_checkpoint(url, {"step": 0}) == {"step": step}
    assert read_all(f"{memory_folder}/run[1]") == {"step": 2}


def test_file_url(path):
    save_checkpoint(f"file://{path}", {"step": 1})
    assert read_all(path) == {"step": 1}


@pytest.mark.parametrize("suffix", ["", "/model", "/model.index"])
def test_tensorflow_in_memory(memory_folder, suffix):
    for file in (TENSORFLOW / "sharded").iterdir():
        fsspec.filesystem("memory").pipe_file(f"{memory_folder}/{file.name}", file.read_bytes())
    assert_identical(read_all(memory_folder + suffix)["embedding"], read_all(TENSORFLOW / "sharded")["embedding"])


@pytest.mark.parametrize("suffix", ["/objects/", "/objects/ckpt-1", "/objects/ckpt-1.index"])
def test_tensorflow_over_http(server, tmp_path, suffix):
    shutil.copytree(TENSORFLOW / "objects", tmp_path / "objects")
    assert read_all(server.url + suffix)["step/.ATTRIBUTES/VARIABLE_VALUE"] == 2**40


def test_small_tensors_share_one_request(server, path):
    shutil.copyfile(VERSION_1, path)
    assert read_all(f"{server.url}/{path.name}")["numbers/step"] == 2**40
    assert server.sent == [path.stat().st_size]


def test_large_tensors_over_http(server, path):
    tree = {"across blocks": np.arange(300_000), "around the cache": np.arange(4_500_000)}
    save_checkpoint(path, tree)
    found = read_all(f"{server.url}/{path.name}")
    for name, value in tree.items():
        assert_identical(found[name], value)
    assert len(server.sent) < 8


@pytest.mark.parametrize("over_http", [False, True])
def test_one_small_tensor_of_a_gigabyte(server, path, over_http):
    small, half = np.arange(1000, dtype=np.int32), 2**29
    layout = {"before": (0, half), "small": (half, half + 4000), "after": (half + 4000, 2 * half + 4000)}
    header = {
        name: {"dtype": "I32", "shape": [(b - a) // 4], "data_offsets": [a, b]} for name, (a, b) in layout.items()
    }
    manifest = {
        name: {"dtype": "int32", "shape": entry["shape"], "crc32c": crc_text(small.tobytes())}
        for name, entry in header.items()
    }
    with path.open("wb") as file:  # Sparse: the large tensors take no room on the disk.
        file.write(join_file({**header, "__metadata__": documented_metadata(manifest)}))
        file.seek(half, os.SEEK_CUR)
        file.write(small.tobytes())
        file.truncate(file.tell() + half)
    location = f"{server.url}/{path.name}" if over_http else path
    CheckpointReader(location).close()  # Imports are not what is measured.
    with allocating_under(16 * MEGABYTE):
        assert_identical(CheckpointReader(location).get_tensor("small"), small)
    assert sum(server.sent) < 16 * MEGABYTE


def test_a_server_without_ranges(server, path, tmp_path):
    server.serves_ranges = False
    save_checkpoint(path, {"x": np.arange(300_000)})
    url = f"{server.url}/{path.name}"
    with pytest.raises(errors.UnimplementedError, match="simplecache::"):
        read_all(url)
    assert_identical(read_all(f"simplecache::{url}")["x"], np.arange(300_000))


@pytest.mark.parametrize("size", [0, 100])
def test_a_cut_file_over_http(server, path, size):
    path.write_bytes(VERSION_1.read_bytes()[:size])
    with pytest.raises(errors.DataLossError):
        CheckpointReader(f"{server.url}/{path.name}")


def test_a_missing_url_is_named_without_its_signature(server):
    with pytest.raises(errors.NotFoundError, match=f"{server.url}/absent") as caught:
        CheckpointReader(f"{server.url}/absent?signature=private")
    assert "private" not in str(caught.value)


@pytest.mark.parametrize(("status", "error"), [(503, ConnectionError), (403, PermissionError)])
def test_a_failing_server_is_not_a_missing_checkpoint(server, status, error):
    server.status_of_absent_files = status
    with pytest.raises(error, match=f"answered {status}"):
        CheckpointReader(f"{server.url}/model.safetensors")


def test_a_prefix_on_a_server_that_refuses_absent_names(server, tmp_path):
    server.status_of_absent_files = 403
    shutil.copytree(TENSORFLOW / "sharded", tmp_path, dirs_exist_ok=True)
    assert read_all(f"{server.url}/model")["second"].tolist() == [1, -2, 3]


def test_importing_loads_no_optional_dependency():
    program = """
        import sys
        import unified_api.checkpoints
        print([name for name in ("safetensors", "fsspec", "aiohttp", "google_crc32c") if name in sys.modules])
    """
    assert output_of(start_python(program)).strip() == "[]"


@pytest.mark.parametrize("module", ["safetensors.numpy", "google_crc32c", "fsspec"])
def test_a_missing_dependency_names_the_extra(monkeypatch, memory_folder, module):
    with monkeypatch.context() as patch, pytest.raises(ImportError, match=r"pip install '\.\[checkpoints\]'"):
        patch.setitem(sys.modules, module, None)
        save_checkpoint(f"{memory_folder}/model", {"x": 1})
