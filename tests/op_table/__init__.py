"""One record per op, a file per family. Every test that goes through all ops reads `RECORDS`."""

import importlib
import pkgutil

from tests.op_table.record import RECORDS

__all__ = ["FAMILY_OF", "RECORDS"]

# By the name of each record, that of its file.
FAMILY_OF = {}

for _family in pkgutil.iter_modules(__path__):
    if not _family.name.startswith("test_"):
        importlib.import_module(f"{__name__}.{_family.name}")
        FAMILY_OF.update({record.name: _family.name for record in RECORDS[len(FAMILY_OF) :]})
