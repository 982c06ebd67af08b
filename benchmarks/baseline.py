"""Another checkout of the library, loaded beside this one so that the two can take turns in one process."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

# The environment carries the path, so that new processes have it too.
VARIABLE = "UA_BENCHMARK_BASELINE"

_modules: dict[str, ModuleType] = {}


def _exchange(incoming: dict[str, ModuleType]) -> dict[str, ModuleType]:
    outgoing = {name: sys.modules.pop(name) for name in list(sys.modules) if name.split(".")[0] == "unified_api"}
    sys.modules.update(incoming)
    return outgoing


@contextmanager
def imported() -> Iterator[None]:
    """Inside, `import unified_api` gives the baseline, as do the imports that it makes late."""
    global _modules
    checkout = Path(os.environ[VARIABLE]).resolve()
    if not (checkout / "unified_api" / "__init__.py").exists():
        raise FileNotFoundError(f"{checkout} is not a checkout of the library")
    ours = _exchange(_modules)
    sys.path.insert(0, str(checkout))
    try:
        yield
    finally:
        sys.path.remove(str(checkout))
        _modules = _exchange(ours)
