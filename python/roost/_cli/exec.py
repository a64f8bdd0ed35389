"""Run any program with Roost answering its `import onnxruntime` and its libonnxruntime.so."""

import argparse
import json
import os
import re
import shutil
import signal
import sys
from typing import get_args

import roost
from roost import _library
from roost._choices import OutputKind, Precision
from roost._cli import progress, watcher
from roost._errors import Error

STARTUP_FOLDER = os.path.join(os.path.dirname(roost.__file__), "onnxruntime", "_startup")
NOT_FOUND = 127


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device",
        help="auto, or one that `roost doctor` lists, whichever providers the program asks for "
        "(default: follow its providers)",
    )
    parser.add_argument(
        "--precision",
        choices=get_args(Precision),
        help="what float32 models may do in their matmuls and convolutions "
        "(default: as in onnxruntime, tf32 on CUDA and exact elsewhere)",
    )
    parser.add_argument(
        "--outputs",
        default="numpy",
        choices=get_args(OutputKind),
        help="what run returns in Python: arrays, tensors that stay on the device, or tensors only "
        "for large state that the program feeds back (default: numpy)",
    )
    parser.add_argument(
        "--fallback",
        action="store_true",
        help="in Python, give a model that Roost cannot run to the installed onnxruntime, with a "
        "warning",
    )
    parser.add_argument("-m", dest="is_module", action="store_true", help="PROGRAM is a module")
    parser.add_argument("program", metavar="PROGRAM", help="a command, or a Python file")
    parser.add_argument(
        "arguments", metavar="...", nargs=argparse.REMAINDER, help="its own arguments"
    ).required = False


def execute(args: argparse.Namespace) -> int:
    """Becomes the program, so that it starts and ends as it does by itself."""
    # Only the name is checked. Opening a GPU is slow, and the program would do it again.
    if args.device is not None and not re.fullmatch(r"auto|cpu|(cuda|vulkan)(:\d+)?", args.device):
        raise Error(f'unknown device "{args.device}": `roost doctor` lists those that there are')
    if args.is_module or is_python(args.program):
        path = sys.executable
        command = [path, "-m" if args.is_module else "--", args.program]
    elif found := shutil.which(args.program):
        path, command = found, [args.program]
    else:
        progress.note(f'"{args.program}" is no Python file, and no program that can be run')
        return NOT_FOUND
    environment = {
        **os.environ,
        **python_variables(args),
        **library_variables(args),
        "_ROOST_WATCHER": watcher.start(args.program),
    }
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    variables = {name: value for name, value in environment.items() if value is not None}
    os.execve(path, [*command, *args.arguments], variables)


def is_python(program: str) -> bool:
    """Whether `python PROGRAM` is meant: for any file here that does not say otherwise."""
    if program == "-" or program.endswith(".py"):
        return True
    if os.path.isdir(program):
        return os.path.exists(os.path.join(program, "__main__.py"))
    if not os.path.isfile(program):
        return os.path.exists(program)  # A pipe, which can be read only once.
    with open(program, "rb") as file:
        line = file.readline(256)
    return b"python" in line if line.startswith(b"#!") else not line.startswith(b"\x7fELF")


def python_variables(args: argparse.Namespace) -> dict[str, str]:
    settings = {
        name: getattr(args, name) for name in ("device", "precision", "outputs", "fallback")
    }
    return {
        **prepended("PYTHONPATH", STARTUP_FOLDER),
        "_ROOST_PREFIX": sys.prefix,
        "_ROOST_EXEC": json.dumps(settings),
    }


def library_variables(args: argparse.Namespace) -> dict[str, str | None]:
    """Preloading comes before a program's own RPATH, which LD_LIBRARY_PATH does not."""
    if not _library.is_built():
        return {}
    if " " in _library.FOLDER:  # LD_PRELOAD would split there.
        folders, names = zip(*map(os.path.split, _library.PRELOADS), strict=True)
        preloads = prepended("LD_LIBRARY_PATH", *folders) | prepended("LD_PRELOAD", *names)
    else:
        preloads = prepended("LD_PRELOAD", *_library.PRELOADS)
    return {
        **preloads,
        # AddressSanitizer wants to be loaded first, but these replace no allocator.
        **prepended("ASAN_OPTIONS", "verify_asan_link_order=0"),
        "_ROOST_DEVICE": args.device,
        "_ROOST_PRECISION": args.precision,
        "_ROOST_PACKAGES": ":".join(folder for folder in sys.path if folder.endswith("-packages")),
    }


def prepended(name: str, *items: str) -> dict[str, str]:
    return {name: ":".join(filter(None, [*items, os.environ.get(name)]))}
