"""Finds the file that a path means, and the format that it is in."""

from __future__ import annotations

import codecs
import contextlib
import os
import re
from collections.abc import Iterable

from unified_api.checkpoints.failures import MissingFileError
from unified_api.checkpoints.native_format import NativeCheckpoint, is_native
from unified_api.checkpoints.safetensors_file import SafetensorsFile, looks_like_safetensors, read_header
from unified_api.checkpoints.sharded import INDEX_ENDING, ShardedCheckpoint
from unified_api.checkpoints.source import Source
from unified_api.checkpoints.storage import BLOCK_BYTES, File, Location
from unified_api.checkpoints.tf_bundle import INDEX_SUFFIX, TensorBundle
from unified_api.checkpoints.tf_table import has_table_magic
from unified_api.core.errors import DataLossError, InvalidArgumentError, bad_value

_OTHER_KINDS = {
    rb"PK\x03\x04": "a zip archive, such as a PyTorch, Keras or NumPy .npz file",
    rb"\x89HDF": "an HDF5 file",
    rb"\x93NUMPY": "a NumPy .npy file",
    rb"\x80[\x02-\x05][^\x00]": "a Python pickle",
    rb"GGUF": "a GGUF file",
    rb"\x1f\x8b\x08": "a gzip archive",
    rb"version https://git-lfs": "a Git LFS pointer (fetch the real file with `git lfs pull`)",
    rb"(?i)\s*<(!doctype|html|\?xml)": "an HTML or XML page",
    rb"model_checkpoint_path:": "TensorFlow's list of checkpoints (pass its folder)",
    rb"\s*[\[{][\s -~]+\Z": "JSON text",
    rb"[\s -~]{8,}\Z": "a text file",
}
_PUBLISHED_NAMES = ("model.safetensors", "model.safetensors.index.json")


class WrongKindError(DataLossError, InvalidArgumentError):
    """The file is not a checkpoint. Its bytes cannot always tell a wrong path from damage."""


def open_checkpoint(location: Location) -> Source:
    return _open_file(_find_file(location), may_be_sharded=True)


def _open_file(location: Location, *, may_be_sharded: bool = False) -> Source:
    file = location.open()
    try:
        if may_be_sharded and INDEX_ENDING.search(location.path):
            return ShardedCheckpoint(file, _open_file)
        return _open_format(file)
    except BaseException:
        file.close()
        raise


def _first_file(candidates: Iterable[Location]) -> Location | None:
    refusal = None
    for candidate in candidates:
        try:
            if candidate.kind() == "file":
                return candidate
        except PermissionError as error:  # A bucket that may not be listed refuses every absent name.
            refusal = refusal or error
    if refusal:
        raise refusal
    return None


def _find_file(location: Location) -> Location:
    is_folder_url = location.filesystem is not None and location.path.endswith("/")
    if not is_folder_url and (found := _first_file([location, location.with_path(location.path + INDEX_SUFFIX)])):
        return found
    if location.kind() == "folder":
        return _find_in_folder(location)
    raise MissingFileError(f"There is no checkpoint at {location}: no such file, folder or TensorFlow prefix")


def _find_in_folder(folder: Location) -> Location:
    latest = _latest_tensorflow_prefix(folder)
    if latest is not None:
        if found := _first_file(folder.child(prefix + INDEX_SUFFIX) for prefix in _readings(latest, folder)):
            return found
        raise MissingFileError(
            f"{folder.child('checkpoint')} names {latest!r}, which is not in that folder. "
            "Pass the prefix of the checkpoint itself."
        )
    names = []
    with contextlib.suppress(PermissionError):  # It is raised again below, if the usual names are refused too.
        if saved_model := _first_file([folder.child("variables/variables" + INDEX_SUFFIX)]):
            return saved_model
        names = _checkpoints_among(folder.file_names())
    if len(names) > 1:
        raise bad_value(f"the folder {folder} holds several checkpoints; pass one of {', '.join(names)}")
    # A server often lists no folder.
    if found := _first_file(map(folder.child, names or _PUBLISHED_NAMES)):
        return found
    raise MissingFileError(f"The folder {folder} holds no .safetensors or .index file. Pass the file itself.")


def _checkpoints_among(names: list[str]) -> list[str]:
    indexes = {name: INDEX_ENDING.sub("", name) for name in names if re.search(r"\.safetensors\.index.*\.json\Z", name)}
    # An index may outlive its shards when they are merged into one file.
    sharded = sorted({whole if whole in names else index for index, whole in indexes.items()})
    return sharded or [name for name in names if name.endswith((INDEX_SUFFIX, ".safetensors"))]


def _readings(prefix: str, folder: Location) -> list[str]:
    """What a state file's path may mean within its folder, the likeliest first.

    A relative path starts at the folder. Many are absolute, and from before the folder was moved.
    """
    parts = re.split(r"[/\\]+", prefix)
    is_absolute = not parts[0] or parts[0].endswith(":")
    starts = list(range(is_absolute, len(parts)))
    if is_absolute:
        name = os.path.basename(os.path.abspath(folder.path))
        starts = [start for start in reversed(starts) if parts[start - 1] == name] + starts
    return ["/".join(parts[start:]) for start in dict.fromkeys(starts)]


def _latest_tensorflow_prefix(folder: Location) -> str | None:
    state = folder.child("checkpoint")
    try:
        if state.kind() != "file":
            return None
    except PermissionError:
        return None
    file = state.open()
    try:
        text = file.read(0, min(file.size, BLOCK_BYTES))
    finally:
        file.close()
    found = re.search(rb'^model_checkpoint_path: *"(.*)"', text, re.MULTILINE)
    if found is None:
        return None
    try:
        return codecs.decode(found[1], "unicode_escape").encode("latin-1").decode()
    except UnicodeError as error:
        raise file.damaged("the path in it is not valid text") from error


def _open_format(file: File) -> Source:
    head = file.read(0, min(file.size, 64))
    is_index = file.location.path.endswith(INDEX_SUFFIX)
    if is_index and has_table_magic(file):
        return TensorBundle(file)
    if looks_like_safetensors(head):
        header = read_header(file)
        return NativeCheckpoint(file, header) if is_native(header) else SafetensorsFile(file, header)
    kind = _other_kind(file, head)
    if kind is not None:
        raise WrongKindError(f"{file.location} is {kind}, not a safetensors file or a TensorFlow 2 checkpoint")
    if not head:
        raise file.damaged("it is empty")
    raise WrongKindError(
        f"{file.location} is not a safetensors file or a TensorFlow 2 checkpoint: it is of another kind, "
        "cut short or damaged"
    )


def _other_kind(file: File, head: bytes) -> str | None:
    shard = re.fullmatch(r"(.*)\.data-\d{5}-of-\d{5}", str(file.location))
    if shard:
        return f"one data shard of a checkpoint (pass the prefix {shard[1]})"
    for pattern, kind in _OTHER_KINDS.items():
        if re.match(pattern, head):
            return kind
    if has_table_magic(file):
        return "a TensorFlow 1 checkpoint (save it again with TensorFlow 2) or an index without its suffix"
    return None
