"""Bytes on a local disk or behind an fsspec URL: ranged reads, and replacing a file in one step."""

from __future__ import annotations

import contextlib
import errno
import os
import posixpath
import re
import shutil
import stat
import threading
import uuid
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from unified_api.checkpoints.extras import missing_extra, require
from unified_api.checkpoints.failures import MissingFileError, reaching, without_secrets
from unified_api.core.errors import (
    DataLossError,
    FailedPreconditionError,
    UnimplementedError,
    bad_type,
    bad_value,
)

BLOCK_BYTES = 1 << 20
CACHED_BLOCKS = 4
# A read too large for the cache goes around it, in requests long enough to hide a store's latency.
REQUEST_BYTES = 32 << 20

# memory:// hands every reader the same file object, and so the same position.
_shared_position_lock = threading.Lock()


@dataclass(frozen=True)
class Location:
    """A path on the local disk (`filesystem` is None), or on an fsspec filesystem."""

    path: str
    filesystem: Any = None
    # That of an HTTP URL, with its "?". It goes with every file of the checkpoint.
    query: str = field(default="", repr=False)

    @staticmethod
    def parse(path: str | os.PathLike[str]) -> Location:
        if not isinstance(path, str | os.PathLike):
            raise bad_type(f"the path must be a string or a Path, and comes first; got {type(path).__name__}")
        text = os.fsdecode(path)
        if not text:
            raise bad_value("the path is empty")
        if re.match(r"[a-z][a-z0-9+]+:/[^/]", text):
            raise bad_value(
                f"{without_secrets(text)!r} is a URL that lost a slash, as happens in a Path; pass URLs as strings"
            )
        if not re.match(r"([\w+]+::)*[\w+]+://", text):
            return Location(os.path.expanduser(text))
        filesystem, inner_path = _filesystem_of(text)
        if isinstance(filesystem, require("fsspec.implementations.local").LocalFileSystem):
            return Location(inner_path)
        if inner_path.startswith(("http://", "https://")):
            inner_path, mark, query = inner_path.partition("?")
            return Location(inner_path, filesystem, mark + query)
        return Location(inner_path, filesystem)

    def __str__(self) -> str:
        return self.path if self.filesystem is None else without_secrets(self.filesystem.unstrip_protocol(self.path))

    @property
    def address(self) -> str:
        """What the filesystem is asked for."""
        return self.path + self.query

    @property
    def store(self) -> Any:
        """The filesystem behind any caches, some of which cannot tell what exists on a server."""
        store = self.filesystem
        while isinstance(store, require("fsspec.implementations.cached").CachingFileSystem):
            store = store.fs
        return store

    def with_path(self, path: str) -> Location:
        return replace(self, path=path)

    def child(self, name: str) -> Location:
        return self.with_path(posixpath.join(self.path, name))

    def sibling(self, name: str) -> Location:
        paths = os.path if self.filesystem is None else posixpath
        return self.with_path(paths.dirname(self.path)).child(name)

    def kind(self) -> Literal["file", "folder", "absent"]:
        try:
            if self.filesystem is None:
                is_folder = stat.S_ISDIR(os.stat(self.path).st_mode)
            else:
                with reaching(self):
                    # To HTTP, everything is a file.
                    is_folder = self.path.endswith("/") or self.store.info(self.address)["type"] == "directory"
        except (FileNotFoundError, NotADirectoryError):
            return "absent"
        return "folder" if is_folder else "file"

    def file_names(self) -> list[str]:
        if self.filesystem is None:
            return sorted(os.listdir(self.path))
        try:
            with reaching(self):
                paths = self.store.ls(self.address, detail=False)
        except FileNotFoundError:
            return []
        return sorted(posixpath.basename(path.rstrip("/")) for path in paths)

    def open(self) -> File:
        try:
            return File(self)
        except FileNotFoundError:
            pass
        if self.filesystem is not None:
            self.check_absent()
        raise MissingFileError(f"The checkpoint file {self} does not exist")

    def check_absent(self) -> None:
        """For when fsspec could not find this file: its caches say that of any download that fails to start."""
        if self.kind() == "file":
            raise ConnectionError(f"Cannot read {self}: the server has it, but did not send it")


def _filesystem_of(url: str) -> tuple[Any, str]:
    fsspec, shown = require("fsspec"), without_secrets(url)
    try:
        with reaching(shown):  # An archive is opened here.
            filesystem, path = fsspec.core.url_to_fs(url)
    except ImportError as error:
        if re.search(r"(^|::)https?://", url):
            raise missing_extra("aiohttp") from error
        raise  # fsspec's own message names the driver to install.
    except ValueError as error:
        raise bad_value(f"cannot use the URL {shown!r}: {without_secrets(str(error))}") from None
    except MissingFileError:
        if "::" in url:
            Location.parse(url.rpartition("::")[2]).check_absent()
        raise
    return filesystem, path


class File:
    """An open file that threads may share. No read allocates more than the file holds."""

    def __init__(self, location: Location) -> None:
        self.location = location
        self._lock = threading.Lock()
        self._cache: Any = None
        self._stream: Any
        if location.filesystem is None:
            self._stream = open(location.path, "rb", buffering=0)  # noqa: SIM115
            self.size = os.fstat(self._stream.fileno()).st_size
        else:
            self._open_remote()
        self._close = weakref.finalize(self, self._stream.close)

    def _open_remote(self) -> None:
        fsspec = require("fsspec")
        location = self.location
        with reaching(location):
            stream = self._stream = _open_stream(location)
            if isinstance(stream, fsspec.spec.AbstractBufferedFile):
                size = stream.size or location.store.size(location.address)
            else:
                self._lock = _shared_position_lock
                with self._lock:
                    size = stream.seek(0, os.SEEK_END)
        if size is None:
            stream.close()
            raise _needs_ranges(location)
        self.size = int(size)

        def fetch(start: int, stop: int) -> bytes:
            try:
                with reaching(location):
                    stream.seek(start)
                    return bytes(stream.read(min(stop, size) - start))
            except ValueError:
                raise _needs_ranges(location) from None

        self._fetch = fetch
        self._cache = fsspec.caching.BlockCache(BLOCK_BYTES, fetch, self.size, maxblocks=CACHED_BLOCKS)

    def close(self) -> None:
        with self._lock:
            self._close()
            self._cache = None

    def damaged(self, problem: str) -> DataLossError:
        return DataLossError(f"{self.location} is damaged: {problem}. Use another copy or an earlier checkpoint.")

    def check_range(self, offset: int, length: int) -> None:
        if offset + length > self.size:
            raise self.damaged(f"it should have at least {offset + length} bytes, but has {self.size}")

    def read(self, offset: int, length: int) -> bytes:
        return self.read_array(offset, length).tobytes()

    def read_array(self, offset: int, length: int) -> NDArray[np.uint8]:
        self.check_range(offset, length)
        result = np.empty(length, np.uint8)
        done = 0
        with self._lock:
            if not self._close.alive:
                raise FailedPreconditionError(f"{self.location} has been closed; open a new reader")
            while done < length:
                count = self._read_some(offset + done, result[done:].data)
                if not count:
                    raise self.damaged(f"it ended at byte {offset + done} while it was being read")
                done += count
        return result

    def _read_some(self, offset: int, target: memoryview) -> int:
        if self._cache is None:
            self._stream.seek(offset)
            return int(self._stream.readinto(target))
        fetch = self._fetch if len(target) > BLOCK_BYTES * CACHED_BLOCKS else self._cache._fetch
        data = fetch(offset, offset + min(len(target), REQUEST_BYTES))
        if len(data) > len(target):
            raise _needs_ranges(self.location)
        target[: len(data)] = data
        return len(data)


def _open_stream(location: Location) -> Any:
    filesystem = location.filesystem
    try:
        return filesystem.open(
            location.address, "rb", **({"cache_type": "none"} if filesystem is location.store else {})
        )
    except BaseException:
        # A cache of whole files would take what a broken download left for the file itself, from then on.
        if isinstance(filesystem, require("fsspec.implementations.cached").WholeFileCacheFileSystem):
            with contextlib.suppress(OSError):
                os.remove(os.path.join(filesystem.storage[-1], filesystem.hash_name(location.address)))
        raise


def _needs_ranges(location: Location) -> UnimplementedError:
    return UnimplementedError(
        f"The server of {location} does not serve byte ranges. Download the file, or put 'simplecache::' "
        "before the URL to have that done."
    )


@contextlib.contextmanager
def replacing(path: str) -> Iterator[str]:
    """Yields a path to write to. That file takes the place of `path` once it is whole and on the disk."""
    path = os.path.realpath(path)  # A symbolic link keeps pointing at the checkpoint.
    if os.path.exists(path) and not os.path.isfile(path):
        raise bad_value(f"{path} is not a regular file, so a checkpoint cannot replace it")
    folder, name = os.path.split(path)
    _make_folder(folder)
    # A folder rather than a file, because the writer may make temporary files of its own.
    workspace = os.path.join(folder, f".{name[:40]}.{uuid.uuid4().hex[:12]}.saving")
    os.mkdir(workspace)
    try:
        aside = os.path.join(workspace, "incomplete")
        yield aside
        with open(aside, "rb+") as written:
            # The new folder's mode shows the umask, which cannot be read without changing it.
            mode = os.stat(path if os.path.exists(path) else workspace).st_mode & 0o666
            with contextlib.suppress(OSError):  # Not every filesystem has modes.
                os.chmod(aside, mode)
            os.fsync(written.fileno())
        os.replace(aside, path)
    finally:
        shutil.rmtree(workspace, ignore_errors=True)
    _sync_folder(folder)


def _make_folder(folder: str) -> None:
    parent = os.path.dirname(folder)
    if parent != folder and not os.path.isdir(folder):
        _make_folder(parent)
        os.makedirs(folder, exist_ok=True)
        _sync_folder(parent)


def _sync_folder(folder: str) -> None:
    """Makes the names in a folder survive a power cut, where the system offers that."""
    if os.name != "posix":
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):
            raise
    finally:
        os.close(descriptor)
