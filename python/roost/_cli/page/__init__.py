"""A profile as one HTML page, which loads nothing else."""

from importlib import resources
from typing import Any

import roost
from roost._cli.page import chart, tables
from roost._cli.page.kernels import Shown, by_segment
from roost._cli.page.markup import Content, Markup, join, tag
from roost._profile import ceilings_of
from roost._text import duration, printable, quantity

_HEAD = Markup(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    '<meta http-equiv="Content-Security-Policy" '
    "content=\"default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'\">"
)
_MOST_INPUTS = 6


def render(profile: roost.Profile, model: str, shapes: dict[str, Any]) -> str:
    model = printable(model)
    segments = by_segment(profile)
    kernels = [each for segment in segments for each in segment]
    body = [
        _header(profile, model, shapes),
        _figures(profile, kernels),
        [_timeline(profile, segments, kernels)] if kernels else [],
        _section(
            "Transfers",
            "Outputs stay where they are until they are read.",
            tables.transfers(profile),
        ),
        [_section("Kernels", "Click a heading to sort.", tables.kernels(kernels))]
        if kernels
        else [],
        _section("Plans", _plans_note(profile), tables.plans(profile)),
        tag("div", id="tip", hidden=""),
        tag("script", _asset("page.js")),
    ]
    head = tag("head", _HEAD, tag("title", f"{model} - Roost"), tag("style", _asset("page.css")))
    return f"<!doctype html>\n{tag('html', head, tag('body', body), lang='en')}\n"


def _asset(name: str) -> Markup:
    return Markup(resources.files(__name__).joinpath(name).read_text(encoding="utf-8"))


def _section(title: str, note: str, *content: Content) -> Markup:
    return tag("section", tag("h2", title), tag("p", note, class_="note"), content)


def _header(profile: roost.Profile, model: str, shapes: dict[str, Any]) -> Markup:
    inputs = [tag("code", f"{name} {shape}") for name, shape in shapes.items()]
    if len(inputs) > _MOST_INPUTS:
        inputs[_MOST_INPUTS:] = [join(f"and {len(inputs) - _MOST_INPUTS} more")]
    where = tag("span", f"Roost {roost.__version__} on ", tag("strong", profile.device))
    return tag("header", tag("h1", model), tag("p", where, inputs))


def _figures(profile: roost.Profile, kernels: list[Shown]) -> Markup:
    segments = profile.segments
    nodes = len({node for each in kernels for node in each.kernel.nodes})
    floor = sum((each.kernel.floor_seconds or 0) * each.runs for each in kernels)
    arena = sum(segment.arena.bytes for segment in segments)
    peak = sum(segment.arena.peak_bytes for segment in segments)
    weights = sum(segment.weight_bytes for segment in segments)
    moves = [each for each in profile.transfers if each.name and each.source != each.destination]
    figures = [
        ("Kernel time", duration(profile.seconds), f"roofline: {duration(floor)}")
        if profile.seconds
        else ("Kernel time", "none", "no kernel was timed"),
        ("Kernels", str(len(kernels)), f"from {nodes} nodes"),
        (
            "Weights",
            quantity(weights, "B"),
            "resident" if len(segments) < 2 else "summed over segments",
        ),
        ("Arena", quantity(arena, "B"), f"for a peak of {quantity(peak, 'B')} live"),
        (
            "Transfers",
            quantity(sum(each.bytes * each.count for each in moves), "B"),
            f"{sum(each.count for each in moves)} in each run",
        ),
    ]
    tiles = (
        tag("div", tag("dt", name), tag("dd", value), tag("dd", note))
        for name, value, note in figures
    )
    return tag("dl", tiles, class_="figures")


def _timeline(profile: roost.Profile, segments: list[list[Shown]], kernels: list[Shown]) -> Markup:
    note = "Kernels are shown in order, with equal widths. "
    if profile.seconds:
        ceilings = f" ({ceilings_of(profile.roofline)})" if profile.roofline else ""
        note = f"A kernel is filled as far as it reaches the measured roofline{ceilings}. "
    note += "Each block in the arena is a result, from its writer to its last reader. "
    note += "The dashed line is the peak of live bytes."
    zoom = Markup('<input id="zoom" type="range" min="0" max="6" step="0.25" value="0">')
    even = tag("label", Markup('<input id="even" type="checkbox">'), "Equal widths")
    timed = bool(profile.seconds)
    controls = [chart.legend(kernels, timed), even if timed else "", tag("label", "Zoom", zoom)]
    return _section(
        "Timeline and arena",
        note,
        tag("div", controls, class_="controls"),
        chart.chart(profile, segments),
    )


def _plans_note(profile: roost.Profile) -> str:
    hosted = ", ".join(node.label for node in profile.host_nodes)
    note = "A feed that fails a guard gets another plan."
    return f"{note} Between segments, the host runs {hosted}." if hosted else note
