"""`CheckpointReader`: one interface to every format."""

from __future__ import annotations

import difflib
import os
from collections.abc import Collection
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from unified_api.checkpoints.discovery import open_checkpoint
from unified_api.checkpoints.source import TensorInfo
from unified_api.checkpoints.storage import Location
from unified_api.core.errors import FailedPreconditionError, NotFoundError, bad_type

_TENSORFLOW_NAMES = {"float16": "half", "float32": "float", "float64": "double"}


class CheckpointReader:
    """Reads single tensors from our checkpoints, any safetensors file, and TensorFlow 2 checkpoints.

    `path` is a file, a TensorFlow prefix, the index of sharded safetensors, a folder with a checkpoint in it, or an
    fsspec URL of one of these. The file stays open until `close()`, the end of a `with` block, or the reader's
    collection. Threads may share a reader.

    >>> ua.save_checkpoint("c.safetensors", {"w": np.ones(2, np.float32), "step": 7})
    >>> with ua.CheckpointReader("c.safetensors") as reader:
    ...     print(reader.get_tensor("step"))
    7
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._location = Location.parse(path)
        self._source = open_checkpoint(self._location)
        self._tensors = dict(sorted(self._source.tensors.items()))
        self._closed = False

    def has_tensor(self, name: str) -> bool:
        """Whether the checkpoint has a tensor of this `name`.

        >>> ua.save_checkpoint("c.safetensors", {"w": np.ones(2, np.float32)})
        >>> ua.CheckpointReader("c.safetensors").has_tensor("w")
        True
        """
        if not isinstance(name, str):
            raise bad_type(f"a tensor's name is a str; got {name!r}")
        return name in self._tensors

    def get_tensor(self, name: str) -> NDArray[Any]:
        """Reads only the tensor of this `name` into a new array, and verifies its checksum if the file has one.

        >>> ua.save_checkpoint("c.safetensors", {"w": np.ones(2, np.float32)})
        >>> ua.CheckpointReader("c.safetensors").get_tensor("w")
        array([1., 1.], dtype=float32)
        """
        if self._closed:
            raise FailedPreconditionError(f"The reader of {self._location} has been closed; open a new one")
        if not self.has_tensor(name):
            raise NotFoundError(
                f"{self._location} has no tensor {name!r}{suggestion(name, self._tensors)}. "
                "debug_string() lists the names."
            )
        return self._source.read(name)

    def get_variable_to_shape_map(self) -> dict[str, list[int]]:
        """The shape of each tensor, by name.

        >>> ua.save_checkpoint("c.safetensors", {"w": np.ones(2, np.float32)})
        >>> ua.CheckpointReader("c.safetensors").get_variable_to_shape_map()
        {'w': [2]}
        """
        return {name: list(info.shape) for name, info in self._tensors.items()}

    def get_variable_to_dtype_map(self) -> dict[str, np.dtype[Any]]:
        """The NumPy dtype of each tensor; `object` for TensorFlow's strings, which are read as `bytes`.

        >>> ua.save_checkpoint("c.safetensors", {"w": np.ones(2, np.float32)})
        >>> ua.CheckpointReader("c.safetensors").get_variable_to_dtype_map()
        {'w': dtype('float32')}
        """
        return {name: info.dtype for name, info in self._tensors.items()}

    def debug_string(self) -> str:
        """A line for each tensor, in TensorFlow's form.

        >>> ua.save_checkpoint("c.safetensors", {"w": np.ones(2, np.float32)})
        >>> print(ua.CheckpointReader("c.safetensors").debug_string())
        w (DT_FLOAT) [2]
        """
        return "".join(
            f"{name} ({_type_name(info)}) [{','.join(map(str, info.shape))}]\n" for name, info in self._tensors.items()
        )

    def close(self) -> None:
        """Releases the files, as leaving a `with` block does."""
        self._closed = True
        self._source.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<CheckpointReader of {self._location}: {len(self._tensors)} tensors>"


def _type_name(info: TensorInfo) -> str:
    name = info.object_type or info.dtype.name
    return "DT_" + _TENSORFLOW_NAMES.get(name, name).upper()


def suggestion(name: str, known: Collection[str]) -> str:
    """A parenthesis with the known name that was probably meant, or nothing."""
    longer = [other for other in known if other.startswith(name + "/") or other.endswith("/" + name)]
    close = longer or difflib.get_close_matches(name, known, n=1)
    return f" (did you mean {close[0]!r}?)" if close else ""
