"""Turns a jaxpr into a graph of our own ops. Importing this package fills the table of primitives."""

import importlib
import pkgutil

for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")
