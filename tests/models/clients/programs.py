"""Ordinary uses of libraries that import onnxruntime: python programs.py NAME RESULT.npz PATH...

Nothing here knows of Roost. It runs in the environment that scripts/make-clients sets up.
"""

import argparse
import sys
from pathlib import Path

import numpy as np

SENTENCES = ["Rooks nest in tall trees.", "The birds fly home in the evening, one after another."]


def use_rapidocr():
    import cv2
    import rapidocr

    page = np.full((200, 640, 3), 255, np.uint8)
    for row, line in enumerate(["Rooks nest in tall trees", "Flight 2048 leaves at noon"]):
        cv2.putText(page, line, (20, 70 + 80 * row), cv2.FONT_HERSHEY_SIMPLEX, 1.2, (0, 0, 0), 2)
    models = Path(rapidocr.__file__).with_name("models")
    paths = {
        f"{stage}.model_path": str(next(models.glob(f"*_{stage.lower()}_*.onnx")))
        for stage in ("Det", "Cls", "Rec")
    }
    read = rapidocr.RapidOCR(params=paths)(page)
    return {"texts": read.txts, "boxes": read.boxes, "scores": read.scores}


def use_magika():
    from magika import Magika

    found = Magika().identify_paths([Path(argparse.__file__), Path(sys.executable).resolve()])
    return {"labels": [str(x.output.label) for x in found], "scores": [x.score for x in found]}


def use_piper(voice):
    from piper import PiperVoice, SynthesisConfig

    no_noise = SynthesisConfig(noise_scale=0.0, noise_w_scale=0.0)
    chunks = PiperVoice.load(voice).synthesize(" ".join(SENTENCES), no_noise)
    return {f"sentence_{i}": chunk.audio_float_array for i, chunk in enumerate(chunks)}


def use_silero_vad(sound):
    import torch
    from silero_vad import get_speech_timestamps, load_silero_vad

    samples, model = torch.from_numpy(np.load(sound)), load_silero_vad(onnx=True)
    spans = [(span["start"], span["end"]) for span in get_speech_timestamps(samples, model)]
    return {"spans": spans, "probabilities": model.audio_forward(samples, 16000).numpy()}


def use_fastembed(folder):
    from fastembed import TextEmbedding

    model = TextEmbedding("sentence-transformers/all-MiniLM-L6-v2", specific_model_path=folder)
    return {"vectors": list(model.embed(SENTENCES)), "query": list(model.query_embed("a nest"))}


def export_for_optimum(repository, folder):
    from optimum.exporters.onnx import main_export

    main_export(repository, folder, "text-generation-with-past", do_validation=False)
    return {}


def use_optimum(folder):
    import torch
    from optimum.onnxruntime import ORTModelForCausalLM
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(folder, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    prompts = tokenizer(SENTENCES, padding=True, return_tensors="pt")
    model, results = ORTModelForCausalLM.from_pretrained(folder), {"prompts": SENTENCES}
    for way, binds, beams in [("plain", False, 1), ("bound", True, 1), ("beams", True, 2)]:
        model.use_io_binding = binds
        written = model.generate(
            **prompts,
            max_new_tokens=12,
            num_beams=beams,
            output_logits=True,
            return_dict_in_generate=True,
        )
        results[f"{way}_texts"] = tokenizer.batch_decode(written.sequences)
        results[f"{way}_logits"] = torch.stack(written.logits).numpy()
    return results


if __name__ == "__main__":
    name, result, *paths = sys.argv[1:]
    arrays = globals()[name](*paths)
    np.savez(result, engine=sys.modules["onnxruntime"].InferenceSession.__module__, **arrays)
