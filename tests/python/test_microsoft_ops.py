"""The com.microsoft ops, which onnxruntime defines."""

import functools

import ml_dtypes
import numpy as np
import onnx
import pytest

import roost
from single_op import Fixed, OneNode, integers, one_node, refused
from support import declare, normal, reference_session

microsoft = functools.partial(one_node, domain="com.microsoft")

BATCH, TOKENS, HEADS, FEATURES = 2, 3, 4, 16
WIDTH = HEADS * FEATURES
X, KEY, VALUE = (normal((BATCH, TOKENS, WIDTH), seed=seed) for seed in range(3))
ANGLES = normal((20, FEATURES // 2))
TABLES = Fixed(np.cos(ANGLES)), Fixed(np.sin(ANGLES))
KEY_FLAGS = np.int32([[1, 1, 0], [0, 1, 1]])


def weight(*shape, seed=3):
    return Fixed(normal(shape, seed=seed) / 4)


def packed(*shape, seed=4):
    return Fixed(integers(0, 256, shape, np.uint8, seed))


def number(value, dtype):
    return Fixed(np.array(value, dtype))


def attention(*more, **attributes):
    projection = weight(WIDTH, 3 * WIDTH), weight(3 * WIDTH)
    return microsoft("Attention", X, *projection, *more, num_heads=HEADS, **attributes)


def multi_head(*inputs, **attributes):
    return microsoft("MultiHeadAttention", *inputs, num_heads=HEADS, **attributes)


def grouped(tokens, past, lengths, *more, fused=False, new_keys=None, total=None, **attributes):
    """`lengths` counts the keys of each batch entry, the new ones included."""
    batch = len(lengths)
    keys = batch, tokens if new_keys is None else new_keys, 2 * FEATURES
    qkv = [normal((batch, tokens, WIDTH)), normal(keys, seed=1), normal(keys, seed=2)]
    return microsoft(
        "GroupQueryAttention",
        *([np.concatenate(qkv, -1), None, None] if fused else qkv),
        *(normal((batch, 2, past, FEATURES), seed=seed) for seed in (5, 6)),
        *(np.int32(lengths) - 1, np.int32(total or max(lengths)), *more),
        outputs="y keys values",
        num_heads=HEADS,
        kv_num_heads=2,
        **attributes,
    )


def nbits(bits, depth, *more, block=16):
    blocks = -(-depth // block)
    codes, scales = packed(5, blocks, block * bits // 8), weight(5 * blocks)
    settings = {"K": depth, "N": 5, "bits": bits, "block_size": block}
    return microsoft("MatMulNBits", normal((2, 3, depth)), codes, scales, *more, **settings)


LAYERS = [
    microsoft("Gelu", X),
    microsoft("BiasGelu", X, weight(WIDTH)),
    microsoft("FastGelu", X, weight(WIDTH)),
    microsoft("QuickGelu", X, alpha=1.2),
    microsoft("FusedMatMul", X, KEY, transB=1, alpha=0.5),
    microsoft(
        "FusedMatMul", normal((3, 2, 4)), normal((3, 2, 5)), transA=1, transBatchA=1, transBatchB=1
    ),
    microsoft(
        "FusedConv",
        normal((1, 2, 5, 5)),
        weight(3, 2, 3, 3),
        weight(3),
        normal((1, 3, 3, 3)),
        activation="HardSigmoid",
        activation_params=[0.3, 0.4],
    ),
    microsoft("TransposeMatMul", X, KEY, transB=1, alpha=0.5),
    *(
        microsoft(
            "FusedGemm",
            X[0],
            weight(5, WIDTH),
            weight(5),
            transB=1,
            beta=0.5,
            activation=name,
            **{f"activation_{key}": value for key, value in parameters.items()},
        )
        for name, parameters in {
            "Elu": {"alpha": 0.7},
            "HardSigmoid": {"alpha": 0.3, "beta": 0.4},
            "LeakyRelu": {"alpha": 0.2},
            "ParametricSoftplus": {"alpha": 0.7, "beta": 1.3},
            "Relu": {},
            "ScaledTanh": {"alpha": 0.7, "beta": 1.3},
            "Selu": {"alpha": 1.5, "gamma": 1.1},
            "Sigmoid": {},
            "Softplus": {},
            "Softsign": {},
            "Tanh": {},
            "ThresholdedRelu": {"alpha": 0.5},
        }.items()
    ),
    microsoft("FusedConv", normal((1, 2, 5, 5)), weight(3, 2, 3, 3), activation="HardSwish"),
    microsoft(
        "SkipLayerNormalization",
        X,
        KEY,
        *(weight(WIDTH, seed=i) for i in range(3)),
        outputs="y _ _ sum",
    ),
    microsoft(
        "SkipSimplifiedLayerNormalization",
        X,
        KEY[:1],
        weight(WIDTH),
        outputs="y _ _ sum",
        epsilon=0.1,
    ),
    microsoft(
        "EmbedLayerNormalization",
        *(integers(0, 9, (2, 3), np.int32), integers(0, 2, (2, 3), np.int32)),
        *(weight(9, 8), weight(5, 8, seed=1), weight(2, 8, seed=2), weight(8), weight(8, seed=1)),
        np.int32([[1, 1, 1], [1, 0, 0]]),
        outputs="y lengths sum",
    ),
]

ATTENTION = [
    attention(np.int32([3, 1])),
    attention(np.int32([3, 2, 1, 0])),
    attention(KEY_FLAGS, None, normal((1, HEADS, TOKENS, TOKENS)), scale=0.1),
    attention(None, normal((2, BATCH, HEADS, 4, FEATURES)), unidirectional=1, outputs="y present"),
    attention(integers(0, 2, (BATCH, TOKENS, TOKENS), np.int32) | np.eye(TOKENS, dtype=np.int32)),
    attention(qkv_hidden_sizes=[48, 48, 96]),
    multi_head(X, KEY, VALUE, weight(3 * WIDTH), KEY_FLAGS),
    multi_head(X, *(normal((BATCH, HEADS, 5, FEATURES), seed=seed) for seed in (1, 2))),
    multi_head(
        X,
        KEY,
        VALUE,
        None,
        None,
        None,
        *(normal((BATCH, HEADS, 4, FEATURES), seed=seed) for seed in (1, 2)),
        unidirectional=1,
        outputs="y keys values",
    ),
    multi_head(X, KEY, VALUE, None, np.int32([3, 2, 0, 3, 6, 0, 3, 6])),
    grouped(3, 0, [3, 3]),
    grouped(1, 4, [5, 3], *TABLES, do_rotary=1),
    grouped(3, 4, [7], *TABLES, do_rotary=1, rotary_interleaved=1, fused=True),
    grouped(5, 0, [5], local_window_size=2, softcap=1.5),
    grouped(1, 4, [5], None, None, None, normal((1, 1, 1, 5)), weight(HEADS)),
    microsoft("RotaryEmbedding", X, np.int64([4]), *TABLES),
    microsoft(
        "RotaryEmbedding",
        normal((2, 2, 3, 24)),
        integers(0, 20, (2, 3)),
        *TABLES,
        interleaved=1,
        rotary_embedding_dim=16,
        num_heads=2,
    ),
    *(
        microsoft(
            "MRotaryEmbedding",
            X,
            integers(0, 20, (3, BATCH, TOKENS)),
            *TABLES,
            num_heads=HEADS,
            mrope_section=[4, 2, 2],
            mrope_layout=layout,
            scale=scale,
        )
        for layout, scale in [(0, 1.0), (1, 0.5)]
    ),
]

STREAMS = normal((BATCH, TOKENS, HEADS, FEATURES), seed=7)
GATES = [
    microsoft("BranchwiseRMSNorm", X, weight(WIDTH), num_branches=HEADS),
    microsoft("BranchwiseRMSNorm", STREAMS, weight(FEATURES), epsilon=0.1),
    microsoft(
        "CausalConvWithState",
        X,
        weight(TOKENS, 1, 3),
        None,
        X[..., :2],
        outputs="y state",
        activation="silu",
    ),
    microsoft(
        "EngramGate",
        *(STREAMS, KEY.reshape(STREAMS.shape), X[..., :FEATURES]),
        *(weight(HEADS, FEATURES, seed=seed) for seed in range(3)),
        outputs="y normed",
    ),
    microsoft("GatedAdd", X, KEY, VALUE[..., :1]),
    microsoft("GatedRMSNorm", X, weight(FEATURES), KEY),
    microsoft("GatedRMSNorm", X, weight(WIDTH), KEY, activation="sigmoid"),
    microsoft("HyperConnectionPreMix", STREAMS, X[..., :HEADS], reduction_scale=0.5),
    microsoft("HyperConnectionPreMix", X, KEY, num_branches=HEADS),
    microsoft("HyperConnectionPostMix", X, KEY[..., :FEATURES], X[..., :HEADS], num_branches=HEADS),
    microsoft(
        "HyperConnectionPostMix",
        STREAMS,
        KEY[..., :FEATURES],
        STREAMS[..., :1],
        STREAMS[..., :HEADS],
    ),
    microsoft(
        "LinearAttention",
        *(X, KEY / 4, VALUE, None, -np.abs(X[..., :HEADS]), np.abs(KEY[..., :HEADS]) / 3),
        outputs="y state",
        q_num_heads=HEADS,
        kv_num_heads=HEADS,
    ),
    microsoft("LinearAttentionGate", X, weight(WIDTH), weight(WIDTH), KEY, outputs="decay beta"),
    microsoft("ScaledSiLU", X, alpha=0.5),
    microsoft("ScaledSiLU", X, np.float32(2)),
]

IMAGES = normal((2, 3, 6, 7))
BOXES = np.float32([[0.1, 0.2, 0.8, 0.9], [0, 0, 1, 1], [0.9, -0.3, 0.2, 1.2]])
TEXTS = np.array(["The cat, the été", "", "a b  cd"], object)
OTHERS = [
    microsoft("CDist", X[0], KEY[1, :2], metric="euclidean"),
    microsoft("CDist", X[0], KEY[1], metric="sqeuclidean"),
    *(
        microsoft(
            "CropAndResize",
            IMAGES,
            BOXES,
            np.int32([1, 0, 1]),
            np.int32(size),
            mode=mode,
            extrapolation_value=9.0,
        )
        for mode, size in [("bilinear", [3, 4]), ("bilinear", [1, 2]), ("nearest", [4, 4])]
    ),
    microsoft(
        "ConvTransposeWithDynamicPads",
        IMAGES,
        weight(3, 2, 3, 3),
        np.int64([1, 0, 2, 1]),
        weight(2),
        strides=[2, 2],
    ),
    microsoft("Pad", X[0], np.int64([[1, 0, 0, 2]]), np.float32([7])),
    microsoft("Pad", X[0], np.int64([1, 0, 0, 2]), mode="reflect"),
    microsoft("Range", np.int32([2]), np.int32([7])),
    microsoft("Range", np.float32(0.5), np.float32(3.2)),
    microsoft("Range", np.float32(2), np.float32(-1), np.float32(-0.5)),
    microsoft("Unique", np.float32([2, 1, 1, 3, 4, 3]), outputs="y inverse counts"),
    microsoft("ExpandDims", X, np.int32(-2)),
    microsoft("GatherND", X, np.int64([[1, 2], [0, 0]])),
    microsoft("GridSample", IMAGES, normal((2, 3, 4, 2)), mode="bilinear", padding_mode="border"),
    microsoft("Inverse", np.float32([[[0, 2, 1], [1, 0, 0], [3, 1, 4]], normal((3, 3))])),
    microsoft("MatMulInteger16", *(integers(-999, 999, (3, 3), np.int16, s) for s in (0, 1))),
    microsoft("MurmurHash3", TEXTS, seed=42),
    microsoft("MurmurHash3", np.int32([3, -4]), positive=0),
    *(
        microsoft(
            "NGramRepeatBlock", np.int64([[1, 2, 3, 1, 2], [4, 4, 0, 4, 4]]), X[:, 0], ngram_size=n
        )
        for n in (1, 2, 3, 7)
    ),
    *(
        microsoft("Tokenizer", TEXTS, mark=mark, mincharnum=shortest, pad_value="#", **how)
        for mark, shortest, how in [
            (0, 1, {"tokenexp": "[a-zé]+"}),
            (1, 2, {"separators": [" ", ","]}),
            (0, 1, {"separators": [""]}),
        ]
    ),
    microsoft("Trilu", X, np.int64(1), upper=0),
    microsoft("UnfoldTensor", IMAGES, dim=2, size=3, step=2),
]

SHUFFLED = np.random.default_rng(0).permutation(48).astype(np.int32) // 16
QUANTIZED = [
    *(
        microsoft(
            "QAttention",
            integers(0, 256, X.shape, np.uint8),
            packed(WIDTH, 3 * WIDTH),
            weight(3 * WIDTH),
            number(0.01, np.float32),
            Fixed(np.abs(normal(shape)).reshape(shape) / 500),
            KEY_FLAGS,
            number(120, np.uint8),
            packed(*shape),
            num_heads=HEADS,
        )
        for shape in [(1,), (3 * WIDTH,)]
    ),
    nbits(4, 32),
    nbits(2, 128, block=64),
    nbits(4, 100, packed(5, 1), block=64),
    nbits(4, 40, packed(5, 2), None, weight(5)),
    nbits(4, 32, weight(5, 2)),
    nbits(8, 48, packed(5, 3)),
    nbits(4, 48, None, Fixed(SHUFFLED)),
    nbits(4, 48, None, SHUFFLED),
    nbits(4, 48, weight(5, 3), Fixed(integers(0, 3, 48, np.int32))),
    *(
        microsoft(
            "MatMulBnb4",
            X,
            packed(5 * WIDTH // 2),
            weight(10),
            K=WIDTH,
            N=5,
            block_size=32,
            quant_type=kind,
        )
        for kind in (0, 1)
    ),
    microsoft(
        "QEmbedLayerNormalization",
        *(integers(0, 9, (2, 3), np.int32), integers(0, 2, (2, 3), np.int32)),
        *(packed(9, 8), packed(5, 8, seed=1), packed(2, 8, seed=2), packed(8), packed(8, seed=1)),
        np.int32([[1, 1, 1], [1, 0, 0]]),
        *(number(0.01 * i, np.float32) for i in range(1, 6)),
        *(number(120 + i, np.uint8) for i in range(5)),
        outputs="y lengths",
    ),
    microsoft(
        "NhwcMaxPool", integers(0, 256, (1, 5, 6, 3), np.uint8), kernel_shape=[2, 3], pads=[1] * 4
    ),
    microsoft(
        "QLinearConv",
        *(integers(0, 256, (1, 5, 6, 3), np.uint8), number(0.02, np.float32), number(99, np.uint8)),
        *(packed(4, 3, 2, 2), number(0.01, np.float32), number(128, np.uint8)),
        *(number(0.11, np.float32), number(128, np.uint8)),
        channels_last=1,
    ),
    microsoft(
        "GatherBlockQuantized", packed(6, 24), integers(-6, 6, (2, 3)), weight(6, 3), block_size=16
    ),
    microsoft(
        "GatherBlockQuantized",
        packed(6, 32),
        integers(0, 6, 4),
        weight(6, 2),
        packed(6, 2),
        block_size=16,
        bits=8,
    ),
    microsoft(
        "GatherBlockQuantized",
        Fixed(integers(-8, 8, (6, 32), ml_dtypes.int4)),
        integers(0, 6, 4),
        weight(6, 2),
        block_size=16,
    ),
    microsoft("DynamicQuantizeMatMul", X, packed(WIDTH, 5), weight(5), packed(5), weight(5)),
    microsoft(
        "MatMulIntegerToFloat",
        integers(0, 256, (3, 8), np.uint8),
        packed(8, 5),
        weight(1),
        weight(5),
        packed(1),
        packed(5),
    ),
]


LONGER = [normal((BATCH, 5, WIDTH), seed=seed) for seed in (1, 2)]
POSITIONS = np.int64([[2, 5, 1], [7, 0, 3]])
CORNERS = [
    multi_head(X[:, :1], *LONGER, unidirectional=1),
    grouped(3, 0, [3, 3], *TABLES, POSITIONS, do_rotary=1),
    grouped(3, 2, [5], *TABLES, POSITIONS[:1], do_rotary=1),
    grouped(1, 4, [4, 4], *TABLES, new_keys=0, do_rotary=1),
    grouped(3, 3, [3], *TABLES, new_keys=0, do_rotary=1),
    grouped(2, 5, [5], new_keys=0),
]


@pytest.mark.parametrize("case", LAYERS + ATTENTION + GATES + OTHERS + QUANTIZED + CORNERS)
def test_agrees_with_onnxruntime(case, device):
    case.assert_agrees(device)


def assert_equivalent(ours, theirs, device):
    expected = reference_session(theirs.model).run(None, theirs.feed)[0]
    result = roost.Session(ours.model, device).run(ours.feed)[0]
    np.testing.assert_allclose(result.numpy(), expected, rtol=1e-4, atol=1e-4)


def test_a_square_mask_is_read_at_the_queries_positions(device):
    """onnxruntime takes Megatron's form only on a GPU."""
    square = integers(0, 2, (BATCH, 1, 9, 9), np.int32) | np.eye(9, dtype=np.int32)
    past = normal((2, BATCH, HEADS, 4, FEATURES))
    ours, theirs = (
        attention(mask, past, outputs="y present").values[0]
        for mask in (square, square[:, 0, 4:7, :7])
    )
    assert_equivalent(ours, theirs, device)


def test_packed_zero_points_follow_g_idx(device):
    """onnxruntime's CPU provider ignores them, unless they are floats."""
    points = packed(5, 2)
    as_floats = np.float32(
        np.stack([points.array % 16, points.array // 16], 2).reshape(5, 4)[:, :3]
    )
    ours, theirs = (nbits(4, 48, z, Fixed(SHUFFLED)).values[0] for z in (points, Fixed(as_floats)))
    assert_equivalent(ours, theirs, device)


def test_attention_gives_its_scores(device):
    (case,) = multi_head(X, KEY, VALUE, None, KEY_FLAGS, outputs="y _ _ scores").values
    model = onnx.load_from_string(case.model)
    model.graph.output[1].CopyFrom(declare("scores", np.float32))  # onnxruntime cannot infer it.
    OneNode(model.SerializeToString(), case.feed).assert_agrees(device)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        refused('attribute "novelty" is not supported', microsoft("Gelu", X, novelty=1)),
        refused('input 1 ."x1". is not supported', microsoft("Gelu", X, X)),
        refused("5 new keys", multi_head(X, *LONGER, unidirectional=1)),
        refused("2 new keys", grouped(1, 3, [5], new_keys=2)),
        refused("out of range", grouped(1, 3, [8], total=3)),
        refused("sin_cache", grouped(1, 4, [5], TABLES[0], Fixed(ANGLES[:, 1:]), do_rotary=1)),
        refused("too narrow", microsoft("RotaryEmbedding", X, POSITIONS, *TABLES, num_heads=2)),
        refused(
            "a_zero_point must be one number",
            microsoft(
                "MatMulIntegerToFloat", packed(3, 3), packed(3, 3), weight(1), weight(1), packed(3)
            ),
        ),
    ],
)
def test_what_cannot_be_honoured_is_refused(case, message):
    case.assert_raises(message)


@pytest.mark.parametrize(
    ("depth", "columns"), [(256, 64), (70, 90), (67, 55)], ids=["blocks", "even", "odd"]
)
def test_bnb4_weights_stay_packed(depth, columns, device):
    count = depth * columns
    operands = normal((3, depth)), packed(-(-count // 2)), weight(-(-count // 64))
    sizes = {"K": depth, "N": columns, "block_size": 64}
    (case,) = microsoft("MatMulBnb4", *operands, quant_type=1, **sizes).values
    case.assert_agrees(device)
    (segment,) = roost.Session(case.model, device).profile(case.feed, timed=False).segments
    assert segment.weight_bytes < count
