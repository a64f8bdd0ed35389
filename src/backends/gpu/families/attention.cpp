#include "backends/gpu/families/attention.h"

namespace roost::gpu {

AttentionShape::AttentionShape(Value node)
    : AttentionShape(node.dtype(), AttentionOperands(node.node()).query.shape(),
                     AttentionOperands(node.node()).value.shape()) {}

AttentionShape::AttentionShape(const Step& step)
    : AttentionShape(step.dtype, AttentionOperands(step).query.shape,
                     AttentionOperands(step).value.shape) {}

AttentionShape::AttentionShape(DType dtype, const Dims& query, const Dims& value)
    : dtype(dtype),
      query_heads(query[0] * query[1]),
      key_heads(value[0] * value[1]),
      group(query[1] == value[1] ? 1 : floor_div(query[1], value[1])),
      queries(query[2]),
      keys(value[2]) {
  constexpr std::int64_t kLargest = 1 << 16;
  const auto is_known = [](const Dim& size) {
    return size.is_constant() && size.hint() > 0 && size.hint() <= kLargest;
  };
  if (!is_known(query[3]) || !is_known(value[3])) return;
  depth = static_cast<int>(query[3].hint());
  width = static_cast<int>(value[3].hint());
}

void write_attention(KernelWriter& writer, const Step& step, int bias_lanes) {
  const AttentionOperands in(step);
  const AttentionShape shape(step);
  writer.element(step.dtype);
  writer.real("kScale", in.op.scale);
  writer.flag("kScaleIsPositive", static_cast<float>(in.op.scale) > 0);
  writer.flag("kZeroMaskedRows", in.op.zero_masked_rows);
  writer.flag("kKeepsNan", in.op.keeps_nan);
  writer.flag("kSkipsMasked", in.op.skips_masked && in.bias != nullptr);
  writer.flag("kHasBias", in.bias != nullptr);
  writer.define("kDepth", shape.depth);
  writer.define("kWidth", shape.width);
  writer.size("keys", shape.keys);
  writer.size("queries", shape.queries);
  writer.expression(in.bias != nullptr ? *in.bias : zeros_like(in.query),
                    {"Bias", kByHead, bias_lanes});
}

}  // namespace roost::gpu
