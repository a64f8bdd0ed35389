"""roost.LanguageModel: each stream gets the tokens that it would get alone."""

import itertools
import json
import re
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import roost
from generation_support import (
    CONTEXT,
    assert_greedy,
    decoder,
    logits_after,
    prompt_of,
    write_model,
)
from kernel_support import cases, f16
from support import counting, reference_session, run_python

GQA = "GroupQueryAttention"
PAGE = 16
SMALL = decoder(layers=1, op=GQA)
PAGE_BYTES = PAGE * 2 * SMALL.key_heads * SMALL.head_size * 4
DECODERS = {
    "spelled out": decoder(),
    "GroupQueryAttention in float16": decoder(op=GQA, dtype=f16),
    "4 bits, heads of 128": decoder(op=GQA, dtype=f16, bits=4, layers=1, head_size=128),
    "a state": decoder(op=GQA, layers=1, state=True),
}
# Each kernel costs a GPU a compile, so it runs these only with --all-generation.
OTHER_DECODERS = {
    "Attention in float16": decoder(op="Attention", dtype=f16, layers=1),
    "no shared heads": decoder(op=GQA, dtype=f16, layers=1, key_heads=4, head_size=64),
    "32 heads on one": decoder(op=GQA, dtype=f16, layers=1, heads=32, key_heads=1, head_size=16),
    "heads of 12": decoder(layers=1, head_size=12),
    "a window": decoder(op=GQA, dtype=f16, layers=1, window=20),
    "a window and sinks": decoder(op=GQA, layers=1, window=20, sinks=True),
}


def load(folder, device="cpu", sizes=SMALL, **options):
    options = {"max_streams": 8, "chunk_tokens": 64, **options}
    return roost.LanguageModel(write_model(folder, sizes), device, **options)


def wait_until_idle(model):
    for _ in range(6000):
        if not model.stats()["streams_running"] and not model.stats()["streams_waiting"]:
            return
        time.sleep(0.01)
    pytest.fail("a stream never ended")


@cases("sizes", DECODERS | OTHER_DECODERS)
def test_streams_join_leave_and_share_prefixes(tmp_path, device, sizes, pytestconfig):
    if (
        device == "cuda"
        and sizes in OTHER_DECODERS.values()
        and not pytestconfig.getoption("--all-generation")
    ):
        pytest.skip("it needs --all-generation")
    model = load(tmp_path, device, sizes, max_streams=6)
    shared = prompt_of(70)
    prompts = [
        *(shared[:length] + prompt_of(own, own) for length, own in [(70, 9), (40, 1), (64, 0)]),
        *(prompt_of(length, length) for length in (1, 2, 15, 16, 17, 33, 250)),
        shared + prompt_of(9, 9),
    ]
    streams, answers = [], []
    # Each newcomer finds the others at some point of their answers. Every third is dropped.
    for index, prompt in enumerate(prompts):
        leaves = index % 3 == 1
        streams.append(model.generate(prompt, max_tokens=200 if leaves else 10 + 2 * index))
        answers.append(list(itertools.islice(streams[-1], 4 if leaves else index % 2)))
        if leaves:
            streams[-1] = iter(())
    for index, (prompt, stream, answer) in enumerate(zip(prompts, streams, answers, strict=True)):
        answer += stream
        assert len(answer) == (4 if index % 3 == 1 else 10 + 2 * index)
        assert_greedy(sizes, prompt, answer)
    assert len({token for answer in answers for token in answer}) > 20
    assert streams[-3].cached_tokens == 0
    assert streams[2].cached_tokens == (0 if sizes.state else 48)
    wait_until_idle(model)
    assert model.stats()["pages_in_use"] == 0


@pytest.mark.parametrize("op", ["MatMulInteger", "MatMulIntegerToFloat", "DynamicQuantizeMatMul"])
def test_streams_share_no_range_of_dynamic_quantization(tmp_path, device, op):
    if device != "cpu" and op != "MatMulInteger":
        pytest.skip("it has the same kernels as MatMulInteger")
    sizes = decoder(layers=1, dynamic=op)
    model, reference = load(tmp_path, device, sizes), reference_session(sizes.model())
    prompts = [prompt_of(3 + 7 * seed, seed) for seed in range(8)]
    streams = [model.generate(prompt, max_tokens=60) for prompt in prompts]
    misses = 0
    for prompt, stream in zip(prompts, streams, strict=True):
        # Fed one token at a time, onnxruntime takes a range for each.
        tokens, past = prompt + list(stream), sizes.empty_past()
        for at, token in enumerate(tokens[:-1]):
            feed = {"ids": [[token]], "mask": [[1] * (at + 1)], "positions": [[at]]}
            logits, *presents = reference.run(None, feed | past)
            past = dict(zip(past, presents, strict=True))
            misses += at >= len(prompt) - 1 and logits.argmax() != tokens[at + 1]
    # A code that rounds the other way may turn a near tie. Shared ranges turn a dozen or more.
    assert misses <= 2


def test_many_threads_share_steps(tmp_path, device):
    sizes = DECODERS["GroupQueryAttention in float16"]
    model = load(tmp_path, device, sizes, max_streams=40, chunk_tokens=512)
    prompts = [prompt_of(3 + 5 * seed % 60, seed) for seed in range(48)]
    with ThreadPoolExecutor(8) as threads:
        streams = list(threads.map(lambda prompt: model.generate(prompt, max_tokens=40), prompts))
        answers = list(threads.map(list, streams))
    for prompt, answer in zip(prompts, answers, strict=True):
        assert_greedy(sizes, prompt, answer)
    stats = model.stats()
    assert stats["generated_tokens"] == 48 * 40 > 2 * stats["steps"]


def test_more_heads_than_cores_read_their_pages(tmp_path, device):
    sizes = decoder(op=GQA, dtype=f16, layers=1, heads=8, key_heads=8, head_size=32)
    model = load(tmp_path, device, sizes, max_streams=24, chunk_tokens=512)
    # Three rows pad the batch, and the longest stream takes each warp several rounds.
    prompts = [prompt_of(length, length) for length in (*range(1, 21), 450)]
    streams = [model.generate(prompt, max_tokens=20) for prompt in prompts]
    for prompt, stream in zip(prompts, streams, strict=True):
        assert_greedy(sizes, prompt, list(stream))


def test_a_long_context_is_split_over_blocks_and_ends_at_its_limit(tmp_path, device):
    sizes = decoder(op=GQA, dtype=f16)
    folder = write_model(tmp_path, sizes, context_length=1500)
    model = roost.LanguageModel(folder, device, max_streams=2)
    prompts = [prompt_of(1480), prompt_of(5, 1)]
    streams = [model.generate(prompt, max_tokens=30) for prompt in prompts]
    for prompt, stream, count in zip(prompts, streams, (20, 30), strict=True):
        answer = list(stream)
        assert (len(answer), stream.finish_reason) == (count, "length")
        assert_greedy(sizes, prompt, answer)


@cases("sizes", {"pages alone": SMALL, "with a state": DECODERS["a state"]})
def test_a_full_cache_makes_streams_wait_and_loses_none(tmp_path, device, sizes):
    model = load(tmp_path, device, sizes, cache_bytes=12 * PAGE_BYTES)
    assert model.stats()["cache_bytes"] <= 12 * PAGE_BYTES
    prompts = [prompt_of(20 + seed, seed) for seed in range(10)]
    streams = [model.generate(prompt, max_tokens=100) for prompt in prompts]
    for prompt, stream in zip(prompts, streams, strict=True):
        answer = list(stream)
        assert len(answer) == 100
        assert_greedy(sizes, prompt, answer)
    assert model.stats()["preemptions"] > 0


def test_a_prefix_is_reused_until_its_room_is_needed(tmp_path):
    model = load(tmp_path, cache_bytes=9 * PAGE_BYTES)

    def ask(prompt):
        stream = model.generate(prompt, max_tokens=20)
        answer = list(stream)
        assert_greedy(SMALL, prompt, answer)
        return answer, stream.cached_tokens

    first = prompt_of(40)
    answer, cached = ask(first)
    assert cached == 0
    assert ask([*first, *answer, 1, 2])[1] == 3 * PAGE
    # The second page has the same tokens, but after other ones.
    assert ask([first[0] + 1, *first[1:]])[1] == 0
    assert ask(prompt_of(100, 1))[1] == 0
    assert ask(first)[1] == 0


def test_a_long_prompt_goes_in_chunks(tmp_path):
    model = load(tmp_path, chunk_tokens=32)
    assert_greedy(SMALL, prompt_of(320), list(model.generate(prompt_of(320), max_tokens=1)))
    assert model.stats()["steps"] == 10


@cases("sizes", {name: DECODERS[name] for name in ("spelled out", "4 bits, heads of 128")})
def test_no_token_waits_for_a_compiler_and_no_logits_leave_the_device(tmp_path, device, sizes):
    model = load(tmp_path, device, sizes, max_streams=12)
    with counting(device) as change:
        streams = [model.generate(prompt_of(3 + 23 * i, i), max_tokens=30) for i in range(12)]
        assert sum(len(list(stream)) for stream in streams) == 360
    assert change["plans_compiled"] == change["kernels_compiled"] == 0
    assert change["bytes_to_host"] < 360 * 16


@cases("sizes", {"spelled out": decoder(), "sinks": OTHER_DECODERS["a window and sinks"]})
def test_attention_reads_the_pages_and_a_prompt_makes_one_row_of_logits(tmp_path, sizes):
    text = load(tmp_path, sizes=sizes).explain()
    assert text.count("paged attention") == 3 * sizes.layers
    assert re.findall(r"MatMul.*\[(\d+), 200\]", text) == ["1", "8", "1"]


def test_stop_tokens_end_a_stream(tmp_path, device):
    prompt = prompt_of(5)
    answer = list(load(tmp_path, device).generate(prompt, max_tokens=12))
    folder = write_model(tmp_path, SMALL, eos_token_id=[199, answer[6]])
    model = roost.LanguageModel(folder, device, max_streams=8)
    stream = model.generate(prompt)
    assert stream.finish_reason is None
    assert (list(stream), stream.finish_reason) == (answer[: answer.index(answer[6])], "stop")
    assert list(model.generate(prompt, stop_tokens=[answer[0]])) == []
    assert list(model.generate(prompt, max_tokens=12, stop_tokens=[])) == answer


def test_a_cancelled_stream_leaves_the_batch(tmp_path):
    model = load(tmp_path, max_streams=1)
    running, waiting = model.generate([1]), model.generate([2])
    for stream in (waiting, running):
        stream.cancel()
        assert (list(stream), stream.finish_reason) == ([], "cancelled")
    assert len(list(model.generate([3], max_tokens=2))) == 2
    assert model.stats()["generated_tokens"] < CONTEXT


WIDE = decoder(layers=1, op=GQA, vocabulary=5003)


@cases(
    "options",
    {
        "top_k": {"temperature": 0.5, "top_k": 6},
        "top_p after top_k": {"temperature": 0.3, "top_k": 100, "top_p": 0.4},
        "top_p alone": {"temperature": 0.25, "top_k": 0, "top_p": 0.5},
        "all": {"temperature": 0.3, "top_k": 0},
    },
)
def test_samples_follow_the_distribution(tmp_path, device, options):
    draws, prompt = 400, prompt_of(1)
    model = load(tmp_path, device, WIDE, max_streams=16)
    streams = [model.generate(prompt, max_tokens=1, seed=seed, **options) for seed in range(draws)]
    counts = np.bincount([next(stream) for stream in streams], minlength=WIDE.vocabulary)

    logits = np.float64(logits_after(WIDE, prompt)[0])
    order = np.argsort(-logits)[: options["top_k"] or None]
    weights = np.exp(logits[order] / options["temperature"])
    weights[np.cumsum(weights) - weights >= options.get("top_p", 2) * weights.sum()] = 0
    assert counts[order[weights > 0]].sum() == draws
    assert np.count_nonzero(counts) > 1
    # Kolmogorov and Smirnov's bound, which a right sampler passes 999 times in 1,000.
    gaps = np.cumsum(counts[order]) / draws - np.cumsum(weights) / weights.sum()
    assert np.abs(gaps).max() < 1.95 / np.sqrt(draws)


def test_a_seed_gives_the_same_tokens_in_any_company(tmp_path, device):
    model = load(tmp_path, device, WIDE)

    def sample(seed, **options):
        return model.generate(prompt_of(9), max_tokens=12, seed=seed, **options)

    alone = list(sample(1))
    others = [sample(2), sample(3, top_k=0), sample(None, repetition_penalty=2), sample(None)]
    assert list(sample(1)) == alone != list(others[0])
    assert_greedy(WIDE, prompt_of(9), list(others[-1]))


def test_a_repetition_penalty_counts_the_prompt_and_the_answer(tmp_path, device):
    model = load(tmp_path, device)
    penalties = [3.0, 1.0, 0.5]
    streams = [
        model.generate(prompt_of(30), max_tokens=40, repetition_penalty=each) for each in penalties
    ]
    answers = [list(stream) for stream in streams]
    assert answers[0] != answers[1] != answers[2]
    for answer, penalty in zip(answers, penalties, strict=True):
        assert_greedy(SMALL, prompt_of(30), answer, penalty)


def test_the_configuration_gives_the_defaults(tmp_path):
    search = {"do_sample": True, "top_k": 3, "top_p": 0, "temperature": 5.0}
    model = roost.LanguageModel(write_model(tmp_path, SMALL, search), "cpu")
    drawn = {next(model.generate([7])) for _ in range(100)}
    assert drawn == set(np.argsort(-logits_after(SMALL, [7])[0])[:3])
    assert_greedy(SMALL, [7], list(model.generate([7], max_tokens=9, temperature=0)))


def write_as_optimum(folder, sizes):
    model = onnx.load_from_string(sizes.model())
    names = {"ids": "input_ids", "mask": "attention_mask", "positions": "position_ids"}
    for value in model.graph.input:
        value.name = names.get(value.name, value.name)
    for each in model.graph.node:
        each.input[:] = [names.get(name, name) for name in each.input]
    (folder / "onnx").mkdir()
    onnx.save(model, folder / "onnx/model.onnx")
    (folder / "config.json").write_text(json.dumps({"n_positions": 40, "eos_token_id": 1}))
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [2, 3]}))


@pytest.mark.parametrize("path", ["", "onnx/model.onnx"])
def test_optimums_layout(tmp_path, path):
    write_as_optimum(tmp_path, decoder())
    model = roost.LanguageModel(tmp_path / path, "cpu")
    assert (model.context_length, model.stop_tokens, model.vocabulary_size) == (40, [2, 3], 200)
    answer = list(model.generate(np.array(prompt_of(33)), stop_tokens=[]))
    assert len(answer) == 7
    assert_greedy(decoder(), prompt_of(33), answer)


def write_with_own_positions(folder, text):
    """The nodes compute "own" from the sizes "past" and "total", in the place of the positions."""
    model = onnx.load(write_model(folder, decoder(layers=1)) / "model.onnx")
    for each in model.graph.node:
        each.input[:] = ["own" if name == "positions" else name for name in each.input]
    extra = onnx.parser.parse_graph(
        f"""extra () => () <int64 one = {{1}}, int64 long = {{512}}, int64[1] first = {{0}}> {{
            pasts = Shape<start = 2, end = 3>(past0k)
            totals = Shape<start = 1>(mask)
            past = Squeeze(pasts)
            total = Squeeze(totals)
            {text}
        }}"""
    )
    extra.MergeFrom(model.graph)
    model.graph.CopyFrom(extra)
    onnx.save(model, folder / "model.onnx")
    return folder


def test_positions_that_follow_the_length_of_the_past_are_refused(tmp_path):
    write_with_own_positions(tmp_path, "row = Range(past, total, one) own = Unsqueeze(row, first)")
    with pytest.raises(roost.Error, match="export it with position_ids"):
        roost.LanguageModel(tmp_path, "cpu")


def test_a_model_is_held_below_the_length_at_which_it_takes_another_branch(tmp_path):
    text = """is_long = Greater(total, long)
        own = If<
            then_branch = a () => (int64[] twice) { twice = Add(positions, positions) },
            else_branch = b () => (int64[] same) { same = Identity(positions) }
        >(is_long)"""
    model = roost.LanguageModel(write_with_own_positions(tmp_path, text), "cpu")
    assert model.context_length == 512
    assert_greedy(decoder(layers=1), prompt_of(500), list(model.generate(prompt_of(500))))


@cases(
    "text, message",
    {
        "not JSON": ("{", "cannot read .*genai_config.json.*parse error"),
        "a list": ("[]", "holds no JSON object"),
        "no context": ("{}", "no context_length"),
        "a wrong type": ('{"model": {"context_length": "9"}}', '"context_length" has the wrong'),
        "outside": ('{"model": {"decoder": {"filename": "../a"}}}', "not inside the folder"),
        "other names": ('{"model": {"context_length": 9}}', 'no "input_ids" among "ids"'),
    },
)
def test_a_bad_configuration_is_named(tmp_path, text, message):
    (write_model(tmp_path, SMALL) / "genai_config.json").write_text(text)
    with pytest.raises(roost.Error, match=message):
        roost.LanguageModel(tmp_path, "cpu")


def test_bad_arguments_are_refused_and_the_model_goes_on(tmp_path):
    with pytest.raises(roost.Error, match="is not a language model"):
        roost.LanguageModel(tmp_path, "cpu")
    for options in ({"max_streams": 0}, {"chunk_tokens": 3}, {"cache_bytes": -1}):
        with pytest.raises(roost.Error, match=next(iter(options))):
            load(tmp_path, **options)
    with pytest.raises(roost.Error, match="too small"):
        load(tmp_path, cache_bytes=PAGE_BYTES)
    with pytest.raises(roost.Error, match=r"48 tokens, but the KV cache .* holds 48"):
        load(tmp_path, cache_bytes=4 * PAGE_BYTES).generate([1] * 48)
    model = load(tmp_path)
    for prompt, message in [
        ([], "empty"),
        ([1] * CONTEXT, f"{CONTEXT} tokens, but the model's context holds {CONTEXT}"),
        ([200], "the token 200, but the vocabulary has 200"),
        ([-1], "the token -1"),
        ([1.5], "integer"),
        ("text", "sequence of integers"),
    ]:
        with pytest.raises(roost.Error, match=message):
            model.generate(prompt)
    bad = {"max_tokens": 0, "temperature": np.nan, "top_k": -1, "top_p": 2, "seed": "1", "beams": 2}
    for name, value in (bad | {"repetition_penalty": 0}).items():
        with pytest.raises(roost.Error, match=name):
            model.generate([1], **{name: value})
    assert_greedy(SMALL, [1], list(model.generate([1], max_tokens=3)))


def test_a_step_that_fails_ends_its_streams_and_the_model_goes_on(tmp_path):
    # The rotary tables have 4,096 rows.
    folder = write_model(tmp_path, SMALL, context_length=5000)
    model = roost.LanguageModel(folder, "cpu", max_streams=2)
    with pytest.raises(roost.Error, match="out of range"):
        list(model.generate(prompt_of(4100)))
    stream = model.generate(prompt_of(40), max_tokens=3)
    assert_greedy(SMALL, prompt_of(40), list(stream))
    assert stream.cached_tokens == 0


def test_a_process_exits_with_streams_under_way(tmp_path, device):
    script = """if True:
        import roost, sys, threading
        model = roost.LanguageModel(*sys.argv[1:], max_streams=2)
        streams = [model.generate([token]) for token in range(50)]
        threading.Thread(target=lambda: list(streams[-1]), daemon=True).start()
        print(next(streams[0]) >= 0)
    """
    finished = run_python("-c", script, write_model(tmp_path, SMALL), device)
    assert (finished.returncode, finished.stdout) == (0, "True\n"), finished.stderr
