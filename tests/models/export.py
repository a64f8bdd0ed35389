"""Exports SmolLM2, distilgpt2 and whisper-tiny with torch.onnx: python export.py FOLDER

`make exported-models` runs it in the environment that scripts/make-exporter sets up.
"""

import shutil
import sys
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from transformers import AutoModelForCausalLM, EncoderDecoderCache, WhisperForConditionalGeneration

LANGUAGE_MODELS = {
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "distilgpt2": "distilbert/distilgpt2",
}
WHISPER = "openai/whisper-tiny"
# Tracing must meet no size of 0 or 1, for which the models take short cuts.
BATCH, NEW, PAST = 2, 3, 5


class Traced(torch.nn.Module):
    """A function of flat tensors, with the model whose weights it uses."""

    def __init__(self, model, function):
        super().__init__()
        self.model, self.forward = model, function


def export(path, model, function, inputs, outputs):
    """Inputs map names to (example, dynamic axes), and outputs map names to dynamic axes."""
    torch.onnx.export(
        Traced(model, function).eval(),
        tuple(example for example, _ in inputs.values()),
        str(path),
        input_names=list(inputs),
        output_names=list(outputs),
        dynamic_axes={name: axes for name, (_, axes) in inputs.items()} | outputs,
        opset_version=17,
        dynamo=False,
    )


def cache_names(prefix, layers):
    return [f"{prefix}.{layer}.{part}" for layer in range(layers) for part in ("key", "value")]


def cache_inputs(prefix, layers, shape, axes):
    return {name: (torch.zeros(shape), axes) for name in cache_names(prefix, layers)}


def decoder_outputs(layers):
    presents = {name: {0: "batch", 2: "total"} for name in cache_names("present", layers)}
    return {"logits": {0: "batch", 1: "new"}, **presents}


def tokens(length, axis):
    return torch.ones(BATCH, length, dtype=torch.int64), {0: "batch", 1: axis}


def pairs(tensors):
    return tuple(zip(tensors[::2], tensors[1::2], strict=True))


def export_language_model(path, repository):
    model = AutoModelForCausalLM.from_pretrained(repository)
    config = model.config
    layers = config.num_hidden_layers
    heads = getattr(config, "num_key_value_heads", config.num_attention_heads)

    def decode(ids, mask, positions, *past):
        result = model(
            ids, past_key_values=pairs(past), attention_mask=mask, position_ids=positions
        )
        return result.logits, result.past_key_values

    past_shape = BATCH, heads, PAST, config.hidden_size // config.num_attention_heads
    inputs = {
        "input_ids": tokens(NEW, "new"),
        "attention_mask": tokens(PAST + NEW, "total"),
        "position_ids": tokens(NEW, "new"),
        **cache_inputs("past", layers, past_shape, {0: "batch", 2: "past"}),
    }
    export(path, model, decode, inputs, decoder_outputs(layers))


def export_whisper(folder):
    """The encoder also projects the keys and values that each decoder layer attends to."""
    model = WhisperForConditionalGeneration.from_pretrained(WHISPER)
    config = model.config
    layers, heads = config.decoder_layers, config.decoder_attention_heads
    frames, head_size = config.max_source_positions, config.d_model // heads

    def encode(features):
        hidden = model.model.encoder(features).last_hidden_state
        attentions = [layer.encoder_attn for layer in model.model.decoder.layers]
        return hidden, [
            project(hidden).view(-1, frames, heads, head_size).transpose(1, 2)
            for attention in attentions
            for project in (attention.k_proj, attention.v_proj)
        ]

    def decode(ids, *caches):
        past, cross = pairs(caches[: 2 * layers]), pairs(caches[2 * layers :])
        cache = EncoderDecoderCache.from_legacy_cache(
            [own + heard for own, heard in zip(past, cross, strict=True)]
        )
        unread = torch.zeros(BATCH, frames, config.d_model)  # The cache has its projections.
        result = model(decoder_input_ids=ids, encoder_outputs=(unread,), past_key_values=cache)
        return result.logits, cache.self_attention_cache.to_legacy_cache()

    inputs = {"features": (torch.zeros(1, config.num_mel_bins, 2 * frames), {0: "batch"})}
    outputs = {name: {0: "batch"} for name in ["hidden", *cache_names("cross", layers)]}
    export(folder / "whisper_encoder.onnx", model, encode, inputs, outputs)

    inputs = {
        "input_ids": tokens(NEW, "new"),
        **cache_inputs("past", layers, (BATCH, heads, PAST, head_size), {0: "batch", 2: "past"}),
        **cache_inputs("cross", layers, (BATCH, heads, frames, head_size), {0: "batch"}),
    }
    export(folder / "whisper_decoder.onnx", model, decode, inputs, decoder_outputs(layers))


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    with torch.no_grad():
        for name, repository in LANGUAGE_MODELS.items():
            export_language_model(folder / f"{name}.onnx", repository)
        export_whisper(folder)
    for name, repository in (LANGUAGE_MODELS | {"whisper": WHISPER}).items():
        tokenizer = hf_hub_download(repository, "tokenizer.json")
        shutil.copyfile(tokenizer, folder / f"{name}.tokenizer.json")
