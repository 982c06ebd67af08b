"""One record per op, a file per family. Every test that goes through all ops reads `RECORDS`."""

import importlib
import pkgutil

from tests.op_table.record import RECORDS

__all__ = ["RECORDS"]

for _family in pkgutil.iter_modules(__path__):
    if not _family.name.startswith("test_"):
        importlib.import_module(f"{__name__}.{_family.name}")
