"""Language models as they are published for onnxruntime: python language.py [ROW...], on a GPU.

`write` lays a model out as onnxruntime-genai's builder does (GroupQueryAttention with its rotary
tables, MatMulNBits, fused skip norms), with random weights. A row is NAME or NAME-q4. Times are in
milliseconds; a floor is the bytes that must be read at 3 TB/s, or the arithmetic at 800 TFLOP/s.

With --generate, the rows are those of roost.LanguageModel, and not of a plain loop.
"""

from __future__ import annotations

import argparse
import json
import statistics
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from onnx import TensorProto, helper, numpy_helper

BLOCK, POSITIONS, PERIOD = 32, 8192, 1_000_003


@dataclass
class Sizes:
    layers: int
    width: int
    heads: int
    kv_heads: int
    head: int
    hidden: int
    vocabulary: int


MODELS = {
    "tiny": Sizes(2, 128, 4, 2, 32, 256, 1000),
    "llama-1b": Sizes(16, 2048, 32, 8, 64, 8192, 128256),
    "phi-3.8b": Sizes(32, 3072, 32, 32, 96, 8192, 32064),
    "llama-8b": Sizes(32, 4096, 32, 8, 128, 14336, 128256),
}


class Writer:
    def __init__(self, data: BinaryIO, packed: bool) -> None:
        self.data, self.packed, self.rng = data, packed, np.random.default_rng(0)
        self.nodes: list[Any] = []
        self.tensors: list[TensorProto] = []
        self.noise = self.rng.standard_normal(PERIOD, np.float32)
        self.product_bytes = self.product_weights = 0

    def constant(self, values: np.ndarray) -> str:
        name = f"w{len(self.tensors)}"
        if values.nbytes < 1024:
            self.tensors.append(numpy_helper.from_array(values, name))
            return name
        tensor = TensorProto(
            name=name,
            dims=values.shape,
            data_location=TensorProto.EXTERNAL,
            data_type=helper.np_dtype_to_tensor_dtype(values.dtype),
        )
        for key, value in dict(
            location="model.onnx.data", offset=self.data.tell(), length=values.nbytes
        ).items():
            tensor.external_data.add(key=key, value=str(value))
        values.tofile(self.data)
        self.tensors.append(tensor)
        return name

    def normal(self, shape: tuple[int, ...], deviation: float, mean: float = 0) -> str:
        values = np.roll(self.noise, self.rng.integers(PERIOD)) * deviation + mean
        return self.constant(np.resize(values.astype(np.float16), shape))

    def op(
        self, kind: str, *inputs: str, outputs: list[str] | None = None, **attributes: Any
    ) -> str:
        outputs = outputs or [f"v{len(self.nodes)}"]
        domain = "com.microsoft" if kind.startswith(("Skip", "Group", "MatMulN")) else ""
        self.nodes.append(helper.make_node(kind, inputs, outputs, domain=domain, **attributes))
        return outputs[0]

    def linear(self, x: str, k: int, n: int, outputs: list[str] | None = None) -> str:
        self.product_weights += k * n
        self.product_bytes += k * n // 2 + 2 * k * n // BLOCK if self.packed else 2 * k * n
        if not self.packed:
            return self.op("MatMul", x, self.normal((k, n), k**-0.5), outputs=outputs)
        nibbles = self.rng.integers(1, 16, (2, PERIOD), dtype=np.uint8)
        codes = self.constant(np.resize(nibbles[0] | nibbles[1] << 4, (n, k // BLOCK, BLOCK // 2)))
        scales = self.normal((n * k // BLOCK,), 0.02 * k**-0.5, 0.23 * k**-0.5)
        return self.op(
            "MatMulNBits", x, codes, scales, outputs=outputs, K=k, N=n, bits=4, block_size=BLOCK
        )


def write(row: str, folder: Path) -> tuple[Path, Writer]:
    s = MODELS[row.removesuffix("-q4")]
    info, half = helper.make_tensor_value_info, TensorProto.FLOAT16
    inputs = [
        info("input_ids", TensorProto.INT64, ["batch_size", "sequence_length"]),
        info("attention_mask", TensorProto.INT64, ["batch_size", "total_sequence_length"]),
    ]
    outputs = [info("logits", half, ["batch_size", "sequence_length", s.vocabulary])]
    with open(folder / "model.onnx.data", "wb") as data:
        w = Writer(data, row.endswith("-q4"))
        one = w.constant(np.array([1]))
        lengths = w.op(
            "Cast", w.op("Sub", w.op("ReduceSum", "attention_mask", one), one), to=TensorProto.INT32
        )
        total = w.op(
            "Cast",
            w.op("Gather", w.op("Shape", "attention_mask"), w.constant(np.array(1))),
            to=TensorProto.INT32,
        )
        angles = np.arange(POSITIONS)[:, None] * 5e5 ** -np.linspace(
            0, 1, s.head // 2, endpoint=False
        )
        tables = [w.constant(f(angles).astype(np.float16)) for f in (np.cos, np.sin)]
        stream = w.op("Gather", w.normal((s.vocabulary, s.width), 1), "input_ids")
        x = w.op(
            "SimplifiedLayerNormalization",
            stream,
            w.normal((s.width,), 0.02, 1),
            epsilon=1e-5,
            axis=-1,
        )

        def add_and_norm(stream: str, change: str) -> tuple[str, str]:
            names = [f"{change}.normed", "", "", f"{change}.sum"]
            return names[3], w.op(
                "SkipSimplifiedLayerNormalization",
                stream,
                change,
                w.normal((s.width,), 0.02, 1),
                outputs=names,
                epsilon=1e-5,
            )

        for layer in range(s.layers):
            pasts, presents = (
                [f"{side}.{layer}.{part}" for part in ("key", "value")]
                for side in ("past_key_values", "present")
            )
            inputs += [
                info(n, half, ["batch_size", s.kv_heads, "past_sequence_length", s.head])
                for n in pasts
            ]
            outputs += [
                info(n, half, ["batch_size", s.kv_heads, "total_sequence_length", s.head])
                for n in presents
            ]
            qkv = w.linear(x, s.width, (s.heads + 2 * s.kv_heads) * s.head)
            mixed = w.op(
                "GroupQueryAttention",
                qkv,
                "",
                "",
                *pasts,
                lengths,
                total,
                *tables,
                outputs=[f"mixed.{layer}", *presents],
                num_heads=s.heads,
                kv_num_heads=s.kv_heads,
                do_rotary=1,
                scale=s.head**-0.5,
            )
            stream, x = add_and_norm(stream, w.linear(mixed, s.heads * s.head, s.width))
            gate, up = (w.linear(x, s.width, s.hidden) for _ in range(2))
            gated = w.op("Mul", w.op("Mul", gate, w.op("Sigmoid", gate)), up)
            stream, x = add_and_norm(stream, w.linear(gated, s.hidden, s.width))
        w.linear(x, s.width, s.vocabulary, ["logits"])
    model = helper.make_model(
        helper.make_graph(w.nodes, row, inputs, outputs, w.tensors),
        ir_version=10,
        opset_imports=[helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)],
    )
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    config = {"model": {"context_length": POSITIONS}}
    (folder / "genai_config.json").write_text(json.dumps(config))
    return folder / "model.onnx", w


def measure(row: str, device: str = "cuda") -> None:
    import roost

    s, wait = MODELS[row.removesuffix("-q4")], roost.device(device).synchronize
    with tempfile.TemporaryDirectory() as folder:
        path, writer = write(row, Path(folder))
        start = time.perf_counter()
        session = roost.Session(path, device=device)
        names = [i.name for i in session.inputs[2:]]

        def prompt(lengths: np.ndarray) -> dict[str, Any]:
            mask = (np.arange(lengths.max()) < lengths[:, None]).astype(np.int64)
            empty = np.zeros((len(lengths), s.kv_heads, 0, s.head), np.float16)
            return {"input_ids": mask * 7, "attention_mask": mask, **dict.fromkeys(names, empty)}

        def following(feed: dict[str, Any], results: Any) -> dict[str, Any]:
            ones = np.ones((len(feed["input_ids"]), 1), np.int64)
            return {
                "input_ids": ones,
                "attention_mask": np.hstack([feed["attention_mask"], ones]),
                **dict(zip(names, results[1:], strict=False)),
            }

        def timed(feed: dict[str, Any]) -> tuple[float, Any]:
            start = time.perf_counter()
            results = session.run(feed)
            wait()
            return 1e3 * (time.perf_counter() - start), results

        np.asarray(session.run(prompt(np.array([20])))[0][0, -1])
        print(f"{row:12} first token        s={time.perf_counter() - start:.1f}", flush=True)
        wait()
        in_use = (
            roost.device(device).stats()["bytes_in_use"]
            / (Path(folder) / "model.onnx.data").stat().st_size
        )
        print(f"{row:12} memory over file   times={in_use:.2f}", flush=True)
        for label, lengths in {
            "1 stream": np.array([512]),
            "32 equal": np.full(32, 512),
            "32 ragged": np.linspace(64, 960, 32).astype(int),
        }.items():
            feed, times = prompt(lengths), []
            results = session.run(feed)
            for step in range(40):
                feed = following(feed, results)
                if step == 1:
                    session.warmup(feed)
                spent, results = timed(feed)
                times.append(spent)
            cache = 4 * s.layers * s.kv_heads * s.head * (lengths + 20).sum()
            print(
                f"{row:12} step, {label:10} ms={statistics.median(times):.3f}",
                f"floor={(writer.product_bytes + cache) / 3e9:.3f}",
                flush=True,
            )
        for length in 128, 2048:
            feed = prompt(np.array([length]))
            session.warmup(feed)
            floor = max(2 * writer.product_weights * length / 800e9, writer.product_bytes / 3e9)
            ms = min(timed(feed)[0] for _ in range(5))
            print(
                f"{row:12} prompt of {length:<6} ms={ms:.3f} floor={floor:.3f}",
                flush=True,
            )


def measure_generation(row: str, device: str = "cuda") -> None:
    """Every prompt is random and new, so none is found in the cache, and no stream stops early."""
    import roost

    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        write(row, Path(folder))
        start = time.perf_counter()
        model = roost.LanguageModel(folder, device)
        print(f"{row:12} load               s={time.perf_counter() - start:.1f}", flush=True)

        def begin(lengths: Any, tokens: int, **options: Any) -> tuple[float, list[Any]]:
            prompts = [rng.integers(model.vocabulary_size, size=n).tolist() for n in lengths]
            start = time.perf_counter()
            return start, [model.generate(ids, max_tokens=tokens, **options) for ids in prompts]

        def seconds(lengths: Any, tokens: int, **options: Any) -> float:
            start, streams = begin(lengths, tokens, **options)
            assert sum(len(list(stream)) for stream in streams) == len(lengths) * tokens
            return time.perf_counter() - start

        def step_ms(lengths: Any) -> float:
            _, streams = begin(lengths, 60)
            times = [time.perf_counter() for _ in streams[-1]]
            return 1e3 * (times[40] - times[0]) / 40

        # Kernels for a size that recurs are compiled in the background, so a first pass is slower.
        for label, lengths in {"1 stream": [512], "32 ragged": range(64, 960, 28)}.items():
            first, *later = (step_ms(lengths) for _ in range(6))
            print(f"{row:12} step, {label:10} ms={min(later):.3f} first={first:.3f}", flush=True)
        for length in 128, 2048:
            ms = 1e3 * min(seconds([length], 1) for _ in range(5))
            print(f"{row:12} prompt of {length:<6} ms={ms:.3f}", flush=True)
        for count, temperature in (64, 0), (256, 0), (64, 1):
            first, *later = (
                count * 128 / seconds([128] * count, 128, temperature=temperature) for _ in range(4)
            )
            print(
                f"{row:12} {count} streams of 128 + 128, temperature {temperature}:",
                f"tokens/s={statistics.median(later):.0f} first={first:.0f}",
                flush=True,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW")
    parser.add_argument("--generate", action="store_true")
    parser.add_argument("--device", default="cuda")
    arguments = parser.parse_args()
    for name in arguments.rows or ["llama-1b-q4", "phi-3.8b-q4", "llama-8b-q4", "llama-8b"]:
        (measure_generation if arguments.generate else measure)(name, arguments.device)
