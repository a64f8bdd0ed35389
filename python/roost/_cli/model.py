"""The arguments that choose a model and its device."""

import argparse
from pathlib import Path
from typing import get_args

import roost
from roost._choices import Precision
from roost._cli import hub, progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", metavar="MODEL", help="an ONNX file, or hf://owner/repo[@revision]/file"
    )
    parser.add_argument(
        "--device", default="auto", help="one that `roost doctor` lists (default: the best)"
    )
    parser.add_argument(
        "--precision",
        default="exact",
        choices=get_args(Precision),
        help="what a float32 model may do in matmuls and convolutions (default: exact)",
    )
    parser.add_argument("--threads", type=int, metavar="N", help="CPU threads (default: all)")


def locate(model: str) -> Path:
    """The file that MODEL stands for, which is downloaded if it is on the hub."""
    return hub.download(model) if model.startswith(hub.SCHEME) else Path(model)


def load(args: argparse.Namespace, path: Path) -> roost.Session:
    with progress.stage("Loading the model"):
        return roost.Session(path, args.device, args.precision, args.threads)
