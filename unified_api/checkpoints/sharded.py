"""A model in several safetensors files, and the JSON index that says which file holds each tensor."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from unified_api.checkpoints.safetensors_file import MAX_HEADER_BYTES
from unified_api.checkpoints.source import Source
from unified_api.checkpoints.storage import File, Location

# A variant has its name inside: model.safetensors.index.fp16.json.
INDEX_ENDING = re.compile(r"\.index(\.\w+)?\.json\Z")


class ShardedCheckpoint:
    def __init__(self, index: File, open_shard: Callable[[Location], Source]) -> None:
        self._shard_names = _read_weight_map(index)
        index.close()
        with contextlib.ExitStack() as opened:
            self._shards = {
                name: opened.enter_context(contextlib.closing(open_shard(index.location.sibling(name))))
                for name in sorted(set(self._shard_names.values()))
            }
            for name, shard in self._shard_names.items():
                if name not in self._shards[shard].tensors:
                    raise index.damaged(f"it puts {name!r} in {shard}, which has no such tensor")
            self._opened = opened.pop_all()
        self.tensors = {name: self._shards[shard].tensors[name] for name, shard in self._shard_names.items()}

    def read(self, name: str) -> NDArray[Any]:
        return self._shards[self._shard_names[name]].read(name)

    def close(self) -> None:
        self._opened.close()


def _read_weight_map(index: File) -> dict[str, str]:
    try:
        content = json.loads(index.read(0, min(index.size, MAX_HEADER_BYTES)))
    except (ValueError, RecursionError) as error:
        raise index.damaged(f"it is not valid JSON ({error})") from error
    weight_map = content.get("weight_map") if isinstance(content, dict) else None
    if not isinstance(weight_map, dict) or not weight_map:
        raise index.damaged("it has no weight_map of tensors' names to files")
    for shard in weight_map.values():
        # An index is often a stranger's, so it may not lead out of its folder.
        if not isinstance(shard, str) or re.search(r"[\\:\0?#]", shard) or {"", ".."} & set(shard.split("/")):
            raise index.damaged(f"it names the shard {shard!r}, which is not a file in its folder")
    return weight_map
