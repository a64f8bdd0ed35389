"""The page's tables: kernels, transfers and plans."""

from collections.abc import Iterable, Sequence

import roost
from roost._cli.page.kernels import Shown
from roost._cli.page.markup import Content, Markup, tag
from roost._text import duration, quantity


def kernels(shown: list[Shown]) -> Markup:
    heads = ["#", "Time", "Share", "Bytes", "Operations", "Time / floor"]
    widest = max(each.share for each in shown)
    rows = [_kernel_row(position, each, widest) for position, each in enumerate(shown)]
    sorters = [tag("th", tag("button", head), class_="number") for head in heads]
    return _table([*sorters, tag("th", "Kernel"), tag("th", "Source nodes")], rows, id="kernels")


def transfers(profile: roost.Profile) -> Markup:
    if not profile.transfers:
        return tag("p", "None: all that a run needs is on ", profile.device, " already.")
    rows = [
        tag(
            "tr",
            tag("td", tag("code", each.name) if each.name else "weights"),
            tag("td", _route_of(each)),
            _number(quantity(each.bytes, "B"), each.bytes),
            tag("td", f"{each.count} in each run" if each.name else "once"),
            tag("td", each.reason),
        )
        for each in profile.transfers
    ]
    heads = [tag("th", head) for head in ("Tensor", "Route", "How often", "Reason")]
    heads.insert(2, tag("th", "Bytes", class_="number"))
    return _table(heads, rows)


def plans(profile: roost.Profile) -> Markup:
    rows = [_plan_row(number, segment) for number, segment in enumerate(profile.segments, 1)]
    heads = [tag("th", head) for head in ("Segment", "Device", "Inputs", "Guards")]
    heads += [tag("th", head, class_="number") for head in ("Weights", "Arena", "Peak")]
    return _table(heads, rows)


def _table(heads: Sequence[Markup], rows: Sequence[Markup], **attributes: str) -> Markup:
    table = tag("table", tag("thead", tag("tr", heads)), tag("tbody", rows), **attributes)
    return tag("div", table, class_="scrolls")


def _number(text: Content, value: float) -> Markup:
    return tag("td", text, class_="number", data_value=value)


def _lines(lines: Iterable[str], most: int) -> Content:
    """Those beyond the first few are folded away."""
    items = [tag("div", tag("code", line)) for line in lines]
    if len(items) <= most + 1:
        return items
    return [items[:most], tag("details", tag("summary", f"{len(items) - most} more"), items[most:])]


def _kernel_row(position: int, shown: Shown, widest: float) -> Markup:
    kernel = shown.kernel
    timed = kernel.seconds is not None
    meter = tag("u", tag("i", class_=shown.kind, style=f"width:{shown.share / widest:.0%}"))
    bound = tag("small", "compute" if kernel.compute_bound else "memory")
    return tag(
        "tr",
        _number(shown.label, -position),
        _number(duration(shown.seconds) if timed else "", shown.seconds),
        _number([f"{shown.share:.1%}", meter] if timed else "", shown.share),
        _number(quantity(kernel.bytes, "B"), kernel.bytes),
        _number(quantity(kernel.operations, ""), kernel.operations),
        _number(
            [f"{kernel.distance:.1f}x", bound] if kernel.distance else "", kernel.distance or 0
        ),
        tag("td", kernel.operation, tag("small", kernel.description)),
        tag("td", _lines(kernel.nodes, 1)),
        id=f"kernel-{shown.label}",
    )


def _route_of(transfer: roost.Profile.Transfer) -> str:
    if transfer.source == transfer.destination:
        return f"read on {transfer.source}"
    return f"{transfer.source} \N{RIGHTWARDS ARROW} {transfer.destination}"


def _plan_row(number: int, segment: roost.Profile.Segment) -> Markup:
    inputs = (
        f"{each.name}: {each.dtype} {each.symbolic_shape}" + (", by value" if each.fixed else "")
        for each in segment.inputs
    )
    growing = f"{segment.growing_inputs} are appended in place when they are fed back"
    sizes = (segment.weight_bytes, segment.arena.bytes, segment.arena.peak_bytes)
    return tag(
        "tr",
        tag("td", f"{number}: {segment.title}" if segment.title else "The whole model"),
        tag("td", segment.device, class_="whole"),
        tag("td", _lines(inputs, 4), tag("small", growing) if segment.growing_inputs else ""),
        tag("td", _lines(segment.guards, 4) or "none", class_="guards"),
        (_number(quantity(size, "B"), size) for size in sizes),
    )
