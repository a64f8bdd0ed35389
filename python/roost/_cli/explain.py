"""Show a model's placement, fused kernels, transfers and memory."""

import argparse
from pathlib import Path
from typing import Any

from roost._cli import feed, model, overwriting, page, progress, report
from roost._text import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    model.add_arguments(parser)
    feed.add_arguments(parser)
    parser.add_argument(
        "--html",
        metavar="FILE.html",
        help="time the kernels, and write one page with their timeline and the arena map",
    )
    report.add_arguments(
        parser,
        "roost explain model.onnx    # assumes 1 for a dynamic first axis, and 64 for others",
        "roost explain model.onnx --shape batch_size=8 --html model.html",
    )


def execute(args: argparse.Namespace) -> None:
    path = model.locate(args.model)
    session = model.load(args, path)
    overwriting.refuse("--html", args, path, session)
    given = feed.make(session, args) if args.input or args.shape else None
    # Also where it is not printed: if the assumed shapes do not suit, its error says so.
    with progress.stage("Compiling"):
        text = session.explain(given)
    if not args.html and not args.json:
        report.print_text(text.rstrip())
        return

    inputs: dict[str, Any] = session._core.assumed_feed() if given is None else given
    with progress.stage("Tuning and timing the kernels" if args.html else "Profiling"):
        profile = session.profile(inputs, timed=bool(args.html))
    shapes = feed.describe(inputs)
    if args.html:
        Path(args.html).write_text(page.render(profile, args.model, shapes), encoding="utf-8")
    if args.json:
        report.print_json({"inputs": shapes, "assumed": given is None, "profile": profile})
    else:
        report.print_text(f"Wrote {printable(args.html)}")
