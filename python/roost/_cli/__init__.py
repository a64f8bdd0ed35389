"""The `roost` command.

Each subcommand is a module with `add_arguments` and `execute`, which may return an exit status.
"""

import argparse
import importlib
import os
import sys
from collections.abc import Sequence

import roost
from roost._cli import progress

COMMANDS = ("run", "bench", "explain", "compare", "doctor", "exec", "library", "chat", "serve")
INTERRUPTED = 130
READER_GONE = 141


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="roost", description=roost.__doc__)
    parser.add_argument("--version", action="version", version=f"roost {roost.__version__}")
    subparsers = parser.add_subparsers(dest="command", required=True)
    # Only the command that is asked for is imported, so that `exec` starts quickly.
    argv = sys.argv[1:] if argv is None else argv
    names = argv[:1] if argv and argv[0] in COMMANDS else COMMANDS
    commands = {name: importlib.import_module(f"roost._cli.{name}") for name in names}
    for name, command in commands.items():
        summary = command.__doc__
        command.add_arguments(subparsers.add_parser(name, help=summary, description=summary))
    args = parser.parse_args(argv)
    try:
        status: int | None = commands[args.command].execute(args)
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
