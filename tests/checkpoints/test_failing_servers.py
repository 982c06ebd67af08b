"""Whenever a server fails, the error is the documented one, and shows no secret of the URL."""

import contextlib
import shutil
import traceback
import zipfile

import numpy as np
import pytest

from tests.checkpoints.support import TENSORFLOW, read_all
from unified_api import errors
from unified_api.checkpoints import CheckpointReader, save_checkpoint

SECRET = "private"
QUERY = f"signature={SECRET}"
CHAINS = ["", "simplecache::", "filecache::"]


@pytest.fixture
def url(server, path):
    save_checkpoint(path, {"w": np.arange(300_000)})
    return f"{server.url}/{path.name}?{QUERY}"


@contextlib.contextmanager
def raises_without_the_secret(error):
    with pytest.raises(error) as caught:
        yield
    assert SECRET not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    ("status", "error"), [(503, ConnectionError), (403, PermissionError), (404, errors.NotFoundError)]
)
def test_a_failure_between_two_reads(server, url, status, error):
    reader = CheckpointReader(url)
    server.status_of_downloads = status
    with raises_without_the_secret(error):
        reader.get_tensor("w")
    server.status_of_downloads = None
    assert reader.get_tensor("w")[-1] == 299_999


@pytest.mark.parametrize("chain", CHAINS)
@pytest.mark.parametrize(("fault", "value"), [("status_of_downloads", 503), ("hangs_up", True)])
def test_a_failed_download_can_be_tried_again(server, url, chain, fault, value):
    setattr(server, fault, value)
    with raises_without_the_secret(ConnectionError):
        read_all(chain + url)
    setattr(server, fault, None)
    assert read_all(chain + url)["w"][-1] == 299_999


@pytest.mark.parametrize(
    "chain", [*CHAINS, "blockcache::", "zip://model.safetensors::", "zip://model.safetensors::simplecache::"]
)
def test_a_server_that_is_down_is_not_a_missing_checkpoint(server, url, chain):
    with raises_without_the_secret(errors.NotFoundError):
        CheckpointReader(chain + url.replace("model", "absent"))
    server.shutdown()
    server.server_close()
    with raises_without_the_secret(ConnectionError):
        CheckpointReader(chain + url.replace("://", f"://user:{SECRET}@"))


def test_a_cache_of_blocks(url):
    assert read_all("blockcache::" + url)["w"][-1] == 299_999


def test_a_checkpoint_in_an_archive_on_a_server(server, url, path):
    with zipfile.ZipFile(path.with_name("run.zip"), "w") as archive:
        archive.write(path, path.name)
    assert read_all(f"zip://{path.name}::{server.url}/run.zip")["w"][-1] == 299_999


def test_a_server_that_gives_no_length(server, url):
    server.gives_lengths = server.serves_ranges = False
    with pytest.raises(errors.UnimplementedError, match="simplecache::"):
        CheckpointReader(url)
    assert read_all("simplecache::" + url)["w"][-1] == 299_999


@pytest.mark.parametrize("suffix", ["/model", "/model.index", "/"])
def test_the_query_goes_with_every_file(server, tmp_path, suffix):
    server.query = QUERY
    shutil.copytree(TENSORFLOW / "sharded", tmp_path, dirs_exist_ok=True)
    assert read_all(f"{server.url}{suffix}?{QUERY}")["second"].tolist() == [1, -2, 3]


@pytest.mark.parametrize("scheme", ["unknown://", "https:/"])
def test_a_bad_url_is_named_without_its_signature(scheme):
    with raises_without_the_secret(errors.InvalidArgumentError):
        CheckpointReader(f"{scheme}127.0.0.1/model?{QUERY}")
