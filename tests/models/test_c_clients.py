"""Unmodified clients of libonnxruntime.so give under `roost exec` what they give on onnxruntime."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from huggingface_hub import hf_hub_download
from onnx import helper

import packaged
import roost
import speech
import trained
from support import relative_error
from test_clients import HERE, PYTHON, compare, run, two_sentences

__all__ = ["compare", "run", "two_sentences"]

ROOT = HERE.parents[1]
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture
def programs():
    return HERE / "clients/native_programs.py"


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    """Compiles a program against conda-forge's onnxruntime."""
    prefix = PYTHON.parents[1] / "onnxruntime-cpp"
    if not prefix.exists():
        pytest.skip("`make clients` installs onnxruntime's headers only if there is micromamba")
    headers = next(prefix.glob("include/**/onnxruntime_c_api.h")).parent
    linking = f"-Wl,--allow-shlib-undefined,--disable-new-dtags,-rpath,{prefix / 'lib'}"

    def build(source, *options):
        program = tmp_path_factory.mktemp("cpp") / source
        command = ["c++", "-std=c++20", f"-I{headers}", HERE / f"clients/{source}.cpp", *options]
        subprocess.run(
            [*command, prefix / "lib/libonnxruntime.so", linking, "-o", program], check=True
        )
        return program

    return build


def test_the_table_has_the_layout_of_the_header(build):
    program = build("table_layout", f"-I{ROOT / 'src'}", f"-I{ROOT / 'include'}")
    checked, declared = subprocess.check_output([program], text=True).split()
    assert checked == declared


@pytest.fixture(scope="module")
def embed(build):
    """Runs the C++ program, and gives its first line, its other text, and its results."""
    program = build("embed", "-fsanitize=address", "-pthread")
    model = hf_hub_download(trained.MINILM, "onnx/model.onnx")

    def embed(memory, *launcher):
        # onnxruntime itself leaks, and so does the CUDA driver, which also needs the gap.
        finds_leaks = bool(launcher) and memory == "Cpu"
        settings = {"ASAN_OPTIONS": f"protect_shadow_gap=0:detect_leaks={finds_leaks:d}"}
        command = [*launcher, program, model, memory]
        printed = subprocess.check_output(
            command, env=os.environ | settings, text=True, timeout=600
        )
        info, *lines = printed.splitlines()
        results = [np.float32(line.split()[1:]) for line in lines if line.startswith("result")]
        return info, [line for line in lines if not line.startswith("result")], results

    return embed


@pytest.mark.parametrize("device_name", ["cpu", "cuda"])
def test_a_cpp_program_under_asan_with_16_threads(embed, device_name, request):
    if device_name == "cuda":
        request.getfixturevalue("cuda")
    real_info, real_lines, answers = embed("Cpu")
    launcher = (
        sys.executable,
        "-m",
        "roost",
        "exec",
        "--device",
        device_name,
        "--precision",
        "exact",
    )
    info, lines, results = embed(device_name.title(), *launcher)
    assert (real_info[:3], info[:5]) == ("ORT", "Roost")
    assert lines == real_lines and lines[-1] == "error 2"
    assert len(answers) == 18
    for result, answer in zip(results, answers, strict=True):
        assert relative_error(result, answer) < 1e-4


def test_sherpas_voice_detector(compare, two_sentences, pytestconfig):
    folder = pytestconfig.cache.mkdir("packaged_models")
    packaged.download(folder)
    assert len(compare("use_sherpa_vad", folder / "vad.onnx", two_sentences)["spans"]) == 2


def test_sherpa_speaks_with_a_piper_voice(compare, tmp_path):
    """sherpa-onnx takes the voice's settings from the model's metadata and a list of tokens."""
    voice, model = (
        json.loads(Path(trained.path("piper/voice.json")).read_bytes()),
        trained.load("piper"),
    )
    facts = {"model_type": "vits", "comment": "piper", "language": "English", "voice": "en-us"}
    counts = {"has_espeak": 1, "n_speakers": 1, "sample_rate": speech.PIPER_RATE}
    helper.set_model_props(model, {key: str(value) for key, value in (facts | counts).items()})
    onnx.save(model, tmp_path / "voice.onnx")
    tokens = (f"{symbol} {codes[0]}\n" for symbol, codes in voice["phoneme_id_map"].items())
    (tmp_path / "tokens.txt").write_text("".join(tokens), "utf-8")
    phonemes = speech.PHONEMES["The birds fly home in the evening."]
    sound = compare("use_sherpa_voice", tmp_path / "voice.onnx", tmp_path / "tokens.txt", phonemes)[
        "sound"
    ]
    assert len(sound) > speech.PIPER_RATE


def test_genai_generates_with_smollm2(run, compare, pytestconfig):
    folder = pytestconfig.cache.mkdir("genai") / "smollm2"
    if not (folder / "done").exists():
        names = "config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json"
        files = [hf_hub_download(SMOLLM2, name) for name in (*names, "model.safetensors")]
        run("build_for_genai", Path(files[0]).parent, folder)
        (folder / "done").touch()
    results = compare("use_genai", folder)
    assert all("Paris" in str(results[f"{way}_text"]) for way in ("shared", "growing", "beams"))
    question = [{"role": "user", "content": "What is the capital of France?"}]
    answer = roost.LanguageModel(folder, max_streams=1).chat(question, max_tokens=16)
    assert "".join(answer) == results["shared_text"]
