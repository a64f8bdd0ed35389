"""Trained models agree with onnxruntime. Its float32 answer is the reference for float16 too."""

import functools
from pathlib import Path

import numpy as np
import onnx
import pytest
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import recurrent
import roost
import speech
import trained
from cpu import open_peer, open_roost
from support import counting, declare, normal, reference_session, relative_error

TOLERANCE = {"float32": 1e-4, "float16": 1e-2}
SENTENCES = [
    "Hello.",
    "A heron stood in the shallows.",
    "The train to the coast leaves at a quarter past nine from the second platform.",
    "Knead the dough until it is smooth, then leave it somewhere warm to double in size.",
    "Prices rose faster than wages for the third year running.",
    "Why is the sky blue?",
    " ".join(["Rooks gather at dusk and fly to their roost in long, noisy lines."] * 9),
]
BATCHES = [[0, 1, 2], [3], [4, 5], [0, 1, 2, 3, 4, 5, 6], [0], [2, 1, 0]]


@pytest.fixture(scope="session")
def folder(pytestconfig):
    return pytestconfig.getoption("--models")


def require(folder, name):
    if folder and not (Path(folder) / name).exists():
        pytest.skip(f"{folder} has no {name}")


@pytest.fixture(scope="session")
def model_files(folder, tmp_path_factory):
    """From a model's name to its file in each dtype."""

    @functools.cache
    def write(name):
        require(folder, f"{name}/{trained.ROUNDED}")
        files = {dtype: tmp_path_factory.mktemp(name) / f"{dtype}.onnx" for dtype in TOLERANCE}
        model = trained.load(name, folder)
        onnx.save(model, files["float32"])
        trained.narrow(model.graph)
        onnx.save(model, files["float16"])
        return files

    return write


def tokenize(folder, sentences):
    tokenizer = Tokenizer.from_file(trained.path("minilm/tokenizer.json", folder))
    rows = [np.trim_zeros(np.array(tokenizer.encode(text).ids), "b") for text in sentences]
    ids = np.array([np.pad(row, (0, max(map(len, rows)) - len(row))) for row in rows], np.int64)
    mask = (ids != 0).astype(np.int64)
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def pictures(batch, height, width):
    """Coloured blocks with grain, in the range of normalised photographs."""
    rng = np.random.default_rng(batch)
    blocks = rng.uniform(-1.5, 1.5, (batch, 3, 8, 8)).repeat(height // 8, 2).repeat(width // 8, 3)
    return (blocks + rng.normal(0, 0.2, blocks.shape)).astype(np.float16)


def check(session, reference, feed, dtype, label):
    """Both the first run and the tuned, replayed one."""

    def as_dtype(dtype):
        return {k: v.astype(dtype) if v.dtype.kind == "f" else v for k, v in feed.items()}

    (expected,) = reference.run(None, as_dtype("float32"))
    results = [session.run(as_dtype(dtype))[0]]
    session.warmup(as_dtype(dtype))
    results += [session.run(as_dtype(dtype))[0] for _ in range(3)]
    errors = [relative_error(result, expected) for result in results]
    print(f"{label} {dtype} on {session.device}: relative error {np.max(errors):.1e}")
    assert all(result.dtype == dtype for result in results)
    assert np.max(errors) < TOLERANCE[dtype], errors


@pytest.mark.parametrize("dtype", TOLERANCE)
def test_minilm_on_ragged_batches_of_several_lengths(device, dtype, model_files, folder):
    files = model_files("minilm")
    session, reference = roost.Session(files[dtype], device), reference_session(files["float32"])
    for batch in BATCHES:
        feed = tokenize(folder, [SENTENCES[i] for i in batch])
        check(session, reference, feed, dtype, f"minilm {feed['input_ids'].shape}")


def test_minilm_on_one_short_batch(device, model_files, folder):
    """Small enough for a software device, so `make test` runs it on Vulkan."""
    try:
        path, feed = model_files("minilm")["float32"], tokenize(folder, SENTENCES[:2])
    except OSError as error:
        pytest.skip(f"MiniLM cannot be downloaded: {error}")
    session = roost.Session(path, device)
    expected = reference_session(path).run(None, feed)[0]
    assert relative_error(session.run(feed)[0], expected) < TOLERANCE["float32"]
    assert "on the CPU" not in session.explain(feed)


def test_minilm_compiles_nothing_for_a_nearby_length(device, model_files, folder):
    session = roost.Session(model_files("minilm")["float32"], device)
    feed = tokenize(folder, SENTENCES[:4])
    session.warmup(feed)
    with counting(device) as change:
        session.run({name: value[:, :-1] for name, value in feed.items()})[0].numpy()
    assert (change["plans_compiled"], change["kernels_compiled"]) == (0, 0)


def test_quantized_minilm(device, folder):
    require(folder, "minilm_quantized.onnx")
    path = trained.path("minilm_quantized.onnx", folder)
    session, reference = roost.Session(path, device), reference_session(path)
    errors = []
    for batch in [[0], [1], [3], [5], [0, 1, 2], [4, 5]]:
        feed = tokenize(folder, [SENTENCES[i] for i in batch])
        errors.append(relative_error(session.run(feed)[0], reference.run(None, feed)[0]))
        print(f"quantized minilm {feed['input_ids'].shape} on {device}: error {errors[-1]:.1e}")
    # One activation that rounds to the next code upsets all later layers: onnxruntime differs from
    # itself by 0.09 here when its optimiser is off. Where none does, only float error is left.
    assert np.max(errors) < 0.15
    assert np.min(errors) < 1e-5


@pytest.fixture
def kokoro(folder):
    """From the name of one of its files to the path."""
    if folder is not None:
        pytest.skip("Kokoro is not among the prepared models")
    return functools.partial(hf_hub_download, recurrent.KOKORO)


def test_kokoro_on_ten_lengths(kokoro):
    path = kokoro("onnx/model.onnx")
    style = recurrent.kokoro_style(onnx.load(path))
    ours, theirs = (recurrent.speak(style, each(path, 1)) for each in (open_roost, open_peer))
    with counting("cpu") as longest:
        results = [next(ours)]
    with counting("cpu") as later:
        results += ours
    errors = [relative_error(*pair) for pair in zip(results, theirs, strict=True)]
    assert len({len(result) for result in results}) == 10
    assert np.max(errors) < recurrent.SPECTROGRAM_TOLERANCE, errors
    # One for each side of the durations that it predicts.
    assert (longest["plans_compiled"], later["plans_compiled"]) == (2, 0)
    assert later["bytes_in_use"] < 1e6


def test_kokoro_with_the_phases_that_onnxruntime_finds(kokoro):
    """They are all that keeps the two waveforms apart."""
    model = onnx.load(kokoro("onnx/model.onnx"))
    style, phases = recurrent.kokoro_style(model), "/decoder/decoder/generator/Where_1_output_0"
    feeds = [recurrent.kokoro_feed(style, length) for length in (14, 4, 24)]
    model.graph.output.append(onnx.ValueInfoProto(name=phases))
    answers = list(
        map(functools.partial(reference_session(model.SerializeToString()).run, None), feeds)
    )
    model.graph.input.append(
        onnx.helper.make_tensor_value_info("given", onnx.TensorProto.FLOAT, [1, 11, "frames"])
    )
    (reader,) = (node for node in model.graph.node if phases in node.input)
    reader.input[1] = "given"
    session = roost.Session(model.SerializeToString(), "cpu")
    for feed, (sound, given) in zip(feeds, answers, strict=True):
        error = relative_error(session.run(feed | {"given": given})[0], sound)
        print(f"kokoro {sound.shape}: relative error {error:.1e}")
        assert error < 5e-3


def test_quantized_kokoro_from_each_rounding_to_the_next(device, kokoro):
    """One activation that rounds to the next code upsets all that follows, even the length of the
    sound. So whatever is rounded is compared, and then replaced by onnxruntime's."""
    path = kokoro("onnx/model_quantized.onnx")
    ids = np.int64([[0, 92, 156, 135, 46, 16, 55, 156, 76, 158, 123, 56, 102, 112, 4, 0]])
    feed = {"input_ids": ids, "style": normal((1, 256)) / 100, "speed": np.float32([1])}
    sound = roost.Session(path, device).run(feed)[0].numpy()

    model = onnx.load(path)
    rounders = ("DynamicQuantizeLinear", "DynamicQuantizeLSTM", "Round")
    nodes = [node for node in model.graph.node if node.op_type in rounders]
    rounded = sorted({node.input[0] for node in nodes})
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in rounded)
    answers = reference_session(model.SerializeToString()).run(None, feed)
    ours, theirs = ((x.size, np.median(np.abs(x))) for x in (sound, answers[0]))
    assert ours == pytest.approx(theirs, rel=0.3)

    given = {f"given {name}": x for name, x in zip(rounded, answers[1:], strict=True)}
    model.graph.input.extend(declare(*item) for item in given.items())
    for node in nodes:
        node.input[0] = f"given {node.input[0]}"
    results = roost.Session(model.SerializeToString(), device).run(feed | given)
    errors = dict(zip(results.keys(), map(relative_error, results, answers), strict=True))
    # It holds the phases of frequencies that are silent, which are noise.
    del errors["/decoder/decoder/generator/Concat_3_output_0"]
    assert len(errors) > 100 and max(errors.values()) < 1e-3, errors


def test_piper_voice_without_noise(device, folder):
    require(folder, f"piper/{trained.ROUNDED}")
    model = trained.load("piper", folder).SerializeToString()
    session, reference = roost.Session(model, device), reference_session(model)
    for text in speech.PHONEMES:
        feed = speech.piper_feed(text, folder)
        sound = session.run(feed)[0]
        error = relative_error(sound, reference.run(None, feed)[0])
        print(f"piper {sound.shape} on {device}: relative error {error:.1e}")
        assert error < 1e-3


@pytest.mark.parametrize("dtype", TOLERANCE)
def test_resnet18(device, dtype, model_files):
    files = model_files("resnet18")
    session, reference = roost.Session(files[dtype], device), reference_session(files["float32"])
    for size in [(1, 224, 224), (3, 224, 224), (2, 160, 200)]:
        check(session, reference, {"pixels": pictures(*size)}, dtype, f"resnet18 {size}")
