"""The kernel timeline, and under it the arena map, along one axis of time."""

import math

import roost
from roost._cli.page.kernels import KINDS, OTHER_KIND, Shown
from roost._cli.page.markup import Content, Markup, tag
from roost._text import duration, quantity

_MOST_TICKS = 8
_MOST_NODES = 6


def chart(profile: roost.Profile, shown: list[list[Shown]]) -> Markup:
    parts = [pair for pair in zip(profile.segments, shown, strict=True) if pair[1]]
    height = max(segment.arena.bytes for segment, _ in parts)
    lanes: dict[str, tuple[Content, Content]] = {
        "ticks": ("", _ticks(profile.seconds)),
        "segments": ("Segments", [_band(*part) for part in parts if part[0].title]),
        "kernels": ("Kernels", [_bar(each) for _, kernels in parts for each in kernels]),
        "arena": (
            ["Arena", tag("small", quantity(height, "B"), class_="top"), tag("small", "0")],
            [_arena(*part, height) for part in parts if part[0].arena.bytes],
        ),
    }
    lanes = {name: lane for name, lane in lanes.items() if lane[1]}
    titles = (tag("div", title, class_=f"lane {name}") for name, (title, _) in lanes.items())
    tracks = (tag("div", content, class_=f"lane {name}") for name, (_, content) in lanes.items())
    return tag(
        "div",
        tag("div", titles, class_="titles"),
        tag("div", tag("div", tracks, id="tracks"), id="viewport"),
        class_="chart",
    )


def legend(kernels: list[Shown], timed: bool) -> Markup:
    entries = []
    for kind in (*KINDS, OTHER_KIND):
        if members := [each for each in kernels if each.kind == kind]:
            share = f", {sum(each.share for each in members):.1%}" if timed else ""
            entries.append(tag("span", tag("i", class_=kind), f"{kind} ({len(members)}{share})"))
    return tag("div", entries, class_="legend")


def _along(first: Shown, last: Shown) -> str:
    """The style sheet chooses between the two scales."""
    scales = {"--": (first.span, last.span), "--even-": (first.place, last.place)}
    return ";".join(
        f"{scale}start:{a.start:.4%};{scale}width:{z.end - a.start:.4%}"
        for scale, (a, z) in scales.items()
    )


def _ticks(seconds: float | None) -> list[Markup]:
    if not seconds:
        return []
    power = 10 ** math.floor(math.log10(seconds / _MOST_TICKS))
    step = next(power * m for m in (1, 2, 5, 10) if seconds / (power * m) <= _MOST_TICKS)
    # The last tick needs room for its label.
    times = [index * step for index in range(math.ceil(0.94 * seconds / step))]
    return [
        tag("span", duration(t) if t else "0", style=f"--start:{t / seconds:.4%}") for t in times
    ]


def _band(segment: roost.Profile.Segment, kernels: list[Shown]) -> Markup:
    title = segment.title + (f" ({segment.runs} times)" if segment.runs > 1 else "")
    style = _along(kernels[0], kernels[-1])
    tip = f"{title}\n{len(kernels)} kernels on {segment.device}"
    return tag("div", tag("span", title), class_="band", style=style, data_tip=tip)


def _bar(shown: Shown) -> Markup:
    kernel = shown.kernel
    costs = [quantity(kernel.bytes, "B"), quantity(kernel.operations, "op")]
    if kernel.seconds is not None:
        times = f" in {shown.runs} launches" if shown.runs > 1 else ""
        costs.insert(0, duration(shown.seconds) + times)
    if kernel.distance:
        bound = "compute" if kernel.compute_bound else "memory"
        costs.append(f"{kernel.distance:.1f}x its {bound} floor")
    more = len(kernel.nodes) - _MOST_NODES
    nodes = [*kernel.nodes[:_MOST_NODES], *([f"and {more} more"] if more > 0 else [])]
    tip = [f"{shown.label}  {kernel.operation}", ", ".join(costs), kernel.description, *nodes]
    return tag(
        "a",
        tag("b", style=f"height:{1 / max(kernel.distance or 1, 1):.1%}"),
        tag("span", shown.ops),
        href=f"#kernel-{shown.label}",
        class_=f"bar {shown.kind}",
        style=_along(shown, shown),
        data_tip="\n".join(tip),
        data_kernels=shown.label,
    )


def _arena(segment: roost.Profile.Segment, kernels: list[Shown], height: int) -> list[Markup]:
    blocks = []
    for temporary in segment.arena.temporaries:
        first, last = kernels[temporary.first_kernel], kernels[temporary.last_kernel]
        place = f"bottom:{temporary.offset / height:.4%};height:{temporary.bytes / height:.4%}"
        tip = (
            f"{quantity(temporary.bytes, 'B')} at offset {temporary.offset:,}\n"
            f"written by {first.label}  {first.kernel.operation}\n"
            f"last read by {last.label}  {last.kernel.operation}"
        )
        blocks.append(
            tag(
                "div",
                class_=f"block {first.kind}",
                style=f"{_along(first, last)};{place}",
                data_tip=tip,
                data_kernels=f"{first.label} {last.label}",
            )
        )
    whole = _along(kernels[0], kernels[-1])
    level = f"bottom:{segment.arena.peak_bytes / height:.4%}"
    return [*blocks, tag("div", class_="peak", style=f"{whole};{level}")]
