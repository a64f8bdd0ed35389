"""Ordinary uses of libraries that load libonnxruntime.so, called as those of programs.py are."""

import json
import runpy
import sys
from pathlib import Path

import numpy as np


def use_sherpa_vad(model, sound):
    import sherpa_onnx

    config = sherpa_onnx.VadModelConfig()
    config.silero_vad.model, config.sample_rate = model, 16000
    detector, samples, spans = sherpa_onnx.VoiceActivityDetector(config, 30), np.load(sound), []
    for start in range(0, len(samples), 512):
        detector.accept_waveform(samples[start : start + 512])
    detector.flush()
    while not detector.empty():
        spans.append((detector.front.start, len(detector.front.samples)))
        detector.pop()
    return {"spans": spans}


def use_sherpa_voice(model, tokens, phonemes):
    import sherpa_onnx

    vits = sherpa_onnx.OfflineTtsVitsModelConfig(
        model, tokens=tokens, noise_scale=0, noise_scale_w=0
    )
    voice = sherpa_onnx.OfflineTts(
        sherpa_onnx.OfflineTtsConfig(sherpa_onnx.OfflineTtsModelConfig(vits))
    )
    config = sherpa_onnx.GenerationConfig()
    config.phoneme_codepoints, config.silence_scale = [list(map(ord, phonemes))], 1
    return {"sound": np.float32(voice.generate(phonemes, config).samples)}


def build_for_genai(checkpoint, folder):
    sys.path.insert(0, str(Path(sys.prefix, "for-genai")))
    import torch  # noqa: F401  genai would load an older C++ library than conda-forge's torch needs.

    sys.argv[1:] = ["-i", checkpoint, "-o", folder, "-p", "fp32", "-e", "cpu"]
    sys.argv += ["-c", f"{folder}-scratch", "--extra_options", "hf_token=false"]
    runpy.run_module("onnxruntime_genai.models.builder", run_name="__main__", alter_sys=True)
    return {}


def use_genai(folder):
    import onnxruntime_genai as genai

    model, results = genai.Model(folder), {}
    tokenizer = genai.Tokenizer(model)
    question = json.dumps([{"role": "user", "content": "What is the capital of France?"}])
    prompt = tokenizer.encode(tokenizer.apply_chat_template(question, add_generation_prompt=True))
    ways = {"shared": {}, "growing": {"past_present_share_buffer": False}}
    ways["beams"] = ways["growing"] | {"num_beams": 2}
    for way, search in ways.items():
        settings = genai.GeneratorParams(model)
        settings.set_search_options(max_length=len(prompt) + 16, **search)
        generator, logits = genai.Generator(model, settings), []
        generator.append_tokens(prompt)
        while not generator.is_done():
            logits.append(generator.get_logits())
            generator.generate_next_token()
        results[f"{way}_text"] = tokenizer.decode(generator.get_sequence(0)[len(prompt) :])
        results[f"{way}_logits"] = logits
    return results


def continue_with_genai(folder):
    """Feeds a tiny model its own tokens: a prompt, and then one at a time."""
    import onnxruntime_genai as genai

    model = genai.Model(folder)
    (ids,) = np.load(Path(folder).parent / "answer.npz")["ids"]
    generator, logits = genai.Generator(model, genai.GeneratorParams(model)), []
    for tokens in np.split(ids, range(len(ids) // 2, len(ids))):
        generator.append_tokens(tokens)
        logits.append(generator.get_logits())
    return {"logits": logits}


if __name__ == "__main__":
    name, result, *paths = sys.argv[1:]
    arrays = globals()[name](*paths)
    engine = "roost" if "libroost.so" in Path("/proc/self/maps").read_text() else "onnxruntime"
    np.savez(result, engine=engine, **arrays)
