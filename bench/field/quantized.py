"""Times 8-bit files beside their float originals, on a GPU: python quantized.py. In milliseconds.

onnxruntime's own tools quantize the race's models, as users do. An error is relative to the same
file on onnxruntime's CPU provider; rounding to codes makes any two engines differ by a little.
It imports bench/'s modules, so put that on PYTHONPATH.
The whole takes some minutes, so split it while tuning.
"""

from __future__ import annotations

import logging
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import onnx
import onnxruntime
from onnxruntime import quantization as q

import models
import race
import roost

PRECISIONS: dict[str, dict[str, Any]] = {"default": {}, "half": {"precision": "float16"}}
WAYS = {"resnet50": ("qdq", "qoperator"), "bert-base": ("dynamic", "qdq", "float8")}


class Samples(q.CalibrationDataReader):
    def __init__(self, name: str) -> None:
        self.feeds = iter([race.encoder_feed(name, 2, "float32", 0)])

    def get_next(self) -> race.Feed | None:
        return next(self.feeds, None)


def layers_with_weights(model: onnx.ModelProto) -> list[str]:
    weights = {tensor.name for tensor in model.graph.initializer}
    layers = [n for n in model.graph.node if n.op_type == "MatMul" and n.input[1] in weights]
    for layer in layers:
        layer.name = layer.name or layer.output[0]
    return [layer.name for layer in layers]


def quantize(name: str, how: str, source: Path, target: Path) -> None:
    model = onnx.load(source)
    model.graph.ClearField("value_info")
    if how == "dynamic":
        q.quantize_dynamic(model, target, weight_type=q.QuantType.QInt8)
    elif how == "float8":
        # As files for TensorRT have it: only what a layer with weights reads is quantized.
        q.quantize_static(
            model,
            target,
            Samples(name),
            activation_type=q.QuantType.QFLOAT8E4M3FN,
            weight_type=q.QuantType.QFLOAT8E4M3FN,
            calibrate_method=q.CalibrationMethod.Distribution,
            op_types_to_quantize=["MatMul"],
            nodes_to_quantize=layers_with_weights(model),
            extra_options={"OpTypesToExcludeOutputQuantization": ["MatMul"]},
        )
    else:
        form = q.QuantFormat.QDQ if how == "qdq" else q.QuantFormat.QOperator
        q.quantize_static(
            model,
            target,
            Samples(name),
            form,
            per_channel=True,
            activation_type=q.QuantType.QInt8 if how == "qdq" else q.QuantType.QUInt8,
            op_types_to_quantize=["MatMul"] if name == "bert-base" else None,
        )


def main() -> None:
    logging.disable(logging.WARNING)
    for name, ways in WAYS.items():
        with tempfile.TemporaryDirectory() as folder:
            source, feed = (
                models.write(name, folder, "float32"),
                race.encoder_feed(name, 32, "float32", 0),
            )
            resident = {key: roost.tensor(value, device="cuda") for key, value in feed.items()}
            for how in ("float", *ways):
                path = source if how == "float" else Path(folder, f"{how}.onnx")
                if how != "float":
                    quantize(name, how, source, path)
                expected = onnxruntime.InferenceSession(path).run(None, feed)[0]
                for label, settings in PRECISIONS.items():
                    try:
                        session = roost.Session(path, device="cuda", **settings)
                        session.warmup(resident)
                        ms = race.median_ms(
                            partial(session.run, resident), roost.device("cuda").synchronize, 15
                        )
                        error = race.distance(session.run(resident)[0], expected)
                        result = f"ms={ms:.3f} error={error:.2g}"
                    except roost.Error as fault:
                        result = f"FAULT {str(fault)[:150]}"
                    print(f"{name}:32 {how:10} {label:8}", result, flush=True)


if __name__ == "__main__":
    main()
