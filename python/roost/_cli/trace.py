"""A profile in the Trace Event format, which Perfetto and chrome://tracing open."""

from typing import Any

import roost
from roost._cli.timeline import lay_out, live_bytes

_TRACK = {"pid": 1, "tid": 1}


def events(profile: roost.Profile) -> dict[str, Any]:
    """The kernels end to end under their segments, and a counter of the arena's live bytes."""
    if profile.seconds is None:
        raise roost.Error(f"there is no trace, because {profile.device} cannot time its kernels")
    found: list[dict[str, Any]] = [
        {"ph": "M", "name": "process_name", **_TRACK, "args": {"name": f"Roost {profile.device}"}},
        {"ph": "M", "name": "thread_name", **_TRACK, "args": {"name": "kernels"}},
    ]
    for segment, spans in zip(profile.segments, lay_out(profile), strict=True):
        if segment.title and spans:
            details = {"runs": segment.runs, "device": segment.device}
            found.append(_slice(segment.title, "segment", spans[0].start, spans[-1].end, details))
        for kernel, span, live in zip(segment.kernels, spans, live_bytes(segment), strict=True):
            details = {
                "kernel": kernel.description,
                "nodes": ", ".join(kernel.nodes),
                "launches": segment.runs,
                "bytes": kernel.bytes,
                "operations": kernel.operations,
                "time / floor": kernel.distance,
            }
            found.append(_slice(kernel.operation, "kernel", span.start, span.end, details))
            counter = {"name": "arena", "ts": _microseconds(span.start)}
            found.append({"ph": "C", **counter, **_TRACK, "args": {"live bytes": live}})
    return {"traceEvents": found, "displayTimeUnit": "ns"}


def _slice(name: str, kind: str, start: float, end: float, args: dict[str, Any]) -> dict[str, Any]:
    begin = _microseconds(start)
    span = {"ts": begin, "dur": round(_microseconds(end) - begin, 3)}
    return {"ph": "X", "name": name, "cat": kind, **span, **_TRACK, "args": args}


def _microseconds(seconds: float) -> float:
    """In whole nanoseconds, as Perfetto keeps them: it drops slices that overlap by rounding."""
    return round(seconds * 1e6, 3)
