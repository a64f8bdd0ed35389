"""Serve models over HTTP and gRPC, with KServe v2, and language models with OpenAI's API."""

import argparse
import contextlib
import logging
import os
from pathlib import Path

import roost
from roost._cli import feed, model, progress, report
from roost._extras import requiring
from roost._session import Feed
from roost._text import printable

TOKEN_VARIABLE = "ROOST_TOKEN"

Model = roost.Session | roost.LanguageModel


class _OneLine(logging.Formatter):
    """A traceback keeps its lines."""

    def formatMessage(self, record: logging.LogRecord) -> str:
        return printable(super().formatMessage(record))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    model.add_arguments(parser)
    parser.add_argument(
        "more_models",
        nargs="*",
        default=[],
        metavar="MODEL",
        help="more of them. Each is named after its file, unless it is given as NAME=MODEL. "
        "A folder is a language model",
    )
    parser.add_argument(
        "--warmup",
        action="append",
        default=[],
        metavar="NAME=FILE",
        help="example inputs of that model, in a .npz or .json file; may be repeated "
        "(default: zeros of guessed sizes)",
    )
    network = parser.add_argument_group("network")
    network.add_argument("--host", default="127.0.0.1", help="(default: 127.0.0.1, loopback only)")
    network.add_argument(
        "--port",
        type=int,
        default=8000,
        metavar="N",
        help="for both HTTP and gRPC; 0 takes a free one (default: 8000)",
    )
    network.add_argument(
        "--grpc-port", type=int, metavar="N", help="a second port, for clients that expect 8001"
    )
    network.add_argument(
        "--token",
        default=os.environ.get(TOKEN_VARIABLE),
        help=f"a bearer token that clients must send (default: ${TOKEN_VARIABLE}, which other "
        "users cannot see as they can an argument)",
    )
    limits = parser.add_argument_group("limits")
    for flag, meaning in {
        "--max-body-bytes": "a larger request gets a 413 (default: 64 MiB)",
        "--max-queue": "requests that a model holds at once; more get a 503 (default: 128)",
        "--max-batch": "join waiting requests along their first axis, up to N rows, if the "
        "model's rows are independent (default: no batching)",
    }.items():
        limits.add_argument(flag, type=int, metavar="N", help=meaning)
    language = parser.add_argument_group("language models")
    language.add_argument(
        "--max-streams",
        type=int,
        default=256,
        metavar="N",
        help="that run together; --max-queue more may wait (default: 256)",
    )
    language.add_argument(
        "--cache-bytes",
        type=int,
        metavar="N",
        help="each one's KV cache (default: half of the GPU's memory that is left)",
    )
    report.add_examples(
        parser,
        "roost serve model.onnx --port 8000",
        "roost serve embed=a/model.onnx rank=b/model.onnx --max-batch 32 --warmup rank=inputs.npz",
        "roost serve llama-3.2-1b/",
    )


def execute(args: argparse.Namespace) -> None:
    # Imported here, so that the other commands work without the extra.
    with requiring("serve"):
        from roost import serving
        from roost.serving import _server

    handler = logging.StreamHandler()
    handler.setFormatter(_OneLine("roost: %(message)s"))
    logging.basicConfig(handlers=[handler])
    limits = {name: vars(args)[name] for name in ("max_body_bytes", "max_queue", "max_batch")}
    given = {name: limit for name, limit in limits.items() if limit is not None}
    options = serving.Options(token=args.token, **given)
    ports = [port for port in (args.port, args.grpc_port) if port is not None]
    with contextlib.ExitStack() as stack:
        listeners = [stack.enter_context(_server.listen(args.host, port)) for port in ports]
        models = load_models(args)
        sessions = {name: each for name, each in models.items() if isinstance(each, roost.Session)}
        feeds = read_warmup_feeds(args.warmup, sessions)
        app = serving.App(models, options)
        url = " and ".join(map(_server.url_of, listeners))

        def warm_up() -> None:
            app.warm_up(feeds)
            _server.tune_interpreter()
            served = ", ".join(f"{name} on {each.device}" for name, each in models.items())
            print(f"Ready at {url}: {printable(served)}", flush=True)

        progress.note(f"listening at {url}, and warming up")
        _server.serve(app, listeners, warm_up)


def load_models(args: argparse.Namespace) -> dict[str, Model]:
    models: dict[str, Model] = {}
    for argument in [args.model, *args.more_models]:
        name, _, path = argument.partition("=")
        if not path or "/" in name or Path(argument).exists():
            whole, path = Path(os.path.abspath(argument)), argument
            name = whole.name if model.is_folder(path) else whole.stem
        if name in models:
            raise roost.Error(f'two models are named "{name}": give one as NAME={path}')
        if model.is_folder(path):
            models[name] = model.load_language_model(args, path, args.max_streams)
        else:
            models[name] = model.load(args, model.locate(path))
    return models


def read_warmup_feeds(
    arguments: list[str], sessions: dict[str, roost.Session]
) -> dict[str, list[Feed]]:
    feeds: dict[str, list[Feed]] = {}
    for argument in arguments:
        name, _, path = argument.partition("=")
        if name not in sessions:
            raise roost.Error(f"--warmup {argument} is not NAME=FILE for one of {list(sessions)}")
        feeds.setdefault(name, []).append(feed.assemble(sessions[name], [path], {}, "--warmup"))
    return feeds
