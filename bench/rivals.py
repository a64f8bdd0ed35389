"""Times TensorRT or onnxruntime's CUDA provider on an encoder: python rivals.py RIVAL FILE FEED.npz

Each is tuned as its users would: fixed shapes, buffers that stay on the GPU, and a CUDA graph. It
prints the median milliseconds of one run and one synchronisation. race.py calls this for each rival
that is installed.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from race import Feed, median_ms
from reference import onnxruntime

RUNS = 100


def onnxruntime_cuda(path: str, feed: Feed) -> float:
    provider = "CUDAExecutionProvider", {"enable_cuda_graph": "1", "prefer_nhwc": "1"}
    options = onnxruntime.SessionOptions()
    reference = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    # Fixed sizes fold the shape arithmetic, whose nodes on the CPU would forbid a graph.
    for declared in reference.get_inputs():
        for dim, size in zip(declared.shape, feed[declared.name].shape, strict=True):
            if isinstance(dim, str):
                options.add_free_dimension_override_by_name(dim, size)
    session = onnxruntime.InferenceSession(path, options, providers=[provider])
    if session.get_providers()[0] != provider[0]:
        sys.exit("onnxruntime could not start its CUDA provider")
    binding = session.io_binding()
    place = onnxruntime.OrtValue.ortvalue_from_numpy
    for name, value in feed.items():
        binding.bind_ortvalue_input(name, place(value, "cuda"))
    for output, value in zip(session.get_outputs(), reference.run(None, feed), strict=True):
        binding.bind_ortvalue_output(output.name, place(value, "cuda"))
    return warm_median(lambda: session.run_with_iobinding(binding), lambda: None)  # It waits.


def tensorrt_engine(path: str, feed: Feed) -> Any:
    import tensorrt as trt

    logger = trt.Logger(trt.Logger.ERROR)
    builder = trt.Builder(logger)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger)
    if not parser.parse_from_file(path):
        sys.exit(str(parser.get_error(0)))
    config, profile = builder.create_builder_config(), builder.create_optimization_profile()
    for name, value in feed.items():
        profile.set_shape(name, value.shape, value.shape, value.shape)
    config.add_optimization_profile(profile)
    built = builder.build_serialized_network(network, config)
    return trt.Runtime(logger).deserialize_cuda_engine(built)


def tensorrt(path: str, feed: Feed) -> float:
    import torch

    from peers import captured

    engine = tensorrt_engine(path, feed)
    context = engine.create_execution_context()
    buffers = {name: torch.from_numpy(value).cuda() for name, value in feed.items()}
    for name, value in feed.items():
        context.set_input_shape(name, value.shape)
    for name in map(engine.get_tensor_name, range(engine.num_io_tensors)):
        if name not in buffers:  # Wide enough for any element type.
            shape = tuple(context.get_tensor_shape(name))
            buffers[name] = torch.empty(shape, dtype=torch.int64, device="cuda")
        context.set_tensor_address(name, buffers[name].data_ptr())
    replay = captured(lambda: context.execute_async_v3(torch.cuda.current_stream().cuda_stream))
    return warm_median(replay, torch.cuda.synchronize)


def warm_median(run: Callable[[], object], wait: Callable[[], object]) -> float:
    median_ms(run, wait, 10)
    return min(median_ms(run, wait, RUNS) for _ in range(2))


if __name__ == "__main__":
    rival, model, arrays = sys.argv[1:]
    print({"ort_cuda": onnxruntime_cuda, "tensorrt": tensorrt}[rival](model, dict(np.load(arrays))))
