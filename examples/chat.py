"""Chats with SmolLM2-135M-Instruct: python chat.py [QUESTION]

With no question it reads them from the terminal. `make exported-models` writes the model.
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
OPENING = "<|im_start|>system\nYou are a helpful assistant."
TURN = "<|im_end|>\n<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
KEY_HEADS, HEAD_SIZE, CONTEXT, END_OF_TURN = 3, 64, 8192, 2
MOST_TOKENS, TEMPERATURE = 256, 0.3


class Conversation:
    def __init__(self, session: roost.Session) -> None:
        self.session, self.length = session, 0
        empty = np.zeros((1, KEY_HEADS, 0, HEAD_SIZE), np.float32)
        names = [value.name for value in session.inputs if value.name.startswith("past")]
        self.past: dict[str, Any] = dict.fromkeys(names, empty)

    def reply(self, tokens: list[int]) -> Iterator[int]:
        for _ in range(MOST_TOKENS):
            start, self.length = self.length, self.length + len(tokens)
            feed = {
                "input_ids": np.array([tokens]),
                "attention_mask": np.ones((1, self.length), np.int64),
                "position_ids": np.arange(start, self.length)[None],
            }
            # The presents stay on the device, and grow where they lie.
            logits, *presents = self.session.run(feed | self.past)
            self.past = dict(zip(self.past, presents, strict=True))
            scores = logits[0, -1].numpy() / TEMPERATURE
            tokens = [int(np.argmax(scores + np.random.gumbel(size=scores.shape)))]
            if tokens == [END_OF_TURN]:
                return
            yield tokens[0]


def questions() -> Iterator[str]:
    if sys.argv[1:]:
        yield " ".join(sys.argv[1:])
        return
    try:
        while True:
            yield input("> ")
    except (EOFError, KeyboardInterrupt):
        print()


def main() -> None:
    if not (FOLDER / "smollm2.onnx").exists():
        sys.exit("There is no model yet: run `make exported-models`.")
    conversation = Conversation(roost.Session(FOLDER / "smollm2.onnx"))
    tokenizer = Tokenizer.from_file(str(FOLDER / "smollm2.tokenizer.json"))
    for question in questions():
        opening = OPENING if conversation.length == 0 else ""
        tokens = tokenizer.encode(opening + TURN.format(question)).ids
        if conversation.length + len(tokens) + MOST_TOKENS > CONTEXT:
            sys.exit(f"The conversation would pass the {CONTEXT} tokens that the model takes.")
        stream = DecodeStream(skip_special_tokens=True)
        for token in conversation.reply(tokens):
            print(stream.step(tokenizer, token) or "", end="", flush=True)
        print()


if __name__ == "__main__":
    main()
