"""Chat with a language model in the terminal."""

import argparse
import sys
import time
from collections.abc import Iterator

import roost
from roost._cli import model, progress, report
from roost._text import duration, printable

SAMPLING = {
    "max_tokens": (int, "the longest answer (default: until the context is full)"),
    "temperature": (float, "0 is greedy"),
    "top_k": (int, "sample among so many tokens; 0 is all"),
    "top_p": (float, "sample among the likeliest tokens that have this much probability"),
    "repetition_penalty": (float, "above 1, tokens that were seen become less likely"),
    "seed": (int, "makes sampling repeatable"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model",
        metavar="MODEL",
        help="a folder with genai_config.json or config.json, or hf://owner/repo[/folder]",
    )
    parser.add_argument(
        "question", nargs="?", metavar="QUESTION", help="answer this alone (default: read lines)"
    )
    model.add_device_arguments(parser)
    parser.add_argument("--system", metavar="TEXT", help="the system message")
    parser.add_argument("--cache-bytes", type=int, metavar="N", help="the KV cache's budget")
    sampling = parser.add_argument_group("sampling (default: as the model's configuration says)")
    for name, (kind, meaning) in SAMPLING.items():
        sampling.add_argument(f"--{name.replace('_', '-')}", type=kind, metavar="N", help=meaning)
    report.add_examples(
        parser, "roost chat smollm2/", 'roost chat smollm2/ "What is a roost?" --temperature 0.7'
    )


def execute(args: argparse.Namespace) -> None:
    language_model = model.load_language_model(args, args.model, max_streams=1)
    options = {name: vars(args)[name] for name in SAMPLING}
    messages = [] if args.system is None else [{"role": "system", "content": args.system}]
    is_interactive = args.question is None and sys.stdin.isatty()
    if is_interactive:
        progress.note(f"on {language_model.device}; Ctrl-C stops an answer, and Ctrl-D quits")
    for question in read_questions(is_interactive) if args.question is None else [args.question]:
        asked = [*messages, {"role": "user", "content": question}]
        try:
            answer = show(language_model.chat(asked, **options))
        except KeyboardInterrupt:
            print()
            if not is_interactive:
                raise
        else:
            messages = [*asked, {"role": "assistant", "content": answer}]


def read_questions(is_interactive: bool) -> Iterator[str]:
    if is_interactive:
        import readline  # noqa: F401  It lets `input` edit the line.
    try:
        while True:
            if (line := input("> " if is_interactive else "")).strip():
                yield line
    except EOFError:
        print(end="\n" if is_interactive else "")


def show(answer: roost.TextGeneration) -> str:
    pieces: list[str] = []
    start = first = time.perf_counter()
    first_tokens = 0
    for piece in answer:
        if not pieces:
            first, first_tokens = time.perf_counter(), answer.completion_tokens
        pieces.append(piece)
        # A model must not drive the terminal.
        shown = (each if each in "\n\t" else printable(each) for each in piece)
        print("".join(shown) if sys.stdout.isatty() else piece, end="", flush=True)
    seconds, later = time.perf_counter() - first, answer.completion_tokens - first_tokens
    print(flush=True)
    facts = [f"{answer.completion_tokens} tokens"]
    if pieces:
        facts.append(f"the first after {duration(first - start)}")
    if pieces and later:
        facts.append(f"then {later / seconds:.1f} tokens a second")
    if answer.finish_reason == "length":
        facts.append("cut short at the limit")
    progress.note(", ".join(facts))
    return "".join(pieces)
