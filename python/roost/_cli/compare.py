"""Compare a model's outputs with onnxruntime's or another device's."""

import argparse
from pathlib import Path
from typing import Any

import roost
from roost._cli import divergence, engines, feed, model, progress, report
from roost._cli.difference import Judge
from roost._text import printable, table

DIVERGED = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    model.add_arguments(parser)
    feed.add_arguments(parser)
    parser.add_argument(
        "--against",
        default=engines.ONNXRUNTIME,
        metavar="REFERENCE",
        help="onnxruntime on the CPU (the default), or a device, which runs at exact precision",
    )
    parser.add_argument(
        "--tolerance",
        type=report.positive(float),
        metavar="E",
        help="the relative error that floats may have (default: 1e-4, and 1e-2 for float16 or "
        "with a lower --precision); integers must be equal",
    )
    report.add_arguments(
        parser,
        f"roost compare model.onnx --input feed.npz    # exits with {DIVERGED} if they differ",
        "roost compare model.onnx --device cuda --precision float16 --against cpu",
    )


def execute(args: argparse.Namespace) -> int:
    path = model.locate(args.model)
    session = model.load(args, path)
    inputs = feed.make(session, args)
    judge = Judge(args.tolerance, args.precision)
    names = [output.name for output in session.outputs]
    with progress.stage(f"Running on {session.device}"):
        results = engines.of_session(session)(inputs, names)
    with progress.stage("Running the reference"):
        expected = engines.reference(args.against, path)(inputs, names)
    outputs = {name: judge.values(results[name], expected[name]) for name in names}
    agree = all(difference.agrees for difference in outputs.values())
    culprit = None if agree else _search(args, path, inputs, judge)

    if args.json:
        sides = {"device": session.device.name, "against": args.against}
        report.print_json(sides | {"agree": agree, "outputs": outputs, "divergence": culprit})
    else:
        rows = [[name, "ok" if d.agrees else "DIFFERS", d.summary] for name, d in outputs.items()]
        verb = "agrees with" if agree else "differs from"
        report.print_text(f"Roost on {session.device} {verb} {args.against}.\n{table(rows)}")
        if culprit:
            report.print_text(_describe(culprit))
    return 0 if agree else DIVERGED


def _search(
    args: argparse.Namespace, path: Path, inputs: dict[str, Any], judge: Judge
) -> divergence.Divergence | None:
    """The verdict on the outputs stands if this fails, so a failure is only noted."""
    try:
        with divergence.opened_up(path) as (copy, results):
            tested = engines.of_session(model.load(args, copy))
            with progress.stage("Looking for the first node that diverges"):
                reference = engines.reference(args.against, copy)
                found = divergence.first(results, tested, reference, inputs, judge)
    except (roost.Error, OSError) as error:
        progress.note(f"cannot tell which node diverges first: {error}")
        return None
    if found is None:
        progress.note("no node diverges when its result is asked for")
    return found


def _describe(culprit: divergence.Divergence) -> str:
    lines = [
        "",
        f'The first node that diverges is "{culprit.node}" ({culprit.op}).',
        f'Its output "{culprit.output}": {culprit.difference.summary}',
    ]
    if culprit.only_fused:
        lines += [
            "It agrees when every result is an output, so the cause is a fusion or a rewrite."
        ]
    return "\n".join(map(printable, lines))
