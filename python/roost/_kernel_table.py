"""A profile's kernels as a table."""

from __future__ import annotations

from typing import TYPE_CHECKING

from roost._text import duration, printable, quantity, table

if TYPE_CHECKING:
    from roost._profile import Profile

_MOST_NODES = 2


def kernel_table(profile: Profile, most: int | None = None) -> str:
    """The slowest first, with all of a segment's runs counted."""
    timed = [
        ((kernel.seconds or 0) * segment.runs, label_of(profile, number, index), kernel)
        for number, segment in enumerate(profile.segments)
        for index, kernel in enumerate(segment.kernels)
    ]
    timed.sort(key=lambda entry: -entry[0])
    shown, hidden = (timed, []) if most is None else (timed[:most], timed[most:])
    rows = [["#", "time", "share", "bytes", "ops", "/ floor", "bound", "kernel"]]
    rows += [[label, *_cells(kernel, seconds, profile)] for seconds, label, kernel in shown]
    lines = [table(rows, right=range(6))]
    if hidden:
        rest = sum(seconds for seconds, _, _ in hidden)
        lines.append(f"and {len(hidden)} more" + (f", in {duration(rest)}" if rest else ""))
    total = "not timed" if profile.seconds is None else duration(profile.seconds)
    lines.append(f"Kernels: {len(timed)} on {profile.device}, {total}")
    if profile.roofline:
        lines.append(f"Roofline: {ceilings_of(profile.roofline)}")
    return "\n".join(lines)


def label_of(profile: Profile, segment: int, kernel: int) -> str:
    """As explain numbers them: segments from 1, and their kernels from 0."""
    return f"{segment + 1}.{kernel}" if profile.segments[segment].title else str(kernel)


def ceilings_of(roofline: Profile.Roofline) -> str:
    products = roofline.operations_per_second.items()
    rates = [f"{quantity(rate, 'op/s')} in {dtype}" for dtype, rate in products]
    return ", ".join([quantity(roofline.bytes_per_second, "B/s"), *rates])


def _cells(kernel: Profile.Kernel, seconds: float, profile: Profile) -> list[str]:
    nodes = ", ".join(kernel.nodes[:_MOST_NODES]) + (", ..." if kernel.nodes[_MOST_NODES:] else "")
    is_timed = kernel.seconds is not None
    return [
        duration(seconds) if is_timed else "-",
        f"{seconds / profile.seconds:.1%}" if profile.seconds else "-",
        quantity(kernel.bytes, "B"),
        quantity(kernel.operations, ""),
        "-" if kernel.distance is None else f"{kernel.distance:.1f}x",
        ("compute" if kernel.compute_bound else "memory") if is_timed else "-",
        printable(f"{kernel.operation}  ({kernel.description})" + (nodes and f"  <- {nodes}")),
    ]
