"""Numbers, names and tables for people to read."""

from collections.abc import Container, Sequence


def duration(seconds: float) -> str:
    for unit, scale in (("us", 1e6), ("ms", 1e3)):
        if seconds * scale < 999.5:
            return f"{_three_digits(seconds * scale)} {unit}"
    return f"{_three_digits(seconds)} s"


def quantity(value: float, unit: str) -> str:
    """With a decimal prefix: "12.3 MB"."""
    if value < 999.5:
        return f"{value:.0f} {unit}".rstrip()
    prefixes = iter("kMGTPE")
    while value >= 999.5:
        value, prefix = value / 1000, next(prefixes)
    return f"{_three_digits(value)} {prefix}{unit}"


def printable(text: str) -> str:
    """Names come from a model's file, and must not drive the terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def table(rows: Sequence[Sequence[str]], right: Container[int] = ()) -> str:
    """The columns in `right` align to the right."""
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(
            cell.rjust(widths[column]) if column in right else cell.ljust(widths[column])
            for column, cell in enumerate(row)
        ).rstrip()
        for row in rows
    )


def _three_digits(value: float) -> str:
    return f"{value:.{2 if value < 9.995 else 1 if value < 99.95 else 0}f}"
