"""What onnxruntime-genai's builder writes for each family of models runs unchanged."""

import json
import re
import subprocess
from hashlib import sha256

import numpy as np
import onnx
import pytest

import roost
from support import counting, reference_session, relative_error
from test_c_clients import programs
from test_clients import HERE, PYTHON, compare, run

__all__ = ["compare", "programs", "run"]

FAMILIES = ["qwen3", "gemma3", "gpt_oss", "lfm2", "lfm2_moe", "qwen3_5", "qwen3_5_moe"]
# A prompt and a second chunk, both longer than a sliding cache's window, and then single tokens.
CHUNKS = [20, 12, *[1] * 8]


@pytest.fixture(scope="module")
def built(pytestconfig):
    if pytestconfig.getoption("--models"):
        pytest.skip("the clients are not among the prepared models")
    assert PYTHON.exists(), "`make clients` installs the builder"
    script = HERE / "clients/genai_families.py"
    folder = pytestconfig.cache.mkdir("genai") / sha256(script.read_bytes()).hexdigest()[:16]
    subprocess.run([PYTHON, script, folder], check=True, timeout=1200)
    return folder


def exact(model):
    """Keeps an engine from rounding activations to int8."""
    for node in model.graph.node:
        for attribute in node.attribute:
            if attribute.name == "accuracy_level":
                attribute.i = 0
    return model.SerializeToString()


def logits_of(folder, device=None, rounds=False, ids=None, chunks=CHUNKS):
    """Feeds these tokens, or the family's, in chunks. Without a device, onnxruntime does."""
    path = str(folder / "model.onnx")
    decoder = json.loads((folder / "genai_config.json").read_text())["model"]["decoder"]
    ids = np.load(folder.parent / "answer.npz")["ids"] if ids is None else ids
    model = onnx.load(path)
    declared = model.graph
    sliding = {
        name
        for node in declared.node
        if any(each.name == "sliding_window_cache" for each in node.attribute)
        for name in node.input[3:5]
    }
    window = decoder.get("sliding_window", {})
    sizes = {"batch_size": 1, "kv_cache_dim": decoder["head_size"]}
    feed = {}
    for value in declared.input:
        kind = value.type.tensor_type
        length = (
            window["window_size"] + window.get("cache_slack", 0) if value.name in sliding else 0
        )
        shape = [axis.dim_value or sizes.get(axis.dim_param, length) for axis in kind.shape.dim]
        feed[value.name] = np.zeros(shape, onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type))
    pasts = [name for name in feed if name.startswith("past")]
    names = ["logits", *(re.sub(r"^past(_key_values)?", "present", name) for name in pasts)]
    source = path if rounds else exact(model)
    session = roost.Session(source, device) if device else reference_session(source)
    order = [value.name for value in declared.output]
    logits = []
    for end, count in zip(np.cumsum(chunks), chunks, strict=True):
        feed |= {
            "input_ids": ids[:, end - count : end],
            "attention_mask": np.ones((1, end), np.int64),
        }
        if "position_ids" in feed:
            shape = *feed["position_ids"].shape[:-1], count
            feed["position_ids"] = np.broadcast_to(np.arange(end - count, end), shape).copy()
        results = session.run(feed) if device else session.run(None, feed)
        chunk, *presents = (results[order.index(name)] for name in names)
        logits.append(np.float32(chunk.numpy() if device else chunk))
        feed |= zip(pasts, presents, strict=True)
    return np.concatenate(logits, 1)


def typical_error(logits, answer):
    """Rounding may send a token to another expert, so the worst tokens are left out."""
    return np.quantile(
        [relative_error(*pair) for pair in zip(logits[0], answer[0], strict=True)], 0.75
    )


@pytest.mark.parametrize("family", FAMILIES)
def test_float32_agrees_with_onnxruntime(built, family, device):
    folder = built / family / "fp32-cpu"
    assert relative_error(logits_of(folder, device), logits_of(folder)) < 1e-4


@pytest.mark.parametrize("target", ["fp32-cpu", "fp16-cuda", "int4-webgpu"])
@pytest.mark.parametrize("family", [*FAMILIES, "gemma4"])
def test_streams_of_a_language_model_get_the_tokens_of_the_plain_loop(
    built, family, target, device
):
    folder = built / family / target
    model = roost.LanguageModel(folder, device, max_streams=4, chunk_tokens=32)
    (ids,) = np.load(folder.parent / "answer.npz")["ids"].tolist()
    prompts = [ids, ids[:35], ids[20:23], ids[5:22], ids[:1]]
    streams = [model.generate(prompt, max_tokens=12, stop_tokens=[]) for prompt in prompts]
    gaps = []
    for prompt, stream in zip(prompts, streams, strict=True):
        tokens = [*prompt, *stream]
        (logits,) = logits_of(folder, "cpu", True, np.array([tokens]), [len(tokens)])
        logits = logits[len(prompt) - 1 : -1]
        gaps += list(logits.max(1) - logits[range(12), tokens[-12:]])
    # In float16, rounding may send a token to another expert.
    assert max(gaps) < 1e-3 if target == "fp32-cpu" else np.quantile(gaps, 0.95) < 2e-2


@pytest.mark.parametrize("family", FAMILIES)
def test_one_plan_serves_every_single_token(built, family):
    with counting("cpu") as change:
        logits_of(built / family / "int4-cpu", "cpu", rounds=True)
    assert change["plans_compiled"] <= len(set(CHUNKS))


@pytest.mark.parametrize("family", ["gpt_oss", "lfm2_moe", "qwen3_5_moe"])
def test_genai_itself_runs_on_roost(built, family, compare):
    assert len(compare("continue_with_genai", built / family / "fp32-cpu")["logits"]) == 21


@pytest.mark.parametrize(
    "name",
    [f"{family}/fp16-cuda" for family in FAMILIES]
    # onnxruntime has Gemma 4's experts only on CUDA.
    + ["gemma4/fp32-cpu", "gemma4/fp16-cuda", "qwen3_5/fp16-cuda-linear_attn_op=gated_delta_net"],
)
def test_floats_agree_with_transformers(built, name, device):
    answer = np.load((built / name).parent / "answer.npz")["logits"]
    assert typical_error(logits_of(built / name, device), answer) < 1e-2


@pytest.mark.parametrize("provider", ["cpu", "cuda", "webgpu"])
@pytest.mark.parametrize("family", FAMILIES)
def test_int4_agrees_with_onnxruntime_on_the_file_for_the_cpu(built, family, provider, device):
    logits = logits_of(built / family / f"int4-{provider}", device)
    assert typical_error(logits, logits_of(built / family / "int4-cpu")) < 1e-2


@pytest.mark.parametrize("family", FAMILIES)
def test_rounding_to_int8_costs_no_more_than_in_onnxruntime(built, family):
    folder = built / family / "int4-cpu"
    answer = logits_of(folder)
    ours, theirs = (typical_error(logits_of(folder, each, True), answer) for each in ("cpu", None))
    assert ours < 2 * theirs


def test_experts_of_8_bits_are_the_same_in_the_layout_for_cuda(built, device):
    cpu, cuda = (built / f"gpt_oss/int4-{each}-moe_quant_type=int8" for each in ("cpu", "cuda"))
    logits = logits_of(cpu, device)
    assert typical_error(logits, logits_of(cpu)) < 1e-2
    assert typical_error(logits_of(cuda, device), logits) < 1e-2
