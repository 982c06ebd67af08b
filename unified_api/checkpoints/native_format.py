"""Our checkpoint format: safetensors, with a version and a manifest of checksums in its metadata.

docs/checkpoints.md specifies it. Version 1 is frozen: what it cannot express needs a new version.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unified_api.checkpoints.extras import crc32c, require
from unified_api.checkpoints.failures import reaching
from unified_api.checkpoints.safetensors_file import METADATA, Header, SafetensorsFile
from unified_api.checkpoints.source import TensorInfo, dtype_named, is_shape
from unified_api.checkpoints.storage import File, Location, replacing
from unified_api.core.errors import UnimplementedError, bad_type, bad_value

VERSION = 1
VERSION_KEY = "unified_api.format_version"
MANIFEST_KEY = "unified_api.manifest"
CHECKSUM_KEY = "unified_api.manifest_crc32c"

_STORED_AS_ITSELF = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float8_e4m3fn", "float8_e5m2", "bfloat16", "float16", "float32", "float64", "complex64"),
)
_STORED_AS_BYTES = (
    *("int2", "int4", "uint2", "uint4", "float4_e2m1fn", "float6_e2m3fn", "float6_e3m2fn", "float8_e3m4"),
    *("float8_e4m3", "float8_e4m3b11fnuz", "float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0fnu"),
)
_STORED_DTYPES = {
    **{name: name for name in _STORED_AS_ITSELF},
    **dict.fromkeys(_STORED_AS_BYTES, "uint8"),
    "complex128": "float64",
}


class Record(NamedTuple):
    """A value to save. For JAX random keys: their data, and the name of their algorithm."""

    array: NDArray[Any]
    key_impl: str | None = None


def _stored_form(dtype_name: str, shape: tuple[int, ...]) -> TensorInfo:
    stored_shape = (*shape, 2) if dtype_name == "complex128" else shape
    return TensorInfo(dtype_named(_STORED_DTYPES[dtype_name]), stored_shape)


def _checksum(data: bytes | NDArray[Any]) -> str:
    return f"{crc32c(data):08x}"


def _manifest_checksum(version: str, manifest: str) -> str:
    return _checksum(f"{version}\n{manifest}".encode(errors="replace"))


def write(location: Location, records: Mapping[str, Record]) -> None:
    if location.path.endswith("/") or location.kind() == "folder":
        raise bad_value(f"{location} is a folder; give a file name, such as {location.child('model.safetensors')}")
    arrays, metadata = _encode(records)
    library = require("safetensors.numpy")
    if location.filesystem is not None:
        # One upload, which an object store shows either whole or not at all.
        data = library.save(arrays, metadata)
        with reaching(location, "write"):
            location.filesystem.pipe_file(location.address, data)
        return
    with replacing(location.path) as aside:
        try:
            library.save_file(arrays, aside, metadata)
        except require("safetensors").SafetensorError as error:
            # The library gives a full disk only as text.
            found = re.search(r"\(os error (\d+)\)", str(error))
            if found is None or os.name != "posix":
                raise OSError(f"Cannot write {location}: {error}") from error
            raise OSError(int(found[1]), os.strerror(int(found[1])), location.path) from error


def _encode(records: Mapping[str, Record]) -> tuple[dict[str, NDArray[Any]], dict[str, str]]:
    arrays: dict[str, NDArray[Any]] = {}
    entries: dict[str, dict[str, object]] = {}
    for name, (array, key_impl) in records.items():
        if name == METADATA or re.search("[\ud800-\udfff]", name):
            raise bad_value(f"safetensors does not allow the name {name!r}; rename it")
        dtype_name = array.dtype.name
        if dtype_name not in _STORED_DTYPES:
            raise bad_type(f"{name!r} has dtype {array.dtype}, which cannot be saved; convert it or leave it out")
        stored = _stored_form(dtype_name, array.shape)
        contiguous = np.ascontiguousarray(array, dtype_named(dtype_name))
        arrays[name] = contiguous.reshape(-1).view(stored.dtype).reshape(stored.shape)
        entries[name] = {"dtype": dtype_name, "shape": array.shape, "crc32c": _checksum(contiguous)}
        if key_impl is not None:
            entries[name]["key_impl"] = key_impl
    manifest = json.dumps(entries, separators=(",", ":"), sort_keys=True, ensure_ascii=False)
    version = str(VERSION)
    return arrays, {
        VERSION_KEY: version,
        MANIFEST_KEY: manifest,
        CHECKSUM_KEY: _manifest_checksum(version, manifest),
    }


def is_native(header: Header) -> bool:
    # Any one key is enough, so that damage to another cannot switch the checks off.
    return any(key in header.metadata for key in (VERSION_KEY, MANIFEST_KEY, CHECKSUM_KEY))


class NativeCheckpoint:
    def __init__(self, file: File, header: Header) -> None:
        self._damaged = file.damaged
        # The version comes first: a newer file may hold entries that would look like damage.
        manifest = self._read_manifest(file.location, header)
        self._container = SafetensorsFile(file, header)
        self.tensors: dict[str, TensorInfo] = {}
        self._checksums: dict[str, str] = {}
        if manifest.keys() != self._container.tensors.keys():
            raise self._damaged("its header and its manifest list different names")
        for name, entry in manifest.items():
            self._add(name, entry)

    def _read_manifest(self, location: Location, header: Header) -> dict[str, object]:
        metadata = header.metadata
        version, text = metadata.get(VERSION_KEY, ""), metadata.get(MANIFEST_KEY, "")
        # Every version keeps this checksum, which tells a damaged version number from a newer one.
        if metadata.get(CHECKSUM_KEY) != _manifest_checksum(version, text):
            raise self._damaged("its manifest does not match its checksum")
        if version != str(VERSION):
            raise UnimplementedError(
                f"{location} has checkpoint format version {version}, and this release "
                f"reads only version {VERSION}. Update your clone of the library, and in it run: pip install ."
            )
        # No checksum covers the padding.
        if not header.text.rstrip(b" ").endswith(b"}"):
            raise self._damaged("the padding of its header has changed")
        try:
            manifest = json.loads(text)
        except (ValueError, RecursionError):
            manifest = None
        if not isinstance(manifest, dict):
            raise self._damaged("its manifest is not a JSON object")
        return manifest

    def _add(self, name: str, entry: Any) -> None:
        match entry:
            case {"dtype": str(dtype_name), "shape": shape, "crc32c": str(checksum)} if (
                dtype_name in _STORED_DTYPES
                and is_shape(shape)
                and isinstance(entry.get("key_impl", ""), str)
                and self._container.tensors[name] == _stored_form(dtype_name, tuple(shape))
            ):
                self.tensors[name] = TensorInfo(dtype_named(dtype_name), tuple(shape), entry.get("key_impl"))
                self._checksums[name] = checksum
            case _:
                raise self._damaged(f"its header and its manifest disagree about {name!r}")

    def read(self, name: str) -> NDArray[Any]:
        stored = self._container.read(name)
        if _checksum(stored) != self._checksums[name]:
            raise self._damaged(f"{name!r} does not match its checksum")
        info = self.tensors[name]
        return stored.reshape(-1).view(info.dtype).reshape(info.shape)

    def close(self) -> None:
        self._container.close()
