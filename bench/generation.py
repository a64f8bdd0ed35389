"""Output tokens a second of a language model: python generation.py FOLDER [--serve CLIENTS]

One user and four, on the CPU beside onnxruntime-genai, which `make clients` installs. With --serve,
the engine beside `roost serve`, whose clients stream. Prompts are random and new, their time
counts, and no stream stops early. The two sides take turns.
"""

import argparse
import json
import os
import re
import selectors
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Callable

import numpy as np

import roost

Prompts = list[list[int]]
Engine = Callable[[Prompts, int], None]
HOST = "127.0.0.1"


def on_roost(model: roost.LanguageModel) -> Engine:
    def generate(prompts: Prompts, tokens: int) -> None:
        streams = [
            model.generate(ids, max_tokens=tokens, temperature=0, stop_tokens=[]) for ids in prompts
        ]
        assert sum(len(list(stream)) for stream in streams) == len(prompts) * tokens

    return generate


def on_genai(folder: str, threads: int) -> Engine:
    """Several users are one batch, its best case: they come together, with equal lengths."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime_genai as genai

    config = genai.Config(folder)
    options = {"session_options": {"intra_op_num_threads": threads}}
    config.overlay(json.dumps({"model": {"decoder": options}}))
    model = genai.Model(config)

    def generate(prompts: Prompts, tokens: int) -> None:
        length = len(prompts[0]) + tokens
        settings = genai.GeneratorParams(model)
        settings.set_search_options(batch_size=len(prompts), min_length=length, max_length=length)
        generator = genai.Generator(model, settings)
        generator.append_tokens(np.array(prompts, np.int32))
        while not generator.is_done():
            generator.generate_next_token()
        assert len(generator.get_sequence(0)) == length

    return generate


def on_server(port: int) -> Engine:
    def generate(prompts: Prompts, tokens: int) -> None:
        request = {"model": "model", "max_tokens": tokens, "temperature": 0, "ignore_eos": True}
        request |= {"stream": True, "stream_options": {"include_usage": True}}
        with selectors.DefaultSelector() as clients:
            for prompt in prompts:
                body = json.dumps(request | {"prompt": prompt})
                head = f"Host: {HOST}\r\nConnection: close\r\nContent-Length: {len(body)}"
                connection = socket.create_connection((HOST, port))
                connection.sendall(
                    f"POST /v1/completions HTTP/1.1\r\n{head}\r\n\r\n{body}".encode()
                )
                clients.register(connection, selectors.EVENT_READ, (connection, bytearray()))
            while clients.get_map():
                for key, _ in clients.select():
                    connection, answer = key.data
                    answer += (received := connection.recv(2**16))
                    if not received:
                        assert b'"completion_tokens":%d,' % tokens in answer, answer
                        clients.unregister(connection)
                        connection.close()

    return generate


def compare(engines: dict[str, Engine], users: int, words: int, args: argparse.Namespace) -> None:
    rng = np.random.default_rng(users)
    rates: dict[str, list[float]] = {name: [] for name in engines}
    for _ in range(1 + args.rounds):
        prompts = rng.integers(3, words, (users, args.prompt)).tolist()
        for name, generate in engines.items():
            start = time.perf_counter()
            generate(prompts, args.tokens)
            rates[name].append(users * args.tokens / (time.perf_counter() - start))
    medians = {name: statistics.median(each[1:]) for name, each in rates.items()}
    print(f"{users} users:", ", ".join(f"{name} {rate:.1f}" for name, rate in medians.items()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--serve", type=int, metavar="CLIENTS")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--prompt", type=int, default=32, help="tokens in")
    parser.add_argument("--tokens", type=int, default=128, help="tokens out")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    streams = args.serve or 4
    model = roost.LanguageModel(args.folder, args.device, threads=args.threads, max_streams=streams)
    engines = {"Roost": on_roost(model)}
    if not args.serve:
        engines["onnxruntime-genai"] = on_genai(args.folder, args.threads)
        for users in 1, 4:
            compare(engines, users, model.vocabulary_size, args)
        return
    command = [sys.executable, "-m", "roost", "serve", f"model={args.folder}", "--port=0"]
    command += [f"--device={args.device}", f"--threads={args.threads}", f"--max-streams={streams}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            ready = server.stdout and re.search(r":(\d+): ", server.stdout.readline())
            assert ready, "the server did not start"
            engines["roost serve"] = on_server(int(ready[1]))
            compare(engines, streams, model.vocabulary_size, args)
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
