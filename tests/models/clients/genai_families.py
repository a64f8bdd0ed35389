"""Puts tiny models with random weights through genai's builder: python genai_families.py FOLDER

Each family gets a FAMILY/TARGET/model.onnx for each target, and a FAMILY/answer.npz with some
tokens and the logits that transformers gives for them. What is there already is kept.
"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(sys.prefix, "for-genai")))

# genai would load an older C++ library than conda-forge's torch needs.
import torch

# isort: split
import numpy as np
import onnxruntime_genai
import safetensors.torch
import tokenizers
import transformers

sys.path.insert(0, str(Path(onnxruntime_genai.__file__).parent / "models"))
import builder

WORDS, TOKENS = 96, 40
SIZES = {
    "vocab_size": WORDS,
    "hidden_size": 128,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "max_position_embeddings": 64,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
}
WINDOW = {"sliding_window": 8, "layer_types": ["sliding_attention", "full_attention"]}
SHORT_CONV = {"layer_types": ["conv", "full_attention"], "block_auto_adjust_ff_dim": False}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
DELTA_NET = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 1e4,
        "partial_rotary_factor": 0.5,
        "mrope_section": [3, 3, 2],
        "mrope_interleaved": True,
    },
}
VISION = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2}
GEMMA4 = {
    "enable_moe_block": True,
    "top_k_experts": 2,
    "hidden_size_per_layer_input": 0,
    "attention_k_eq_v": True,
    "global_head_dim": 64,
    "num_global_key_value_heads": 1,
}
FOUR_EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}

FAMILIES = {
    "qwen3": ("Qwen3ForCausalLM", SIZES),
    "gemma3": ("Gemma3ForCausalLM", SIZES | WINDOW),
    "gemma4": (
        "Gemma4ForConditionalGeneration",
        {"text_config": SIZES | WINDOW | EXPERTS | GEMMA4},
    ),
    "gpt_oss": ("GptOssForCausalLM", SIZES | WINDOW | FOUR_EXPERTS),
    "lfm2": ("Lfm2ForCausalLM", SIZES | SHORT_CONV),
    "lfm2_moe": ("Lfm2MoeForCausalLM", SIZES | SHORT_CONV | EXPERTS | {"num_dense_layers": 1}),
    "qwen3_5": (
        "Qwen3_5ForConditionalGeneration",
        {"text_config": SIZES | DELTA_NET, "vision_config": VISION},
    ),
    "qwen3_5_moe": (
        "Qwen3_5MoeForConditionalGeneration",
        {"text_config": SIZES | DELTA_NET | EXPERTS, "vision_config": VISION},
    ),
}
TARGETS = ["fp32-cpu", "int4-cpu", "fp16-cuda", "int4-cuda", "int4-webgpu"]
WITH_OPTIONS = {
    "qwen3_5": ["fp16-cuda-linear_attn_op=gated_delta_net"],
    "gpt_oss": [f"int4-{provider}-moe_quant_type=int8" for provider in ("cpu", "cuda")],
}


def add_mxfp4_experts(path):
    """The builder quantizes gpt-oss from these, and not from its floats."""
    tensors = safetensors.torch.load(path.read_bytes())
    for name in [name for name in tensors if name.endswith("_proj")]:
        experts, depth, outputs = tensors[name].shape
        blocks = experts, outputs, depth // 32
        tensors[f"{name}_blocks"] = torch.randint(256, (*blocks, 16), dtype=torch.uint8)
        tensors[f"{name}_scales"] = torch.randint(120, 122, blocks, dtype=torch.uint8)
    safetensors.torch.save_file(tensors, path, {"format": "pt"})


def save_checkpoint(folder, architecture, settings):
    torch.manual_seed(0)
    kind = getattr(transformers, architecture)
    model = kind(kind.config_class(**settings)).eval()
    # Biases start as zeros and gains as ones, which would hide a mistake in them.
    # In float16, so that every target quantizes the same numbers.
    for parameter in model.parameters():
        parameter.copy_((parameter + torch.randn_like(parameter) / 20).half())
    model.save_pretrained(folder / "checkpoint")
    if architecture == "GptOssForCausalLM":
        add_mxfp4_experts(folder / "checkpoint/model.safetensors")
    words = tokenizers.models.WordLevel({str(word): word for word in range(WORDS)}, "0")
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer(words), pad_token="0", unk_token="0", eos_token="2"
    )
    tokenizer.save_pretrained(folder / "checkpoint")
    ids = torch.randint(3, WORDS, (1, TOKENS))
    np.savez(folder / "answer", ids=ids, logits=model(ids, use_cache=False).logits)


def build(folder, target):
    precision, provider, *extra = target.split("-")
    places = [str(folder / "checkpoint"), str(folder / target)]
    given = [None, *places, precision, provider, str(folder / "scratch")]
    options = ["hf_token=false", "exclude_embeds=false", *extra]
    parsed = builder.parse_extra_options(*given, options)
    # The builder reads Gemma's settings where an older transformers had them.
    config = parsed["hf_details"]["hf_config"]
    if config.model_type == "gemma3_text":
        config.rope_local_base_freq = config.rope_parameters["sliding_attention"]["rope_theta"]
        config.rope_parameters = config.rope_parameters["full_attention"]
    if config.model_type == "gemma4":
        for part in (config, config.text_config):
            part.allow_global_per_layer_attribute_access = True
        config.text_config.update(GEMMA4)
    builder.create_model(*given, **parsed)


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    for family, model in FAMILIES.items():
        folder = Path(sys.argv[1], family)
        if not (folder / "answer.npz").exists():
            save_checkpoint(folder, *model)
        for target in TARGETS + WITH_OPTIONS.get(family, []):
            if not (folder / target / "genai_config.json").exists():
                build(folder, target)
