"""Calls a function in a copy of a process that has imported a library and has run nothing yet.

That saves the seconds of an import for each figure. The copy pays a little at its first write to each page.
"""

import importlib
import json
import os
import subprocess
import sys
import traceback
from collections.abc import Callable
from functools import cache
from typing import Any

from benchmarks.fresh import ROOT, environment

# What a library's users import, and what it imports by itself when an optimiser is made.
IMPORTS = {"unified_api": ["unified_api", "optax"], "torch": ["torch", "torch._dynamo"]}


@cache
def _original(library: str) -> subprocess.Popen[str]:
    """It ends when its input does, which is when this process ends."""
    command = [sys.executable, "-m", "benchmarks.forking", *IMPORTS[library]]
    return subprocess.Popen(
        command, cwd=ROOT, env=environment(), stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    )


def in_forked_process(library: str, function: Callable[..., Any], *arguments: Any) -> Any:
    """As `in_fresh_process`, for a function that prints nothing."""
    original = _original(library)
    print(json.dumps([function.__module__, function.__name__, arguments]), file=original.stdin, flush=True)
    answer = original.stdout.readline()
    if not answer.strip():
        raise RuntimeError("a forked process failed")
    return json.loads(answer)


def _serve() -> None:
    for request in sys.stdin:
        module, name, arguments = json.loads(request)
        function = getattr(importlib.import_module(module), name)
        if not os.fork():
            try:
                print(json.dumps(function(*arguments)), flush=True)
                os._exit(0)
            except BaseException:
                traceback.print_exc()
                os._exit(1)
        if os.wait()[1]:
            print(flush=True)


if __name__ == "__main__":
    for imported in sys.argv[1:]:
        importlib.import_module(imported)
    _serve()
