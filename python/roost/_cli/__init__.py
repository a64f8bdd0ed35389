"""The `roost` command.

Each subcommand is a module with `add_arguments` and `execute`, which may return an exit status.
"""

import argparse
import sys
from collections.abc import Sequence

import roost
from roost._cli import explain, run

COMMANDS = {"run": run, "explain": explain}
INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="roost", description=roost.__doc__)
    parser.add_argument("--version", action="version", version=f"roost {roost.__version__}")
    subparsers = parser.add_subparsers(dest="command", required=True)
    for name, command in COMMANDS.items():
        summary = command.__doc__
        command.add_arguments(subparsers.add_parser(name, help=summary, description=summary))
    args = parser.parse_args(argv)
    try:
        return COMMANDS[args.command].execute(args) or 0
    except (roost.Error, OSError, MemoryError) as error:
        print(f"roost: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return INTERRUPTED
