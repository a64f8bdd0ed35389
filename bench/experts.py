"""Times a layer of int4 experts beside onnxruntime's CPU provider: python experts.py [TOKENS...].

It has 16 experts of 2048 by 768 with SwiGLU, and each token takes 4. The engines take turns.
"""

import argparse
import statistics

import numpy as np
from onnx import TensorProto, helper, numpy_helper

import roost
from race import median_ms
from reference import onnxruntime

EXPERTS, CHOSEN, WIDTH, INNER, BLOCK = 16, 4, 2048, 768, 32
ROUNDS, CALLS = 5, 3


def layer(rng: np.random.Generator) -> bytes:
    weights = []
    for name, outputs, depth in ("up", 2 * INNER, WIDTH), ("down", WIDTH, INNER):
        codes = rng.integers(0, 256, (EXPERTS, outputs, depth // 2), np.uint8)
        scales = rng.random((EXPERTS, outputs, depth // BLOCK), np.float32) / 100
        weights += [numpy_helper.from_array(codes, name)]
        weights += [numpy_helper.from_array(scales, f"{name}_scales")]
    node = helper.make_node(
        "QMoE",
        ["x", "logits", "up", "up_scales", "", "down", "down_scales"],
        ["y"],
        domain="com.microsoft",
        k=CHOSEN,
        block_size=BLOCK,
        activation_type="swiglu",
        swiglu_fusion=1,
        normalize_routing_weights=1,
    )
    x, logits, y = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, ["tokens", size])
        for name, size in [("x", WIDTH), ("logits", EXPERTS), ("y", WIDTH)]
    )
    graph = helper.make_graph([node], "experts", [x, logits], [y], weights)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return bytes(helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tokens", nargs="*", type=int, default=[1, 64, 1024])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, help="for both engines")
    args = parser.parse_args()
    rng = np.random.default_rng(0)
    model = layer(rng)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = args.threads or 0
    options.add_session_config_entry("session.force_spinning_stop", "1")
    ours = roost.Session(model, args.device, threads=args.threads)
    peer = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])

    def measure(tokens: int) -> list[float]:
        sizes = {"x": WIDTH, "logits": EXPERTS}
        feed = {name: rng.standard_normal((tokens, n), np.float32) for name, n in sizes.items()}
        ours.warmup(feed)
        steps = [lambda: ours.run(feed)[0].numpy(), lambda: peer.run(None, feed)[0]]
        np.testing.assert_allclose(ours.run(feed)[0].numpy(), peer.run(None, feed)[0], 1e-2, 1e-2)
        times = [[median_ms(step, lambda: None, CALLS) for step in steps] for _ in range(ROUNDS)]
        return [statistics.median(side) for side in zip(*times, strict=True)]

    print(f"{'tokens':>8} {'roost_ms':>10} {'onnxruntime_ms':>15} {'speedup':>8}")
    for tokens in args.tokens:
        own, other = measure(tokens)
        print(f"{tokens:>8} {own:10.3f} {other:15.3f} {other / own:8.2f}", flush=True)


if __name__ == "__main__":
    main()
