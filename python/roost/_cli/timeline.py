"""A profile along time, for the trace and for the page."""

import itertools
from typing import NamedTuple

import roost


class Span(NamedTuple):
    start: float
    end: float


def lay_out(profile: roost.Profile) -> list[list[Span]]:
    """The seconds of each segment's kernels, end to end. A span holds all of its launches."""
    now, segments = 0.0, []
    for segment in profile.segments:
        spans = []
        for kernel in segment.kernels:
            spans.append(Span(now, now + (kernel.seconds or 0) * segment.runs))
            now = spans[-1].end
        segments.append(spans)
    return segments


def live_bytes(segment: roost.Profile.Segment) -> list[int]:
    """What the arena holds during each kernel."""
    changes = [0] * (len(segment.kernels) + 1)
    for temporary in segment.arena.temporaries:
        changes[temporary.first_kernel] += temporary.bytes
        changes[temporary.last_kernel + 1] -= temporary.bytes
    return list(itertools.accumulate(changes[:-1]))
