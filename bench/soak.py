"""Whether memory levels off over many runs, many shapes and many loads.

    python bench/soak.py [--device cuda] [--runs 100000] [--shapes 10000] [--loads 1000]

Every answer is checked. The exit status is 1 if something still grows in the last half of a phase.
"""

import argparse
import ctypes
import gc
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import roost

WIDTH = 128
SAMPLES = 10
MIB = 1 << 20
# Heaps and drivers grow in steps, which are no leak.
SLACK_BYTES = 8 * MIB


class Layer:
    """softmax(relu(x @ weight)), for any batch and length."""

    def __init__(self, seed: int) -> None:
        random = np.random.default_rng(seed)
        self.weight = random.standard_normal((WIDTH, WIDTH), np.float32) / WIDTH**0.5

    def save(self, path: Path) -> Path:
        nodes = [
            helper.make_node("MatMul", ["x", "weight"], ["product"]),
            helper.make_node("Relu", ["product"], ["active"]),
            helper.make_node("Softmax", ["active"], ["y"]),
        ]
        x, y = (
            helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", "length", WIDTH])
            for name in "xy"
        )
        weight = numpy_helper.from_array(self.weight, "weight")
        graph = helper.make_graph(nodes, "soak", [x], [y], [weight])
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)]), path)
        return path

    def check(self, session: roost.Session, x: np.ndarray) -> np.ndarray:
        """Compares the last row alone, which keeps NumPy from taking most of the time."""
        y = session.run({"x": x})[0].numpy()
        powers = np.exp(np.maximum(x[-1, -1] @ self.weight, 0))
        if not np.allclose(y[-1, -1], powers / powers.sum(), rtol=1e-3, atol=0):
            sys.exit(f"a wrong answer for shape {x.shape}")
        return y


def taken_from_cuda(device: roost.Device) -> int:
    """What the driver says is in use: modules and graphs too, and other processes' memory."""
    driver, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    if (
        driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), int(device.name.partition(":")[2]))
        or driver.cuCtxSetCurrent(context)
        or driver.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total))
    ):
        sys.exit("the CUDA driver does not say how much memory is in use")
    return total.value - free.value


def memory_of(device: roost.Device) -> dict[str, int]:
    """The pool may keep idle memory up to a bound of its own, which would hide a leak."""
    gc.collect()
    device.synchronize()
    held = device.stats()["bytes_held"]
    device.trim()
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    memory = {
        "process": pages * os.sysconf("SC_PAGE_SIZE"),
        "in use": device.stats()["bytes_in_use"],
        "held before a trim": held,
    }
    if device.name.startswith("cuda"):
        memory["driver"] = taken_from_cuda(device)
    return memory


def levels_off(title: str, device: roost.Device, count: int, step: Callable[[int], None]) -> bool:
    samples = []
    for sample in range(SAMPLES):
        for index in range(count * sample // SAMPLES, count * (sample + 1) // SAMPLES):
            step(index)
        samples.append(memory_of(device))
    print(f"{title}, in MiB after each tenth")
    verdicts = []
    for name in samples[0]:
        series = [sample[name] for sample in samples]
        verdicts.append(series[-1] <= max(series[: SAMPLES // 2]) + SLACK_BYTES)
        figures = " ".join(f"{size / MIB:7.1f}" for size in series)
        print(f"  {name:18} {figures}  {'level' if verdicts[-1] else 'GROWS'}", flush=True)
    print(f"  {'descriptors':18} {len(os.listdir('/proc/self/fd')):7}")
    return all(verdicts)


def soak_shapes(device: roost.Device, folder: Path, runs: int, shapes: int) -> bool:
    layer, random = Layer(0), np.random.default_rng(0)
    session = roost.Session(layer.save(folder / "shapes.onnx"), device)
    side = int(np.ceil(shapes**0.5))
    rows = random.standard_normal((side * side, WIDTH), np.float32)
    order = random.permutation(shapes)

    def feed(shape: int) -> np.ndarray:
        batch, length = shape // side + 1, shape % side + 1
        return rows[: batch * length].reshape(batch, length, WIDTH)

    warm = feed(shapes // 2)
    session.warmup({"x": warm})
    bits = layer.check(session, warm).tobytes()

    def run(index: int) -> None:
        layer.check(session, feed(order[index % shapes]))

    level = levels_off(f"{runs:,} runs over {shapes:,} shapes", device, runs, run)
    if layer.check(session, warm).tobytes() != bits:
        sys.exit("a feed that was warmed up is no longer bitwise identical")
    return level


def soak_loads(device: roost.Device, folder: Path, loads: int) -> bool:
    x = np.random.default_rng(0).standard_normal((2, 16, WIDTH), np.float32)

    def load(index: int) -> None:
        layer = Layer(index)
        session = roost.Session(layer.save(folder / "loads.onnx"), device)
        for _ in range(3):  # A GPU builds its graph on the second.
            layer.check(session, x)

    return levels_off(f"{loads:,} loads, each with new weights", device, loads, load)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="auto")
    parser.add_argument("--runs", type=int, default=100_000)
    parser.add_argument("--shapes", type=int, default=10_000)
    parser.add_argument("--loads", type=int, default=1_000)
    options = parser.parse_args()
    device = roost.device(options.device)
    print(device.name)
    with tempfile.TemporaryDirectory() as folder:
        verdicts = [
            soak_shapes(device, Path(folder), options.runs, options.shapes),
            soak_loads(device, Path(folder), options.loads),
        ]
    sys.exit(0 if all(verdicts) else 1)


if __name__ == "__main__":
    main()
