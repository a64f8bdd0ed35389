"""Writes ResNet-18 as ONNX from timm's weights, which spares installing torch to export it."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


def resnet18(weights):
    nodes = []

    def add(op, *inputs, **attributes):
        output = f"{op}_{len(nodes)}"
        nodes.append(helper.make_node(op, inputs, [output], name=output, **attributes))
        return output

    def conv_norm(x, conv, norm, stride):
        pad = weights[f"{conv}.weight"].shape[-1] // 2
        x = add("Conv", x, f"{conv}.weight", strides=[stride] * 2, pads=[pad] * 4)
        parts = ("weight", "bias", "running_mean", "running_var")
        return add("BatchNormalization", x, *(f"{norm}.{part}" for part in parts))

    def block(x, name, stride):
        y = add("Relu", conv_norm(x, f"{name}.conv1", f"{name}.bn1", stride))
        y = conv_norm(y, f"{name}.conv2", f"{name}.bn2", 1)
        if stride != 1:
            x = conv_norm(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return add("Relu", add("Add", y, x))

    x = add("Relu", conv_norm("pixels", "conv1", "bn1", 2))
    x = add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for layer, stride in enumerate((1, 2, 2, 2), start=1):
        x = block(block(x, f"layer{layer}.0", stride), f"layer{layer}.1", 1)
    x = add("Flatten", add("GlobalAveragePool", x))
    nodes.append(helper.make_node("Gemm", [x, "fc.weight", "fc.bias"], ["logits"], transB=1))

    graph = helper.make_graph(
        nodes,
        "resnet18",
        [helper.make_tensor_value_info("pixels", TensorProto.FLOAT, ["batch", 3, "h", "w"])],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", 1000])],
        [numpy_helper.from_array(w, name) for name, w in weights.items() if w.dtype == np.float32],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.checker.check_model(model)
    return model
