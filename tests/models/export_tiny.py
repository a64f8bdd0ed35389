"""Exports tiny models of five architectures, with random weights: python export_tiny.py FOLDER

Each gets a NAME.onnx, and a NAME.npz that holds a feed. They are what onnxruntime's optimizers and
quantizers are tried on, so attention is spelled out, as those expect.
"""

import sys
from pathlib import Path

import numpy as np
import torch
import transformers
from diffusers import UNet2DConditionModel
from diffusers.models.attention_processor import AttnProcessor

from export import export, pairs

WIDTH, HEADS, WORDS = 64, 4, 50
BATCH, TOKENS, PAST = 2, 5, 3
EAGER = {"attn_implementation": "eager", "vocab_size": WORDS}
TEXT = {0: "batch_size", 1: "sequence_length"}


def words(length=TOKENS, end=WORDS):
    return torch.randint(end, (BATCH, length)), TEXT


def mask(length=TOKENS, axis="sequence_length"):
    flags = torch.ones(BATCH, length, dtype=torch.int64)
    flags[1, -1] = 0
    return flags, {0: "batch_size", 1: axis}


def bert():
    sizes = {"hidden_size": WIDTH, "num_attention_heads": HEADS, "intermediate_size": 2 * WIDTH}
    model = transformers.BertModel(transformers.BertConfig(num_hidden_layers=2, **sizes, **EAGER))
    inputs = {"input_ids": words(), "attention_mask": mask(), "token_type_ids": words(end=2)}
    return model, lambda *given: model(*given).last_hidden_state, inputs, {"hidden": TEXT}


def gpt2():
    config = transformers.GPT2Config(n_embd=WIDTH, n_head=HEADS, n_layer=2, n_positions=32, **EAGER)
    model = transformers.GPT2LMHeadModel(config)

    def decode(ids, positions, flags, *past):
        cache = pairs([half for both in past for half in both])
        result = model(ids, cache, attention_mask=flags, position_ids=positions)
        return result.logits, [torch.stack(pair) for pair in result.past_key_values]

    inputs = {
        "input_ids": words(),
        "position_ids": words(end=32),
        "attention_mask": mask(PAST + TOKENS, "total"),
    }
    outputs = {"logits": TEXT}
    for layer in range(2):
        past = torch.randn(2, BATCH, HEADS, PAST, WIDTH // HEADS)
        inputs[f"past_{layer}"] = past, {1: "batch_size", 3: "past"}
        outputs[f"present_{layer}"] = {1: "batch_size", 3: "total"}
    return model, decode, inputs, outputs


def t5():
    sizes = {"d_model": WIDTH, "num_heads": HEADS, "d_kv": WIDTH // HEADS, "d_ff": 2 * WIDTH}
    config = transformers.T5Config(num_layers=2, use_cache=False, **sizes, **EAGER)
    model = transformers.T5ForConditionalGeneration(config)
    written = {0: "batch_size", 1: "written"}
    inputs = {
        "encoder_input_ids": words(140),  # Beyond the last bucket of distances.
        "encoder_attention_mask": mask(140),
        "decoder_input_ids": (words(40)[0], written),
    }
    return model, lambda *given: model(*given).logits, inputs, {"logits": written}


def whisper():
    sizes = {"layers": 2, "attention_heads": HEADS, "ffn_dim": 2 * WIDTH}
    config = transformers.WhisperConfig(
        d_model=WIDTH,
        max_source_positions=10,
        pad_token_id=0,
        use_cache=False,
        **{f"{part}_{key}": size for part in ("encoder", "decoder") for key, size in sizes.items()},
        **EAGER,
    )
    model = transformers.WhisperForConditionalGeneration(config)
    inputs = {"features": (torch.randn(BATCH, 80, 20), {0: "batch_size"}), "input_ids": words()}
    return model, lambda x, ids: model(x, decoder_input_ids=ids).logits, inputs, {"logits": TEXT}


def unet():
    """The optimizer fuses the norms of Stable Diffusion's own widths alone."""
    model = UNet2DConditionModel(
        block_out_channels=[320],
        down_block_types=["CrossAttnDownBlock2D"],
        up_block_types=["UpBlock2D"],
        mid_block_type=None,
        layers_per_block=1,
        cross_attention_dim=WIDTH,
    )
    model.set_attn_processor(AttnProcessor())
    image = {0: "batch_size", 2: "height", 3: "width"}
    inputs = {
        "sample": (torch.randn(BATCH, 4, 6, 6), image),
        "timestep": (torch.tensor([7.0]), {}),
        "encoder_hidden_states": (torch.randn(BATCH, TOKENS, WIDTH), TEXT),
    }
    return model, lambda *given: model(*given).sample, inputs, {"noise": image}


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    with torch.no_grad():
        for make in (bert, gpt2, t5, whisper, unet):
            model, function, inputs, outputs = make()
            # Biases start as zeros and gains as ones, which would hide a mistake in them.
            for parameter in model.parameters():
                parameter += torch.randn_like(parameter) / (10 if parameter.ndim == 1 else 100)
            export(folder / f"{make.__name__}.onnx", model, function, inputs, outputs)
            np.savez(folder / make.__name__, **{k: x.numpy() for k, (x, _) in inputs.items()})
