"""Rewrites the tables of docs/operators.md from the registry of the Roost that is built."""

from pathlib import Path

from roost import _core

PAGE = Path(__file__).parents[1] / "docs" / "operators.md"
HEADING = "## Supported ops\n"

if __name__ == "__main__":
    introduction, _ = PAGE.read_text().split(HEADING)
    PAGE.write_text(introduction + HEADING + _core.operator_tables())
