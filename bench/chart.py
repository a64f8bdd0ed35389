"""Draws docs/encoders.svg from the encoders' table in docs/performance.md: python chart.py"""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"
SERIES = {
    "Roost": "#1a7f64",
    "PyTorch, compile + graph": "#8c959f",
    "PyTorch, eager + graph": "#c8cfd6",
}
WIDTH, LEFT, RIGHT, TOP, BAR, GAP = 760, 130, 70, 64, 13, 14


def read_table(page: str) -> dict[str, dict[str, float]]:
    """Milliseconds by row and then by series."""
    table = re.search(r"^\| Row \| Roost \| PyTorch, eager.*?\n\n", page, re.M | re.S)
    if table is None:
        raise SystemExit("docs/performance.md has no table of the encoders")
    header, _, *rows = (
        [cell.strip() for cell in line.strip("|").split("|")]
        for line in table[0].split("\n")
        if line
    )
    return {row[0]: {name: float(row[header.index(name)]) for name in SERIES} for row in rows}


def shapes(rows: dict[str, dict[str, float]], height: int) -> Iterator[str]:
    yield f'<rect width="{WIDTH}" height="{height}" fill="white"/>'
    title = "Milliseconds on an H100 in float16, each row to its own scale. Shorter is better."
    yield f'<text x="{LEFT}" y="20" font-weight="bold">{title}</text>'
    x = LEFT
    for name, colour in SERIES.items():
        yield f'<rect x="{x}" y="33" width="11" height="11" fill="{colour}"/>'
        yield f'<text x="{x + 16}" y="43">{name}</text>'
        x += 40 + 7 * len(name)
    y = TOP
    for label, times in rows.items():
        yield f'<text x="{LEFT - 10}" y="{y + 2 * BAR - 2}" text-anchor="end">{label}</text>'
        for name, colour in SERIES.items():
            length = (WIDTH - LEFT - RIGHT) * times[name] / max(times.values())
            size = f'width="{length:.0f}" height="{BAR - 1}"'
            yield f'<rect x="{LEFT}" y="{y}" {size} fill="{colour}"/>'
            yield f'<text x="{LEFT + length + 5:.0f}" y="{y + BAR - 3}">{times[name]:.3f}</text>'
            y += BAR
        y += GAP


def main() -> None:
    rows = read_table((DOCS / "performance.md").read_text())
    height = TOP + len(rows) * (len(SERIES) * BAR + GAP)
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
        'font-family="sans-serif" font-size="12" fill="#1f2328">'
    )
    (DOCS / "encoders.svg").write_text("\n".join([opening, *shapes(rows, height), "</svg>\n"]))


if __name__ == "__main__":
    main()
