"""Unmodified libraries give under `roost exec` what they give on onnxruntime."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import hf_hub_download

import roost
import speech
import trained
from support import reference_session, relative_error

HERE = Path(__file__).parent
PYTHON = (
    Path(os.environ.get("CLIENTS", HERE.parents[1] / "build/clients")).absolute() / "bin/python"
)


@pytest.fixture
def programs():
    return HERE / "clients/programs.py"


@pytest.fixture
def run(pytestconfig, tmp_path, programs):
    """Runs a function of the programs, and returns its arrays."""
    if pytestconfig.getoption("--models"):
        pytest.skip("the clients are not among the prepared models")
    assert PYTHON.exists(), "`make clients` installs them"
    environment = os.environ | {"PYTHONPATH": str(Path(roost.__file__).parents[1])}

    def run(name, *paths, launcher=()):
        result = tmp_path / "result.npz"
        command = [PYTHON, *launcher, programs, name, result, *paths]
        subprocess.run(command, env=environment, check=True, timeout=600)
        with np.load(result) as arrays:
            return dict(arrays)

    return run


@pytest.fixture
def compare(run):
    """Runs it on both engines, checks that they agree, and returns Roost's arrays."""

    def compare(name, *paths, tolerance=1e-4):
        answers = run(name, *paths)
        results = run(name, *paths, launcher=["-m", "roost", "exec", "--device", "cpu"])
        engines = [str(each.pop("engine")).partition(".")[0] for each in (answers, results)]
        assert engines == ["onnxruntime", "roost"]
        assert results.keys() == answers.keys()
        for key, answer in answers.items():
            if answer.dtype.kind == "f":
                assert relative_error(results[key], answer) < tolerance, key
            else:
                assert results[key].tolist() == answer.tolist(), key
        return results

    return compare


def test_rapidocr(compare):
    texts = compare("use_rapidocr")["texts"]
    assert texts.tolist() == ["Rooks nest in tall trees", "Flight 2048 leaves at noon"]


def test_magika(compare):
    assert compare("use_magika")["labels"].tolist() == ["python", "elf"]


def test_piper(compare):
    trained.path("piper/voice.json")  # Piper looks for it beside the model.
    assert len(compare("use_piper", hf_hub_download(trained.PIPER, trained.VOICE))) == 2


@pytest.fixture
def two_sentences(tmp_path):
    """The file of a sound at 16 kHz, with a pause before each."""
    voice = reference_session(hf_hub_download(trained.PIPER, trained.VOICE))
    pause = np.zeros(speech.PIPER_RATE)
    sentences = (voice.run(None, speech.piper_feed(text))[0].ravel() for text in speech.PHONEMES)
    sound = np.concatenate([part for sentence in sentences for part in (pause, sentence)])
    np.save(tmp_path / "sound.npy", speech.resampled(sound).astype(np.float32))
    return tmp_path / "sound.npy"


def test_silero_vad(compare, two_sentences):
    assert len(compare("use_silero_vad", two_sentences)["spans"]) == 2


def test_fastembed(compare, tmp_path):
    for name in ("onnx/model.onnx", "tokenizer.json", "tokenizer_config.json"):
        (tmp_path / Path(name).name).symlink_to(hf_hub_download(trained.MINILM, name))
    results = compare("use_fastembed", tmp_path)
    nest, evening = results["vectors"] @ results["query"][0]
    assert nest > evening


def test_optimum_generates_with_and_without_io_binding(run, compare, pytestconfig):
    folder = pytestconfig.cache.mkdir("optimum_distilgpt2")
    if not (folder / "done").exists():
        run("export_for_optimum", "distilbert/distilgpt2", folder)
        (folder / "done").touch()
    results = compare("use_optimum", folder)
    assert results["plain_texts"].tolist() == results["bound_texts"].tolist()
    model = roost.LanguageModel(folder, max_streams=2)
    texts = [text.replace("<|endoftext|>", "") for text in results["plain_texts"]]
    answers = [model.complete(str(prompt), max_tokens=12) for prompt in results["prompts"]]
    for text, prompt, answer in zip(texts, results["prompts"], answers, strict=True):
        assert prompt + "".join(answer) == text
