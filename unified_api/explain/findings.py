"""One thing found out about a gradient: what, where, and what to do."""

from __future__ import annotations

import sys
from typing import NamedTuple

from unified_api.core.graph_picture import name_of as name_of
from unified_api.core.source_lines import SourceLine


class Finding(NamedTuple):
    cause: str
    what: str
    fix: str = ""
    line: SourceLine | None = None
    op_type: str | None = None
    # The position in the tape's history, for the picture.
    position: int | None = None

    def lines(self) -> list[str]:
        return [self.what, *quoted(self.line), *([f"Fix: {self.fix}"] if self.fix else [])]


def location(line: SourceLine) -> str:
    """The file and line; in a notebook the cell, since the kernel's name for it is a file that does not exist."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    cell = shell.compile.format_code_name(line.filename) if shell is not None else None
    return f"{' '.join(cell)}, line {line.number}" if cell else str(line)


def quoted(line: SourceLine | None) -> list[str]:
    """Where a line is, and its source text if that can be had."""
    if line is None:
        return []
    function = "" if line.code.co_name == "<module>" else f", in {line.code.co_name}"
    return [f"  at {location(line)}{function}", *([f"    {line.source}"] if line.source else [])]
