"""The trained models, from the hub or from a folder that `python trained.py FOLDER` prepared.

A prepared model has its weights rounded to float16, to halve what travels to a machine with no
network. They are widened again when it is loaded.
"""

import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnx import TensorProto, numpy_helper
from safetensors.numpy import load_file

import resnet

MINILM = "Xenova/all-MiniLM-L6-v2"
RESNET = "timm/resnet18.a1_in1k"
PIPER = "rhasspy/piper-voices"
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
DOWNLOADS = {
    "minilm": lambda: onnx.load(hf_hub_download(MINILM, "onnx/model.onnx")),
    "resnet18": lambda: resnet.resnet18(load_file(hf_hub_download(RESNET, "model.safetensors"))),
    "piper": lambda: onnx.load(hf_hub_download(PIPER, VOICE)),
}
UNCHANGED = {
    "minilm/tokenizer.json": (MINILM, "tokenizer.json"),
    "minilm_quantized.onnx": (MINILM, "onnx/model_quantized.onnx"),
    "piper/voice.json": (PIPER, f"{VOICE}.json"),
}
ROUNDED = "rounded.onnx"


def convert(tensors, source, target):
    limit = np.finfo(target).max  # An attention mask's lowest float must stay finite.
    for tensor in tensors:
        values = numpy_helper.to_array(tensor)
        if values.dtype == source:
            values = values.astype(np.float32).clip(-limit, limit).astype(target)
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))


def load(name, folder=None):
    """The model in float32."""
    if folder is None:
        return DOWNLOADS[name]()
    model = onnx.load(Path(folder) / name / ROUNDED)
    convert(model.graph.initializer, np.float16, np.float32)
    return model


def path(name, folder=None):
    """Of a file that is used as the hub has it."""
    return hf_hub_download(*UNCHANGED[name]) if folder is None else str(Path(folder) / name)


def narrow(graph):
    """Replaces float32 by float16 throughout."""
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    constants = [attribute.t for attribute in attributes if attribute.HasField("t")]
    convert([*graph.initializer, *constants], np.float32, np.float16)
    for attribute in attributes:
        if attribute.name == "to" and attribute.i == TensorProto.FLOAT:
            attribute.i = TensorProto.FLOAT16
    for value in (*graph.input, *graph.output, *graph.value_info):
        if value.type.tensor_type.elem_type == TensorProto.FLOAT:
            value.type.tensor_type.elem_type = TensorProto.FLOAT16


def prepare(folder):
    for name in DOWNLOADS:
        model = load(name)
        convert(model.graph.initializer, np.float32, np.float16)
        (folder / name).mkdir(parents=True, exist_ok=True)
        onnx.save(model, folder / name / ROUNDED)
    for name in UNCHANGED:
        shutil.copyfile(path(name), path(name, folder))


if __name__ == "__main__":
    prepare(Path(sys.argv[1]))
