"""Streams a language model's reply to a prompt: python chat.py [PROMPT]

The model is the distilgpt2 that `make exported-models` writes. It continues text, and has not been
taught to follow instructions.
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import roost

FOLDER = Path(__file__).parents[1] / "build" / "exported"
PROMPT = "When the sun goes down, the birds"
HEADS, HEAD_SIZE, CONTEXT, END_OF_TEXT = 12, 64, 1024, 50256
MOST_TOKENS, CHOICES = 100, 20


def sample(logits: Any) -> int:
    """One of the likeliest tokens. Always to take the best makes a small model repeat itself."""
    best = np.argpartition(logits, -CHOICES)[-CHOICES:]
    return int(best[np.argmax(logits[best] + np.random.gumbel(size=CHOICES))])


def generate(session: roost.Session, tokens: list[int]) -> Iterator[int]:
    names = [value.name for value in session.inputs if value.name.startswith("past")]
    past: list[Any] = [np.zeros((1, HEADS, 0, HEAD_SIZE), np.float32) for _ in names]
    first = len(tokens)
    for length in range(first, min(first + MOST_TOKENS, CONTEXT + 1)):
        feed = {
            "input_ids": np.array([tokens]),
            "attention_mask": np.ones((1, length), np.int64),
            "position_ids": np.arange(length - len(tokens), length)[None],
        }
        # The presents stay on the device, and grow where they lie.
        logits, *past = session.run(feed | dict(zip(names, past, strict=True)))
        tokens = [sample(logits[0, -1].numpy())]
        if tokens == [END_OF_TEXT]:
            return
        yield tokens[0]


def main() -> None:
    if not (FOLDER / "distilgpt2.onnx").exists():
        sys.exit("There is no model yet: run `make exported-models`.")
    session = roost.Session(FOLDER / "distilgpt2.onnx")
    tokenizer = Tokenizer.from_file(str(FOLDER / "distilgpt2.tokenizer.json"))
    prompt = " ".join(sys.argv[1:]) or PROMPT
    tokens = tokenizer.encode(prompt).ids
    if len(tokens) > CONTEXT:
        sys.exit(f"The prompt has {len(tokens)} tokens, and the model takes {CONTEXT}.")

    print(prompt, end="", flush=True)
    stream = DecodeStream(skip_special_tokens=True)
    for token in generate(session, tokens):
        print(stream.step(tokenizer, token) or "", end="", flush=True)
    print()


if __name__ == "__main__":
    main()
