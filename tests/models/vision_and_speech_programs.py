"""As clients/programs.py, for ultralytics, ddddocr and onnx-asr."""

import io
import os
import sys
from importlib.resources import files
from pathlib import Path

import numpy as np


def import_ultralytics(folder):
    """By default it looks up hosts, reports its use, and installs and downloads what it lacks."""
    os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0", YOLO_CONFIG_DIR=folder)
    import ultralytics

    ultralytics.settings.update(sync=False)
    return ultralytics


def export_yolo(folder, architecture, sizes):
    import torch

    ultralytics = import_ultralytics(folder)
    torch.manual_seed(0)
    yolo = ultralytics.YOLO(f"{architecture}.yaml")
    # Untrained, its activations fade to nothing. With a picture's statistics, they depend on it.
    for layer in yolo.model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
            torch.nn.init.constant_(layer.weight, 0.3)
    with torch.no_grad():
        yolo.model.train()(torch.rand(2, 3, 256, 256))
    yolo.save(Path(folder, "yolo.pt"))
    trained = ultralytics.YOLO(Path(folder, "yolo.pt"))
    trained.export(format="onnx", imgsz=256, dynamic=sizes == "dynamic", simplify=False)
    return {}


def use_ultralytics(folder, task):
    ultralytics = import_ultralytics(folder)
    yolo = ultralytics.YOLO(Path(folder, "yolo.onnx"), task=task)
    picture = np.random.default_rng(0).integers(0, 256, (200, 256, 3), np.uint8)
    (found,) = yolo.predict(picture, imgsz=256, conf=1e-6, max_det=5)
    masks = {} if found.masks is None else {"areas": found.masks.data.float().sum((1, 2)).numpy()}
    boxes = found.boxes.numpy()
    return {"boxes": boxes.xyxy, "scores": boxes.conf, "classes": boxes.cls.astype(int), **masks}


def use_ddddocr():
    import ddddocr
    from PIL import Image, ImageDraw, ImageFont

    def png(size, fall):
        picture, file = Image.new("RGB", size, (200, 220, 180)), io.BytesIO()
        for i, digit in enumerate("7385"):
            corner = 12 + size[0] // 4 * i, 6 + fall * i
            ImageDraw.Draw(picture).text(corner, digit, "darkred", ImageFont.load_default(48))
        picture.save(file, "PNG")
        return file.getvalue()

    readers = (ddddocr.DdddOcr(show_ad=False, beta=beta) for beta in (False, True))
    detector = ddddocr.DdddOcr(show_ad=False, ocr=False, det=True)
    return {
        "texts": [reader.classification(png((200, 64), 0)) for reader in readers],
        "boxes": sorted(detector.detection(png((320, 200), 30))),
    }


def use_onnx_asr():
    from onnx_asr.preprocessors.preprocessor import OnnxPreprocessor
    from onnx_asr.preprocessors.resampler import Resampler

    sound = 0.1 * np.random.default_rng(0).standard_normal((2, 16_000), np.float32)
    lengths, results = np.array([16_000, 11_111]), {}
    for file in files("onnx_asr.preprocessors").joinpath("data").iterdir():
        if file.name.endswith(".onnx") and not file.name.startswith("resample"):
            outputs = OnnxPreprocessor(file.name, {})(sound, lengths)
            results[file.name], results[f"{file.name} lengths"] = outputs
    resample = Resampler(16_000, {})
    for rate in (8_000, 22_050, 44_100, 48_000):
        results[f"{rate} Hz"], results[f"{rate} Hz lengths"] = resample(sound, lengths, rate)
    return results


if __name__ == "__main__":
    arrays = globals()[sys.argv[1]](*sys.argv[3:])
    import onnxruntime

    np.savez(sys.argv[2], engine=onnxruntime.InferenceSession.__module__, **arrays)
