#include "backends/gpu/families/attention.h"

#include <algorithm>

#include "graph/build.h"

namespace roost::gpu {

namespace {

const Dims& shape_of(Value x) { return x.shape(); }
const Dims& shape_of(const Expression& x) { return x.shape; }

// A load with one more axis, along which it repeats.
Expression repeated(Expression load, int axis, const Dim& count) {
  Layout& layout = load.code.front().access.layout;
  layout.shape.insert(layout.shape.begin() + axis, count);
  layout.strides.insert(layout.strides.begin() + axis, 0);
  load.shape = layout.shape;
  return load;
}

}  // namespace

AttentionShape::AttentionShape(Value node)
    : AttentionShape(node.dtype(), AttentionOperands(node.node())) {}

AttentionShape::AttentionShape(const Step& step)
    : AttentionShape(step.dtype, AttentionOperands(step)) {}

template <class Input>
AttentionShape::AttentionShape(DType dtype, const AttentionOperands<Input>& in) : dtype(dtype) {
  const Dims& query = shape_of(in.query);
  const Dims& value = shape_of(in.value);
  query_heads = query[0] * query[1];
  key_heads = query[0] * value[1];
  group = query[1] == value[1] ? 1 : floor_div(query[1], value[1]);
  queries = query[2];
  keys = in.pages != nullptr ? shape_of(*in.pages)[1] : value[2];
  constexpr std::int64_t kLargest = 1 << 16;
  const auto is_known = [](const Dim& size) {
    return size.is_constant() && size.hint() > 0 && size.hint() <= kLargest;
  };
  if (!is_known(query[3]) || !is_known(value[3])) return;
  depth = static_cast<int>(query[3].hint());
  width = static_cast<int>(value[3].hint());
}

Expression per_batch_entry(const Step& step, const Expression& cache) {
  const AttentionOperands in(step);
  Expression all = cache;
  if (in.pages != nullptr) all.shape[0] = all.code.front().access.layout.shape[0] = step.shape[0];
  return all;
}

namespace {

// Which axes of a bias count heads, queries and keys, if it has more than those.
std::optional<AxisGroups> bias_axes(const Dims& bias, const AttentionShape& shape) {
  const auto rank = static_cast<int>(bias.size());
  int first = rank;
  const auto reach = [&](const Dim& count) {
    const int end = first;
    const auto covered = [&] { return element_count(std::span(bias).first(end).subspan(first)); };
    while (first > 0 && covered() != count) --first;
    return covered() == count ? std::optional(AxisGroup{first, end}) : std::nullopt;
  };
  const std::optional<AxisGroup> keys = reach(shape.keys);
  const std::optional<AxisGroup> queries = reach(shape.queries);
  if (!keys || !queries) return std::nullopt;
  return AxisGroups{{0, first}, *queries, *keys};
}

// The rows that a Scatter writes to, counted within each head. They are clamped, because tuning
// runs kernels on whatever the memory holds.
Expression rows_written(const Step& scatter, DType dtype) {
  Expression rows = scatter.inputs[1];
  const auto last = [&] { return static_cast<int>(rows.code.size()) - 1; };
  const auto combine = [&](Function function, const Instruction& operand) {
    rows.code.push_back(operand);
    rows.code.push_back(
        {.dtype = operand.dtype, .function = function, .operands = {last() - 1, last()}});
  };
  const auto number = [&](const Dim& dim) {
    return Instruction{.opcode = Opcode::dim, .dtype = dtype, .dim = dim};
  };
  const Dims strides = Layout::dense(scatter.shape).strides;
  const Layout heads = {rows.shape, {strides[0], strides[1], 0, 0}, 0};
  rows.code.push_back({.dtype = dtype, .function = Function::cast, .operands = {last()}});
  combine(Function::sub, {.opcode = Opcode::index, .dtype = dtype, .access = {-1, heads}});
  combine(Function::div, number(scatter.shape[3]));
  combine(Function::max, number(0));
  combine(Function::min, number(scatter.shape[2] - rows.shape[2]));
  return rows;
}

}  // namespace

bool is_sum_of_broadcasts(Value bias, const AttentionShape& shape) {
  constexpr int kDeepest = 6;
  const Value fine = without_reshape(bias);
  const std::optional<AxisGroups> axes = bias_axes(fine.shape(), shape);
  if (fine.as<Map>() == nullptr || !axes || (fine != bias && fine.rank() == 4)) return false;
  const auto is_cheap = [&](const auto& self, Value x, int depth) -> bool {
    if (x.as<Map>() != nullptr) {
      return depth < kDeepest && std::ranges::all_of(x.node().inputs, [&](Value input) {
               return self(self, input, depth + 1);
             });
    }
    return repeats_elements(layout_of(x).axes((*axes)[1].begin, x.rank()));
  };
  return is_cheap(is_cheap, fine, 0);
}

void write_attention(KernelWriter& writer, const Step& step, int bias_lanes, int width_parts) {
  const AttentionOperands in(step);
  const AttentionShape shape(step);
  writer.element(step.dtype);
  writer.real("kScale", in.op.scale);
  writer.flag("kScaleIsPositive", static_cast<float>(in.op.scale) > 0);
  writer.flag("kZeroMaskedRows", in.op.zero_masked_rows);
  writer.flag("kKeepsNan", in.op.keeps_nan);
  writer.flag("kSkipsMasked", in.op.skips_masked && in.bias != nullptr);
  writer.flag("kCaps", in.op.cap > 0);
  writer.real("kCap", in.op.cap > 0 ? in.op.cap : 1);
  writer.flag("kMasksReplace", in.op.masks_replace);
  writer.real("kHidingBias", hiding_bias(step.dtype));
  writer.flag("kHasBias", in.bias != nullptr);
  writer.define("kDepth", shape.depth);
  writer.define("kWidth", shape.width / width_parts);
  writer.size("keys", shape.keys);
  writer.size("queries", shape.queries);
  if (in.pages != nullptr) {
    writer.flag("HAS_PAGES", true);
    writer.varying_size("pool_rows", in.key.shape[2]);
    writer.expression(repeated(*in.pages, 1, in.key.shape[1]), {"Pages", {{0, 2}, {2, 3}}});
  }
  if (in.sinks != nullptr) {
    writer.flag("HAS_SINKS", true);
    writer.expression(*in.sinks, {"Sinks", kByHead});
  }
  const Expression bias = in.bias != nullptr ? *in.bias : zeros_like(in.query);
  const AxisGroups groups = bias.shape.size() == 4 ? kByHead : bias_axes(bias.shape, shape).value();
  writer.expression(bias, {"Bias", groups, bias_lanes});
}

void write_appends(KernelWriter& writer, const Step& step, int lanes) {
  const AttentionOperands in(step);
  const AttentionShape shape(step);
  const DType index = writer.context().wide_indices ? DType::int64 : DType::int32;
  const Expression at_end = {
      in.query.shape, {{.opcode = Opcode::dim, .dtype = index, .dim = shape.keys - shape.queries}}};
  for (const Expression* cache : {&in.key, &in.value}) {
    const std::string name = cache == &in.key ? "NewKeys" : "NewValues";
    const Step* append = step.append_to(*cache);
    const bool is_ragged = append != nullptr && updates_input(append->op) && in.pages == nullptr;
    writer.define("k" + name, append != nullptr ? shape.queries.hint() : 0);
    writer.expression(append != nullptr ? append->inputs[0] : zeros_like(in.query),
                      {name, kByHead, lanes});
    writer.expression(is_ragged ? rows_written(*append, index) : at_end, {"First" + name, kByHead});
  }
}

}  // namespace roost::gpu
