"""Times recurrent models on the CPU beside onnxruntime: python recurrent.py [ROW...].

`whisper-vad` is faster-whisper's voice detector on an hour of sound, and `kokoro` ten sentences of
different lengths. `lstm:WxH:B` and `gru:WxH:B` are one call of a layer of H cells on B sequences
of width W, and `bilstm` runs in both directions. Each of their calls has a new length.

The engines take turns on one thread, and are timed by its CPU time, so the machine may be busy.
Memory is the peak of a fresh process, less what it held before it opened the model.
"""

from __future__ import annotations

import argparse
import multiprocessing
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnx import TensorProto, helper, numpy_helper

import roost
from cpu import Opener, Run, open_peer, open_roost
from race import Feed, distance

LAYERS = ["lstm:128x128", "bilstm:288x48", "bilstm:512x256", "gru:128x256"]
ROWS = [*(f"{layer}:{batch}" for layer in LAYERS for batch in (1, 16)), "whisper-vad", "kokoro"]
KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX"
# "Good morning. The birds fly home in the evening.", as Kokoro's phonemes.
SENTENCE = [92, 156, 135, 46, 16, 55, 156, 76, 158, 123, 56, 102, 112, 4, 16, 81, 83, 16, 44, 156]
SENTENCE += [87, 158, 46, 68, 16, 48, 54, 156, 43, 102, 16, 50, 156, 57, 135, 55, 16, 102, 56, 16]
SENTENCE += [81, 102, 16, 156, 51, 158, 64, 56, 102, 112, 4]
VAD_RATE, VAD_WINDOW, VAD_CONTEXT, VAD_BATCH = 16000, 512, 64, 10000
# Kokoro takes a phase of pi or -pi from the sign of imaginary parts that should be zero, in the
# first and the last bin of an STFT. There, each engine's rounding decides.
SPECTROGRAM_TOLERANCE = 0.35

Calls = Iterator[np.ndarray]


def vowel(rate: int, pitch: int) -> np.ndarray:
    """Half a second of harmonics, shaped by the formants of an "ah"."""
    time = np.arange(rate // 2) / rate
    harmonics = np.arange(pitch, 3000, pitch)[:, None]
    gains = sum(1 / (1 + ((harmonics - formant) / 90) ** 2) for formant in (700, 1200, 2600))
    return np.asarray((gains * np.sin(2 * np.pi * harmonics * time * (1 + time / 5))).sum(0) / 10)


def detect_voice(run: Run, seconds: int = 3600) -> Calls:
    """As faster-whisper does: in batches of windows, each of which begins with the end of the one
    before, and with the states carried on. The sound is vowels and pauses, made as it is needed."""
    rng = np.random.default_rng(0)
    pieces = np.array([vowel(VAD_RATE, pitch) for pitch in range(100, 240, 20)], np.float32)
    pieces = np.concatenate([pieces, 0 * pieces]) + rng.normal(0, 0.003, 8000).astype(np.float32)
    h = c = np.zeros((1, 1, 128), np.float32)
    windows = np.zeros((VAD_BATCH, VAD_CONTEXT + VAD_WINDOW), np.float32)
    for left in range(seconds * VAD_RATE // VAD_WINDOW + 1, 0, -VAD_BATCH):
        sound = rng.choice(pieces, VAD_BATCH * VAD_WINDOW // pieces.shape[1])
        windows[:, VAD_CONTEXT:] = sound.reshape(-1, VAD_WINDOW)
        windows[1:, :VAD_CONTEXT] = windows[:-1, -VAD_CONTEXT:]
        probabilities, h, c = run({"input": windows[:left], "h": h, "c": c})
        windows[0, :VAD_CONTEXT] = windows[-1, -VAD_CONTEXT:]
        yield probabilities


def spectrogram(sound: np.ndarray) -> np.ndarray:
    frames = np.lib.stride_tricks.sliding_window_view(sound.ravel(), 1024)[::256]
    return np.asarray(np.abs(np.fft.rfft(frames * np.hanning(1024))))


def kokoro_style(model: onnx.ModelProto) -> np.ndarray:
    """In place of a voice file. Training moves the weights that read a style along the usual style,
    as far as it moves their biases. A random one drives the sound far beyond full scale."""
    weights = {
        each.name: numpy_helper.to_array(each)
        for each in model.graph.initializer
        if ".fc." in each.name
    }
    halves = []
    for part in ("decoder.decoder", "predictor"):
        names = [name for name in weights if part in name and name.endswith("weight")]
        usual = np.sum(
            [weights[name.replace("weight", "bias")] @ weights[name] for name in names], 0
        )
        halves.append(usual / usual.std() / 10)
    return np.concatenate(halves)[None]


def kokoro_feed(style: np.ndarray, length: int) -> Feed:
    ids = np.array([[0, *SENTENCE[:length], 0]])
    return {"input_ids": ids, "style": style, "speed": np.ones(1, np.float32)}


def speak(style: np.ndarray, run: Run) -> Calls:
    """Gives spectrograms, since the phase of Kokoro's waveform is chaotic. The longest is first."""
    for length in (51, 4, 14, 9, 24, 17, 36, 30, 6, 42):
        yield spectrogram(run(kokoro_feed(style, length))[0])


def write_layer(path: Path, kind: str, width: int, hidden: int) -> None:
    ways, rows = 2 if kind == "bilstm" else 1, hidden * (3 if kind == "gru" else 4)
    rng = np.random.default_rng(0)
    shapes = {"w": (ways, rows, width), "r": (ways, rows, hidden), "b": (ways, 2 * rows)}
    layer = helper.make_node(
        "GRU" if kind == "gru" else "LSTM",
        ["x", *shapes],
        ["y"],
        hidden_size=hidden,
        direction="bidirectional" if ways == 2 else "forward",
        linear_before_reset=1 if kind == "gru" else None,
    )
    graph = helper.make_graph(
        [layer],
        kind,
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["steps", "batch", width])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [
            numpy_helper.from_array(rng.normal(0, 0.5 / hidden**0.5, shape).astype("f"), name)
            for name, shape in shapes.items()
        ],
    )
    opsets = [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)


def recur(width: int, batch: int, run: Run) -> Calls:
    rng = np.random.default_rng(0)
    x = rng.standard_normal((150, batch, width), np.float32)
    for steps in rng.permutation(np.arange(50, 151))[: 100 if batch == 1 else 20]:
        yield run({"x": x[:steps]})[0]


@dataclass
class Workload:
    path: Path
    calls: Callable[[Run], Calls]
    tolerance: float = 1e-4
    # Of the calls' times. A whole model is timed from its first call, which compiles.
    summary: Callable[[list[float]], float] = sum
    open_peer: Opener = open_peer


def workload(label: str, folder: Path, scratch: Path) -> Workload:
    if label == "kokoro":
        path = Path(hf_hub_download(KOKORO, "onnx/model.onnx"))
        return Workload(path, partial(speak, kokoro_style(onnx.load(path))), SPECTROGRAM_TOLERANCE)
    if label == "whisper-vad":
        if not (path := folder / "whisper_vad.onnx").exists():
            sys.exit(f"{path} is missing: `make prepared-models` writes it to build/models")
        # As faster-whisper opens it.
        return Workload(path, detect_voice, open_peer=partial(open_peer, arena=False))
    kind, *sizes = re.split("[:x]", label)
    width, hidden, batch = map(int, sizes)
    write_layer(path := scratch / "layer.onnx", kind, width, hidden)
    return Workload(path, partial(recur, width, batch), summary=statistics.median)


def timed(run: Run, times_ms: list[float], feed: Feed) -> list[np.ndarray]:
    start = time.thread_time()
    outputs = run(feed)
    times_ms.append(1e3 * (time.thread_time() - start))
    return outputs


def peak_mb() -> float:
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) / 1024


def memory_mb(opener: Opener, work: Workload) -> float:
    before = peak_mb()
    for _ in work.calls(opener(work.path, 1)):
        pass
    return peak_mb() - before


def measure(work: Workload, with_memory: bool) -> dict[str, float]:
    peer_times: list[float] = []
    times: list[float] = []
    plans = roost.device("cpu").stats()["plans_compiled"]
    ours = work.calls(partial(timed, open_roost(work.path, 1), times))
    peer = work.calls(partial(timed, work.open_peer(work.path, 1), peer_times))
    row = {"error": float(np.max([distance(*pair) for pair in zip(ours, peer, strict=True)]))}
    if not row["error"] < work.tolerance:
        return row
    row["plans"] = roost.device("cpu").stats()["plans_compiled"] - plans
    row["peer_ms"], row["ms"] = work.summary(peer_times), work.summary(times)
    row["speedup"] = row["peer_ms"] / row["ms"]
    for key, opener in {"peer_mb": work.open_peer, "mb": open_roost}.items() if with_memory else ():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            row[key] = process.submit(memory_mb, opener, work).result()
    return row


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=ROWS)
    parser.add_argument(
        "--models",
        type=Path,
        default=Path(__file__).parents[1] / "build" / "models",
        help="the folder with whisper_vad.onnx, from `make prepared-models`",
    )
    parser.add_argument("--memory", action="store_true", help="runs each row again, to measure it")
    args = parser.parse_args()
    wrong = 0
    for label in args.rows:
        with tempfile.TemporaryDirectory() as scratch:
            row = measure(workload(label, args.models, Path(scratch)), args.memory)
        wrong += "ms" not in row
        print(f"{label:18}", *(f"{key}={value:.5g}" for key, value in row.items()), flush=True)
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
