"""Finds the passage that answers a question: python semantic_search.py [QUESTION...]"""

import sys
import time

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

import roost

MODEL = "Xenova/all-MiniLM-L6-v2"
PASSAGES = [
    "Starlings gather in huge swirling flocks before they settle for the night.",
    "Bread rises because yeast turns sugar into carbon dioxide.",
    "The Moon's gravity pulls on the oceans and causes the tides.",
    "A hash table finds a key in constant time on average.",
    "Central banks raise interest rates to slow inflation.",
    "Graphics processors run thousands of threads at once.",
    "Leaves turn red and yellow in autumn as their chlorophyll breaks down.",
    "Vaccines train the immune system to recognise a virus.",
]
QUESTIONS = [
    "Why does the sea come in and go out?",
    "What do birds do in the evening?",
    "How can rising prices be stopped?",
]


def embed(session: roost.Session, tokenizer: Tokenizer, texts: list[str]) -> NDArray[np.float32]:
    """One unit vector for each text: the mean of its tokens' vectors."""
    encodings = tokenizer.encode_batch(texts)
    mask = np.array([encoding.attention_mask for encoding in encodings], np.int64)
    ids = np.array([encoding.ids for encoding in encodings], np.int64)
    feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
    tokens = session.run(feed)["last_hidden_state"].numpy()
    vectors: NDArray[np.float32] = tokens.sum(axis=1, where=mask[..., None] == 1)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors


def main() -> None:
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.enable_padding()
    path = hf_hub_download(MODEL, "onnx/model.onnx")

    start = time.perf_counter()
    session = roost.Session(path)
    index = embed(session, tokenizer, PASSAGES)
    seconds = time.perf_counter() - start
    print(f"Loaded and indexed {len(PASSAGES)} passages on {session.device} in {seconds:.2f} s")

    for question in sys.argv[1:] or QUESTIONS:
        start = time.perf_counter()
        scores = index @ embed(session, tokenizer, [question])[0]
        milliseconds = 1e3 * (time.perf_counter() - start)
        print(f"\n{question} ({milliseconds:.1f} ms)")
        print(f"  {scores.max():.2f}  {PASSAGES[scores.argmax()]}")


if __name__ == "__main__":
    main()
