"""The `roost` command.

Each subcommand is a module with `add_arguments` and `execute`, which may return an exit status.
"""

import argparse
import os
import sys
from collections.abc import Sequence

import roost
from roost._cli import bench, compare, doctor, exec, explain, progress, run, serve

COMMANDS = {
    "run": run,
    "bench": bench,
    "explain": explain,
    "compare": compare,
    "doctor": doctor,
    "exec": exec,
    "serve": serve,
}
INTERRUPTED = 130
READER_GONE = 141


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="roost", description=roost.__doc__)
    parser.add_argument("--version", action="version", version=f"roost {roost.__version__}")
    subparsers = parser.add_subparsers(dest="command", required=True)
    for name, command in COMMANDS.items():
        summary = command.__doc__
        command.add_arguments(subparsers.add_parser(name, help=summary, description=summary))
    args = parser.parse_args(argv)
    try:
        status: int | None = COMMANDS[args.command].execute(args)
        sys.stdout.flush()
        return status or 0
    except BrokenPipeError:  # As under `| head`. Python would flush again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return READER_GONE
    except (roost.Error, OSError, MemoryError) as error:
        progress.note(str(error))
        return 1
    except KeyboardInterrupt:
        return INTERRUPTED
