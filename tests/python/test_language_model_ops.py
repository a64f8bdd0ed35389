"""The com.microsoft ops of recent language models, which onnxruntime defines."""

import re

import numpy as np
import onnx
import pytest

import roost
from roost._testing import compile_for_cuda, with_diagnostics
from single_op import Fixed, integers, refused
from support import normal, reference_session
from test_microsoft_ops import FEATURES, HEADS, TABLES, WIDTH, grouped, microsoft, packed, weight


def results_of(case, device):
    (case,) = case.values
    return [x.numpy() for x in roost.Session(case.model, device).run(case.feed)]


def references_of(case):
    (case,) = case.values
    return reference_session(case.model).run(None, case.feed)


def assert_close(results, references):
    for result, reference in zip(results, references, strict=True):
        np.testing.assert_allclose(result, reference, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("capacity", "window"), [(4, 4), (6, 3)])
@pytest.mark.parametrize(
    ("tokens", "lengths"), [(9, [9, 9]), (2, [2]), (1, [3, 7, 8, 19]), (3, [8]), (8, [19])]
)
def test_a_sliding_cache(tokens, lengths, capacity, window, device):
    bias = normal((1, HEADS, tokens, max(lengths))) if capacity > window else None
    settings = {"do_rotary": 1, "sliding_window_cache": 1, "local_window_size": window}
    case = grouped(tokens, capacity, lengths, *TABLES, None, bias, weight(HEADS), **settings)
    (y, *caches), (expected, *expected_caches) = results_of(case, device), references_of(case)
    assert caches[0].shape == expected_caches[0].shape
    for entry, length in enumerate(lengths):
        assert_close([y[entry, :length]], [expected[entry, :length]])
        while length > capacity:
            length -= capacity - window + 1
        assert_close(*([x[entry, :, :length] for x in pair] for pair in (caches, expected_caches)))


def test_attention_normalizes_queries_and_keys_before_it_rotates_them(device):
    """onnxruntime has the norms only on GPUs, so it is fed what they give."""
    gains = weight(FEATURES), weight(FEATURES, seed=4)
    settings = {"do_rotary": 1, "qk_norm_epsilon": 0.5, "k_norm_epsilon": 0.25}
    case = grouped(3, 2, [5], *TABLES, *[None] * 5, *gains, **settings)
    plain = grouped(3, 2, [5], *TABLES, do_rotary=1)
    feed = plain.values[0].feed
    for name, gain, epsilon in zip(("x0", "x1"), gains, (0.5, 0.25), strict=True):
        heads = feed[name].reshape(-1, FEATURES)
        heads = heads / np.sqrt(np.mean(heads**2, 1, keepdims=True) + epsilon) * gain.array
        feed[name] = heads.reshape(feed[name].shape)
    assert_close(results_of(case, device), references_of(plain))


@pytest.mark.parametrize(("tokens", "lengths"), [(60, [60, 60]), (1, [50, 50])])
def test_sparse_attention(tokens, lengths, device):
    starts = Fixed(np.int32([[0, 1, 3, 5, 8], [0, 1, 3, 6, 9]]))
    columns = Fixed(np.int32([[0, 0, 1, 1, 2, 1, 2, 3, -1], [0, 0, 1, 0, 1, 2, 0, 2, 3]]))
    angles = normal((64, FEATURES // 2))
    (case,) = microsoft(
        "SparseAttention",
        *(normal((2, tokens, 2 * WIDTH)), None, None),
        *(normal((2, 2, 64, FEATURES), seed=seed) for seed in (1, 2)),
        *(starts, columns, np.int32(max(lengths)), np.int32(lengths)),
        *(Fixed(np.cos(angles)), Fixed(np.sin(angles))),
        outputs="y keys values",
        num_heads=HEADS,
        kv_num_heads=2,
        sparse_block_size=16,
        do_rotary=1,
    ).values
    y, *caches = (x.numpy() for x in roost.Session(case.model, device).run(case.feed))
    # onnxruntime insists that the past and the present are one buffer.
    session = reference_session(case.model)
    binding = session.io_binding()
    for name, array in case.feed.items():
        binding.bind_cpu_input(name, array)
    binding.bind_output("y")
    buffers = case.feed["x3"], case.feed["x4"]
    for name, x in zip(("keys", "values"), buffers, strict=True):
        binding.bind_output(name, "cpu", 0, x.dtype, x.shape, x.ctypes.data)
    session.run_with_iobinding(binding)
    assert_close([y], binding.copy_outputs_to_cpu()[:1])
    for entry, length in enumerate(lengths):
        assert_close(*([x[entry, :, :length] for x in pair] for pair in (caches, buffers)))


EXPERTS, INNER = 5, 32
FUSED = {"activation_type": "swiglu", "swiglu_fusion": 1}
CLAMPED = FUSED | {"activation_alpha": 1.702, "activation_beta": 1.0, "swiglu_limit": 1.5}
# With 2 experts each, 3 tokens are dot products, and 23 are GEMMs.
FEW, MANY = 3, 23


def routed(tokens, skew=0):
    logits = normal((tokens, EXPERTS), seed=1) + skew * np.arange(EXPERTS, dtype=np.float32)
    return normal((1, tokens, WIDTH)), logits


def layer_shapes(attributes):
    return (INNER * (2 if "swiglu_fusion" in attributes else 1), WIDTH), (WIDTH, INNER)


def mixture(tokens, skew=0, **attributes):
    layers = [(weight(EXPERTS, n, k), weight(EXPERTS, n)) for n, k in layer_shapes(attributes)]
    return microsoft("MoE", *routed(tokens, skew), *layers[0], *layers[1], k=2, **attributes)


def quantized_mixture(tokens, bits, block, zeros=False, shares=None, **attributes):
    attributes = CLAMPED | attributes | ({"block_size": block} if block else {})
    layers, zero_points = [], []
    for n, k in layer_shapes(attributes):
        per_block = (n, k // block) if block else (n,)
        scales = Fixed(normal((EXPERTS, *per_block)) / 2**bits)
        layers += [packed(EXPERTS, n, k * bits // 8), scales, weight(EXPERTS, n)]
        in_bytes = EXPERTS, *per_block[:-1], -(-per_block[-1] * bits // 8)
        zero_points.append(packed(*in_bytes) if zeros else None)
    more = None, None, None, *zero_points, None, shares
    return microsoft(
        "QMoE", *routed(tokens), *layers, *more, k=2, expert_weight_bits=bits, **attributes
    )


SHARES = np.abs(normal((FEW, EXPERTS), seed=7))
MIXTURES = [
    *(mixture(FEW, activation_type=name) for name in ("relu", "gelu", "silu", "identity")),
    mixture(FEW, **FUSED),
    mixture(MANY, normalize_routing_weights=1, **CLAMPED),
    mixture(MANY, skew=9, **FUSED),
    *(
        quantized_mixture(tokens, *coding, normalize_routing_weights=1)
        for tokens in (FEW, MANY)
        for coding in [(4, 16), (4, 16, True), (4, 0, True), (8, 0), (2, 16, True)]
    ),
    quantized_mixture(FEW, 4, 32, shares=SHARES),
    quantized_mixture(FEW, 4, 32, shares=SHARES, normalize_routing_weights=1),
    microsoft("MoEGroupRouter", normal((2, 3, 12)), weight(12), top_k=3, n_group=4, topk_group=2),
    microsoft("MoEGroupRouter", normal((3, 8)), weight(8), top_k=2, router_sentinel=-9.0),
    microsoft("MoEGroupRouter", normal((3, 8)), weight(8), top_k=2, outputs="_ scores shares"),
]

OFFSETS = np.int32([0, 1, 7, 9])
IDS = integers(0, 4, 9)
SEGMENTS = np.int32([0, 1, 1, 2, 2, 2, 1, 1, 3])
HASHING = Fixed(np.int64([2**62 + 1, -7, 2**61 + 5, 11])), Fixed(np.int64([5, 7, 11, 13, 17, 19]))
PAST_IDS, HEAD_OFFSETS, END = integers(0, 4, (3, 3), seed=1), np.arange(6) * 20, np.int64(2)


def hashes(op, ids, *more, outputs="y present", **attributes):
    sizes = {"max_ngram_size": 4, "n_head_per_ngram": 2, "pad_id": 9}
    return microsoft(op, ids, *HASHING, *more, outputs=outputs, **sizes, **attributes)


def packed_conv(offsets, bias, dilation, **attributes):
    inputs = normal((9, 6)), weight(6, 1, 3), offsets, bias, normal((3, 6, 2 * dilation), seed=1)
    return microsoft(
        "VarlenCausalConvWithState", *inputs, outputs="y state", dilation=dilation, **attributes
    )


def delta_net(
    tokens, offsets=None, packs=False, per_feature=False, uses=(True, True), **attributes
):
    """Three requests, with two heads of keys and four of values."""
    sizes = (2, 8), (2, 8), (4, 6)
    qkv = [normal((*tokens, *size), seed=seed) / 3 for seed, size in enumerate(sizes)]
    if packs:
        qkv = [np.concatenate([x.reshape(*tokens, -1) for x in qkv], -1), None, None]
    per_head = (4, 8) if per_feature else (4,)
    gates = -np.abs(normal((*tokens, *per_head))), np.abs(normal((*tokens, 4), seed=1)) / 2
    gates = [x if is_used else None for x, is_used in zip(gates, uses, strict=True)]
    rates = (weight(4), weight(*per_head, seed=5)) if "gate_activation" in attributes else ()
    inputs = *qkv, offsets, *gates, normal((3, 4, 6, 8)), *rates
    return microsoft("GatedDeltaNet", *inputs, outputs="y state", **attributes)


def linear_attention(query_heads, key_heads):
    qkv = [normal((2, 3, 8 * n), seed=n) / 3 for n in (query_heads, key_heads, 4)]
    gates = -np.abs(normal((2, 3, 4))), np.abs(normal((2, 3, 4), seed=1))
    heads = {"q_num_heads": query_heads, "kv_num_heads": 4}
    return microsoft("LinearAttention", *qkv, normal((2, 4, 8, 8)), *gates, outputs="y s", **heads)


HYBRID = [
    linear_attention(2, 2),
    linear_attention(4, 1),
    delta_net((3, 2), gate_activation="qwen", beta_activation="sigmoid", qk_l2_norm=1),
    delta_net((3, 1), packs=True, scale=0.5),
    delta_net((9,), per_feature=True, gate_activation="kda", gate_lower_bound=-2.0),
    delta_net((9,), OFFSETS, packs=True, gate_activation="softplus", beta_activation="sigmoid"),
    delta_net((9,), OFFSETS, uses=(False, False), update_rule="linear"),
    delta_net((9,), uses=(False, True), update_rule="delta"),
    packed_conv(OFFSETS, None, 1),
    packed_conv(OFFSETS, weight(6), 2, activation="silu"),
    hashes("NGramHashMapping", IDS.reshape(3, 3)),
    hashes("NGramHashMapping", IDS[:3, None], PAST_IDS, HEAD_OFFSETS, END, reset_on_eos=1),
    hashes("NGramHashMapping", IDS[None], PAST_IDS[:1], None, END, SEGMENTS[None]),
    hashes("NGramHashMapping", IDS[None], PAST_IDS[:1], None, None, SEGMENTS[None]),
    hashes("VarlenNGramHashMapping", IDS, OFFSETS),
    hashes("VarlenNGramHashMapping", IDS, OFFSETS, PAST_IDS, HEAD_OFFSETS, END, reset_on_eos=1),
    *(
        hashes("VarlenNGramHashMapping", IDS, OFFSETS, *more, outputs="y present segments")
        for more in [
            (PAST_IDS, None, END, SEGMENTS),
            (PAST_IDS, None, None, SEGMENTS, np.int32([[0, 0, 0], [0, 1, 1], [1, 1, 2]])),
        ]
    ),
]


@pytest.mark.parametrize("case", MIXTURES + HYBRID)
def test_agrees_with_onnxruntime(case, device):
    case.assert_agrees(device)


def test_swiglu_without_fc3_has_alternate_rows(device):
    unstated = quantized_mixture(FEW, 4, 32, swiglu_fusion=0, normalize_routing_weights=1)
    stated = quantized_mixture(FEW, 4, 32, normalize_routing_weights=1)
    assert_close(results_of(unstated, device), references_of(stated))


def test_quantized_experts_are_normalized_only_on_request(device):
    """onnxruntime's CPU kernel always normalizes them, unless it is given the shares."""
    odds = np.exp(routed(FEW)[1])
    given = quantized_mixture(FEW, 4, 32, shares=odds / odds.sum(1, keepdims=True))
    assert_close(results_of(quantized_mixture(FEW, 4, 32), device), references_of(given))


# By ggml's number for it, the bytes that a format has for 256 elements.
ROW_BYTES = {
    0: 1024,
    1: 512,
    2: 144,
    6: 176,
    8: 272,
    13: 176,
    14: 210,
    20: 144,
    23: 136,
    30: 512,
    42: 72,
}


def gathered(packed_type, size):
    # Without their second highest bit, the bytes make no NaN and no large scale.
    table = Fixed(packed(3, size).array & 0xBF)
    indices = np.int64([[2, -1], [3, 1]])
    return microsoft("GatherPacked", table, indices, packed_type=packed_type, K=256, output_dtype=1)


@pytest.mark.parametrize("case", [gathered(*row) for row in ROW_BYTES.items()])
def test_rows_of_a_packed_table(case, device):
    case.assert_agrees(device)


@pytest.mark.parametrize("tokens", [FEW, MANY])
@pytest.mark.parametrize("layout", ["halves", "apart", "mixtral"])
def test_a_gated_unit_may_be_laid_out_in_any_way(layout, tokens, device):
    """onnxruntime's CPU kernel has only alternate rows."""
    both, bias = weight(EXPERTS, 2 * INNER, WIDTH).array, weight(EXPERTS, 2 * INNER).array
    down = weight(EXPERTS, WIDTH, INNER), weight(EXPERTS, WIDTH)
    if layout == "halves":
        first = (Fixed(np.concatenate([x[:, ::2], x[:, 1::2]], 1)) for x in (both, bias))
        layers, settings = (*first, *down), FUSED | {"swiglu_fusion": 2}
    else:
        gate, up = ([Fixed(x[:, i::2].copy()) for x in (both, bias)] for i in (0, 1))
        layers = *gate, *down, *up
        settings = {"activation_type": "silu" if layout == "mixtral" else "swiglu"}
    case = microsoft("MoE", *routed(tokens), *layers, k=2, **settings)
    assert_close(results_of(case, device), references_of(mixture(tokens, **FUSED)))


@pytest.mark.parametrize("case", [mixture(1, **FUSED), quantized_mixture(1, 4, 16, zeros=True)])
def test_a_step_of_decoding_stores_no_part_of_an_expert(case, device):
    steps = roost.Session(case.model, device).explain(case.feed)
    shapes = re.findall(r"-> \w+ \[([\d, ]+)\]", steps)
    assert max(np.prod([int(n) for n in shape.split(",")]) for shape in shapes) == 2 * WIDTH, steps


@pytest.mark.parametrize("tokens", [1, FEW, MANY])
@pytest.mark.parametrize("coding", [(4, 16), (4, 16, True), (4, 0, True), (8, 0), (2, 16, True)])
def test_the_cpu_multiplies_by_the_packed_codes_of_experts(tokens, coding):
    (case,) = quantized_mixture(tokens, *coding).values
    steps = roost.Session(case.model, "cpu").explain(case.feed)
    assert steps.count("packed codes") == 2, steps


@pytest.mark.parametrize("tokens", [FEW, MANY])
def test_experts_that_are_fed_or_not_fused(tokens, device):
    (case,) = quantized_mixture(tokens, 4, 16, zeros=True, normalize_routing_weights=1).values
    references = reference_session(case.model).run(None, case.feed)
    plain = with_diagnostics(roost.Session(case.model, device), optimize=False)
    assert_close([plain.run(case.feed)[0].numpy()], references)

    model, feed = onnx.load_from_string(case.model), dict(case.feed)
    for tensor in model.graph.initializer:
        feed[tensor.name] = onnx.numpy_helper.to_array(tensor)
        info = onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
        model.graph.input.append(info)
    model.graph.ClearField("initializer")
    fed = roost.Session(model.SerializeToString(), device)
    assert_close([fed.run(feed)[0].numpy()], references)


@pytest.mark.parametrize(("tokens", "gemms"), [(1, 0), (MANY, 2)])
def test_experts_compile_for_cuda(tokens, gemms):
    (case,) = quantized_mixture(tokens, 4, 16, zeros=True).values
    kernels = compile_for_cuda(roost.Session(case.model, "cpu"), case.feed, "sm_90a")
    assert sum("mma" in kernel for kernel in kernels) == gemms, kernels


@pytest.mark.parametrize(
    ("case", "message"),
    [
        refused("window of 4", grouped(1, 3, [5], sliding_window_cache=1, local_window_size=4)),
        refused("local_window_size", grouped(1, 3, [5], sliding_window_cache=1)),
        refused("need a quantized cache", grouped(1, 3, [4], *[None] * 5, weight(1))),
        refused(
            "are not both",
            microsoft(
                "GatedDeltaNet", np.float32(1), *[normal((2, 2, 8))] * 2, update_rule="linear"
            ),
        ),
        refused("packed_type = 16", gathered(16, 66)),
        refused("use_sparse_mixer = 1", mixture(FEW, use_sparse_mixer=1)),
        refused("need either swiglu_fusion or fc3", mixture(FEW, activation_type="geglu")),
        refused("quant_type = fp4", quantized_mixture(FEW, 4, 32, quant_type="fp4")),
        refused(
            "cannot choose 9 of 8", microsoft("MoEGroupRouter", normal((3, 8)), weight(8), top_k=9)
        ),
        refused("out of range", packed_conv(np.int32([0, 1, 7, 8]), None, 1)),
    ],
)
def test_what_cannot_be_honoured_is_refused(case, message):
    case.assert_raises(message)
