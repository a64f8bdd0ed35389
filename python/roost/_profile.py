"""What a run does with one feed, and what that costs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from roost._text import duration, quantity, table

_MOST_NODES = 2


@dataclass(frozen=True)
class Profile:
    """What `Session.profile` returns. Printed, it is a table of the kernels, the slowest first."""

    @dataclass(frozen=True)
    class Input:
        name: str
        dtype: np.dtype[Any]
        shape: tuple[int, ...]
        symbolic_shape: str
        """The shapes that the plan serves, such as "[s0, 3]"."""
        fixed: bool
        """Other elements get another plan."""

    @dataclass(frozen=True)
    class Kernel:
        operation: str
        """What it computes, and the result's dtype and shape."""
        description: str
        """How the back end does it."""
        nodes: tuple[str, ...]
        """The model's nodes that it computes."""
        bytes: int
        """What it reads and writes, with each element counted once."""
        operations: int
        """A multiply-add counts as two, and any other function of an element as one."""
        seconds: float | None
        """For one launch. None if the profile is not timed, or the back end cannot time kernels."""
        floor_seconds: float | None
        """The time that the roofline allows."""
        compute_bound: bool
        """Whether the operations set that floor, and not the bytes."""
        distance: float | None
        """How many times its floor it takes."""

    @dataclass(frozen=True)
    class Temporary:
        """A result that lies in the arena between two kernels of a segment, both included."""

        offset: int
        bytes: int
        first_kernel: int
        last_kernel: int

    @dataclass(frozen=True)
    class Arena:
        bytes: int
        peak_bytes: int
        """The most that is live at once, which no packing can beat."""
        temporaries: tuple[Profile.Temporary, ...]

    @dataclass(frozen=True)
    class Segment:
        """Kernels that run with no word from the host, as they first ran."""

        title: str
        """Empty if it is the whole model."""
        device: str
        runs: int
        inputs: tuple[Profile.Input, ...]
        growing_inputs: int
        """How many of the inputs are KV caches, appended in place when they are fed back."""
        guards: tuple[str, ...]
        """A feed that fails one gets another plan."""
        kernels: tuple[Profile.Kernel, ...]
        arena: Profile.Arena
        weight_bytes: int

    @dataclass(frozen=True)
    class Transfer:
        """A tensor that crosses between devices, or that the host reads where it lies."""

        name: str
        """Empty for the weights, which cross once and not in each run."""
        source: str
        destination: str
        bytes: int
        reason: str
        count: int
        position: int
        """How many segments came before it first took place."""

    @dataclass(frozen=True)
    class HostNode:
        """A node that the host runs between segments."""

        label: str
        count: int
        position: int

    @dataclass(frozen=True)
    class Roofline:
        """Measured on the device: a large copy, and a large GEMM of each type, by its name."""

        bytes_per_second: float
        operations_per_second: dict[str, float]

    device: str
    segments: tuple[Segment, ...]
    transfers: tuple[Transfer, ...]
    host_nodes: tuple[HostNode, ...]
    roofline: Roofline | None
    seconds: float | None
    """The time in all kernels of one run, if all were timed. The host's work is not in it."""

    def __str__(self) -> str:
        return kernel_table(self)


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
    peaks = roofline.operations_per_second.items()
    rates = [f"{quantity(rate, 'op/s')} in {dtype}" for dtype, rate in peaks]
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
        f"{kernel.operation}  ({kernel.description})" + (nodes and f"  <- {nodes}"),
    ]
