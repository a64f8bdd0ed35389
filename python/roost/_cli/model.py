"""The arguments that choose a model and its device."""

import argparse
from pathlib import Path
from typing import get_args

import roost
from roost import _hub
from roost._choices import Precision
from roost._cli import progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", metavar="MODEL", help="an ONNX file, or hf://owner/repo[@revision]/file"
    )
    add_device_arguments(parser)
    parser.add_argument(
        "--precision",
        default="exact",
        choices=get_args(Precision),
        help="what a float32 model may do in matmuls and convolutions (default: exact)",
    )


def add_device_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device", default="auto", help="one that `roost doctor` lists (default: the best)"
    )
    parser.add_argument("--threads", type=int, metavar="N", help="CPU threads (default: all)")


def locate(model: str) -> Path:
    """The file that MODEL stands for, which is downloaded if it is on the hub."""
    return _hub.download(model) if model.startswith(_hub.SCHEME) else Path(model)


def load(args: argparse.Namespace, path: Path) -> roost.Session:
    with progress.stage("Loading the model"):
        return roost.Session(path, args.device, args.precision, args.threads)


def is_folder(model: str) -> bool:
    return not model.endswith(".onnx") if model.startswith(_hub.SCHEME) else Path(model).is_dir()


def load_language_model(
    args: argparse.Namespace, model: str, max_streams: int
) -> roost.LanguageModel:
    path = _hub.download_language_model(model) if model.startswith(_hub.SCHEME) else model
    with progress.stage("Loading the model"):
        return roost.LanguageModel(
            path,
            args.device,
            threads=args.threads,
            max_streams=max_streams,
            cache_bytes=args.cache_bytes,
        )
