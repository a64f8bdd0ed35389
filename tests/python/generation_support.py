"""Folders of small language models, and onnxruntime's opinion of what they generate."""

import functools
import json
from dataclasses import astuple, replace

import numpy as np

from small_decoder import Decoder
from support import reference_session

CONTEXT = 600
END = 0
# Logits are about normal, and no token that is further than this from the largest is a tie.
ROUNDING = {np.float32: 1e-3, np.float16: 5e-2}
TEMPLATE = (
    "{% for message in messages %}{{ message.role }}: {{ message.content }}\n{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)


def decoder(**sizes):
    return replace(Decoder(tied=False), **sizes)


def write_model(folder, sizes, search=None, **model):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.onnx").write_bytes(sizes.model())
    inputs = {"input_ids": "ids", "attention_mask": "mask", "position_ids": "positions"}
    model = {"context_length": CONTEXT, "decoder": {"inputs": inputs}, **model}
    config = {"model": model, "search": search or {}}
    (folder / "genai_config.json").write_text(json.dumps(config))
    return folder


def write_chat_model(folder, template=TEMPLATE):
    """Its tokens are bytes, so a character may take several."""
    # Byte-level tokenizers spell the 68 bytes that do not print as the characters from 256 on.
    alphabet = map(chr, [*range(33, 127), *range(161, 173), *range(174, 256 + 68)])
    vocabulary = {token: number for number, token in enumerate(["<end>", *alphabet])}
    bytewise = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    tokenizer = {
        "added_tokens": [{"id": END, "content": "<end>", "special": True, **flags}],
        "pre_tokenizer": bytewise,
        "decoder": bytewise,
        "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
    }
    write_model(folder, decoder(layers=1, vocabulary=len(vocabulary)))
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    settings = {"eos_token": {"content": "<end>"}, "chat_template": template}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))


def prompt_of(length, seed=0, vocabulary=200):
    return np.random.default_rng(seed).integers(1, vocabulary, length).tolist()


@functools.cache
def _reference(fields):
    return reference_session(Decoder(*fields).model(np.float32))


def logits_after(sizes, prompt, answer=()):
    """Of the stream alone, in float32 and with no cache: a row for each token of the answer, and
    one for the token after it."""
    ids = np.array([[*prompt, *answer]])
    past = {name: np.float32(empty) for name, empty in sizes.empty_past().items()}
    feed = {"ids": ids, "mask": np.ones_like(ids), "positions": np.arange(ids.size)[None], **past}
    return _reference(astuple(sizes)).run(["logits"], feed)[0][0, len(prompt) - 1 :]


def assert_greedy(sizes, prompt, answer, penalty=1.0):
    """Each token is the likeliest after those before it, but for ties within rounding."""
    logits = logits_after(sizes, prompt, answer)
    for position, token in enumerate(answer):
        row, seen = logits[position], list({*prompt, *answer[:position]})
        row[seen] = np.where(row[seen] < 0, row[seen] * penalty, row[seen] / penalty)
        assert row.max() - row[token] < ROUNDING[sizes.dtype], f"token {position} of {answer}"
