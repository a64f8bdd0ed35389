"""Show a model's kernels, transfers and memory."""

import argparse

from roost._cli import feed, model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    model.add_arguments(parser)
    feed.add_arguments(parser)


def execute(args: argparse.Namespace) -> None:
    session = model.load(args)
    given = feed.make(session, args) if args.input or args.shape else None
    print(session.explain(given).rstrip())
