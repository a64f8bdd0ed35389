"""The arguments that choose a model and its device."""

import argparse
from typing import get_args

import roost
from roost._session import Precision


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="an ONNX file")
    parser.add_argument("--device", default="auto", help="cpu, cuda or cuda:N (default: the best)")
    parser.add_argument(
        "--precision",
        default="exact",
        choices=get_args(Precision),
        help="what a float32 model may do in matrix products and convolutions (default: exact)",
    )
    parser.add_argument("--threads", type=int, metavar="N", help="CPU threads (default: all)")


def load(args: argparse.Namespace) -> roost.Session:
    return roost.Session(args.model, args.device, args.precision, args.threads)
