"""Decoders as torch.onnx spells them: their answers, fused attention and the KV cache."""

import re
from pathlib import Path

import numpy as np
import pytest
from tokenizers import Tokenizer

import roost
import speech
from roost import _testing
from support import counting, reference_session, relative_error

ROOT = Path(__file__).parents[2]
PROMPTS = ["The old lighthouse keeper opened the door and", "Rooks are"]
# Start, English, transcribe, no timestamps.
WHISPER_PROMPT = [50258, 50259, 50359, 50363]


class Pair:
    """One model in Roost and in onnxruntime. Each is fed its own presents."""

    def __init__(self, path, device):
        self.session, self.reference = roost.Session(path, device), reference_session(path)
        self.pasts = [value for value in self.session.inputs if value.name.startswith("past")]
        self.past, self.reference_past = {}, {}

    def start(self, batch):
        self.past = self.reference_past = {
            past.name: np.zeros((batch, past.shape[1], 0, past.shape[3]), np.float32)
            for past in self.pasts
        }

    def run(self, feed):
        """Checks every output, and returns Roost's and onnxruntime's."""
        results = self.session.run(feed | self.past)
        answers = self.reference.run(None, feed | self.reference_past)
        for name, result, answer in zip(results.keys(), results, answers, strict=True):
            assert relative_error(result, answer) < 1e-4, name
        self.past = dict(zip(self.past, results[1:], strict=False))
        self.reference_past = dict(zip(self.past, answers[1:], strict=False))
        return results, answers

    def next_tokens(self, feed):
        """The greedy choice, which must be the same in both."""
        results, answers = self.run(feed)
        tokens = results[0].numpy()[:, -1:].argmax(-1)
        assert tokens.tolist() == answers[0][:, -1:].argmax(-1).tolist()
        return tokens

    def check_fusion(self, feed, attentions):
        text = self.session.explain(feed | self.past)
        assert len(re.findall(r"\bAttention\b.* -> ", text)) == attentions, text
        # With or without a GPU, its plan must have them too.
        kernels = _testing.compile_for_cuda(self.session, feed | self.past, "sm_90a")
        assert sum("attention" in kernel for kernel in kernels) == attentions, kernels

    def check_growth(self, feed):
        assert f" {len(self.past)} of them grow in place" in self.session.explain(feed | self.past)
        with counting(self.session.device) as change:
            self.session.run(feed | self.past)[0].numpy()
        assert change["bytes_copied"] < self.reference_past[self.pasts[0].name].nbytes


@pytest.fixture
def find(pytestconfig):
    prepared = pytestconfig.getoption("--models")

    def find(name):
        path = Path(prepared or ROOT / "build" / "exported") / name
        if prepared and not path.exists():
            pytest.skip(f"{prepared} has no {name}")
        assert path.exists(), "`make exported-models` writes it"
        return str(path)

    return find


@pytest.mark.parametrize(("batch", "steps"), [(1, 64), (2, 4)])
@pytest.mark.parametrize(("name", "layers"), [("smollm2", 30), ("distilgpt2", 6)])
def test_a_language_model_chooses_the_same_tokens(device, find, name, layers, batch, steps):
    decoder = Pair(find(f"{name}.onnx"), device)
    tokenizer = Tokenizer.from_file(find(f"{name}.tokenizer.json"))
    tokenizer.enable_padding(direction="left")
    prompts = tokenizer.encode_batch(PROMPTS[:batch])
    mask = np.int64([prompt.attention_mask for prompt in prompts])

    def feed(ids):
        positions = np.maximum(mask.cumsum(1) - 1, 0)[:, -ids.shape[1] :]
        return {"input_ids": ids, "attention_mask": mask, "position_ids": positions}

    decoder.start(batch)
    ids = np.int64([prompt.ids for prompt in prompts])
    decoder.check_fusion(feed(ids), attentions=layers)
    for _ in range(steps):
        ids = decoder.next_tokens(feed(ids))
        mask = np.pad(mask, [(0, 0), (0, 1)], constant_values=1)
    decoder.check_fusion(feed(ids), attentions=layers)
    decoder.check_growth(feed(ids))


def test_whisper_writes_down_what_piper_says(device, find):
    encoder = Pair(find("whisper_encoder.onnx"), device)
    decoder = Pair(find("whisper_decoder.onnx"), device)
    tokenizer = Tokenizer.from_file(find("whisper.tokenizer.json"))
    sentences, features = [text.lower() for text in speech.PHONEMES], speech.whisper_features()
    for batch in (2, 1):
        feed = {"features": features[:batch]}
        heard, _ = encoder.run(feed)
        encoder.check_fusion(feed, attentions=4)

        decoder.start(batch)
        feed = {name: cross.numpy() for name, cross in dict(heard[1:]).items()}
        feed["input_ids"] = np.int64([WHISPER_PROMPT] * batch)
        decoder.check_fusion(feed, attentions=8)
        written = []
        for _ in range(9):
            feed["input_ids"] = decoder.next_tokens(feed)
            written.append(feed["input_ids"])
        decoder.check_fusion(feed, attentions=8)
        decoder.check_growth(feed)
        texts = tokenizer.decode_batch(np.hstack(written).tolist())
        assert [text.strip().lower() for text in texts] == sentences[:batch]
