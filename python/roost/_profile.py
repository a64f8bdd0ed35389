"""What a run does with one feed, and what that costs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from roost._kernel_table import kernel_table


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
        """How many of the inputs grow in place when they are fed back."""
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
        """Measured on the device: a large copy, and a large product of each type, by its name."""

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
