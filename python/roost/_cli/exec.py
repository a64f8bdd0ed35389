"""Run a Python program with Roost answering its `import onnxruntime`."""

import argparse
import json
import os
import sys
from pathlib import Path
from typing import get_args

import roost
from roost._choices import OutputKind

STARTUP_FOLDER = Path(roost.__file__).parent / "onnxruntime" / "_startup"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device",
        help="auto, or one that `roost doctor` lists, whichever providers the program asks for "
        "(default: follow its providers)",
    )
    parser.add_argument(
        "--outputs",
        default="numpy",
        choices=get_args(OutputKind),
        help="what run returns: arrays, tensors that stay on the device, or tensors only for "
        "large state that the program feeds back (default: numpy)",
    )
    parser.add_argument(
        "--fallback",
        action="store_true",
        help="give a model that Roost cannot run to the installed onnxruntime, with a warning",
    )
    parser.add_argument("-m", dest="is_module", action="store_true", help="PROGRAM is a module")
    parser.add_argument("program", metavar="PROGRAM", help="a Python file")
    parser.add_argument(
        "arguments", metavar="...", nargs=argparse.REMAINDER, help="its own arguments"
    ).required = False


def execute(args: argparse.Namespace) -> None:
    """Becomes a new interpreter, so that the program starts and ends as it does under `python`."""
    if args.device is not None:
        roost.device(args.device)
    settings = {
        "prefix": sys.prefix,
        "device": args.device,
        "outputs": args.outputs,
        "fallback": args.fallback,
    }
    folders = [str(STARTUP_FOLDER), os.environ.get("PYTHONPATH", "")]
    environment = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(filter(None, folders)),
        "_ROOST_EXEC": json.dumps(settings),
    }
    command = [sys.executable, "-m" if args.is_module else "--", args.program, *args.arguments]
    os.execve(sys.executable, command, environment)
