"""One thing found out about a gradient: what, where, and what to do."""

from __future__ import annotations

import sys
from typing import NamedTuple

from unified_api.core.op import Op
from unified_api.core.source_lines import SourceLine


class Finding(NamedTuple):
    cause: str
    what: str
    fix: str = ""
    site: SourceLine | None = None
    op_type: str | None = None
    # The position in the tape's history, for the picture.
    position: int | None = None

    def lines(self) -> list[str]:
        return [self.what, *quoted(self.site), *([f"Fix: {self.fix}"] if self.fix else [])]


def location(site: SourceLine) -> str:
    """The file and line; in a notebook the cell, since the kernel's name for it is a file that does not exist."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    cell = shell.compile.format_code_name(site.filename) if shell is not None else None
    return f"{' '.join(cell)}, line {site.line}" if cell else str(site)


def quoted(site: SourceLine | None) -> list[str]:
    """A place, and its source text if that can be had."""
    if site is None:
        return []
    function = "" if site.code.co_name == "<module>" else f", in {site.code.co_name}"
    return [f"  at {location(site)}{function}", *([f"    {site.source}"] if site.source else [])]


def name_of(op: Op) -> str:
    """The op's type, or the name of the user's function that it stands for."""
    return str(op.attrs["name"]) if op.type == "CustomGradient" else op.type or "an op recorded by hand"
