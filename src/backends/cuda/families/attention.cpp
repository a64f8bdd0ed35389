#include "backends/cuda/families/attention.h"

#include <algorithm>

#include "backends/gpu/families/operands.h"

namespace roost::cuda {

bool has_usual_heads(const AttentionShape& shape) {
  const auto fits = [](int size) { return size > 0 && size % 8 == 0 && size <= 256; };
  return (size_of(shape.dtype) == 2 || shape.dtype == DType::float32) && fits(shape.depth) &&
         fits(shape.width);
}

Value with_aligned(Value node, std::initializer_list<Attention::Operand> operands) {
  if (!has_work(node)) return node;
  Values inputs = node.node().inputs;
  for (const Attention::Operand operand : operands) {
    Value& input = inputs[node.as<Attention>()->position_of(operand).value()];
    input = aligned_lines(input);
  }
  return with_inputs(node, std::move(inputs));
}

void write_row_address(CudaWriter& writer, std::string_view name, const Access& access,
                       const Dim& repeats) {
  Layout heads = access.layout.axes(0, 2);
  heads.shape.push_back(repeats);
  heads.strides.emplace_back(0);
  const std::string base = writer.address({access.slot}, writer.context().slots[access.slot].dtype);
  const std::string start = writer.text(access.layout.offset);
  const std::string head = writer.walk(heads, "head");
  writer.line(
      "INLINE Element* {}(const Args& a, Index head, Index at) {{\n"
      "  return {} + ({} + {} + at * {});\n}}",
      name, base, start, head, writer.text(access.layout.strides[2]));
}

void write_cache_rows(CudaWriter& writer, const Step& step, const Dim& repeats) {
  const AttentionOperands in(step);
  for (const Expression* cache : {&in.key, &in.value}) {
    const std::string name = cache == &in.key ? "key_row" : "value_row";
    write_row_address(writer, in.pages != nullptr ? name + "_in_pool" : name,
                      *per_batch_entry(step, *cache).as_load(), repeats);
    if (in.pages == nullptr) continue;
    writer.line(
        "INLINE Element* {0}(const Args& a, Index head, Index at) {{\n"
        "  Pages::Type row;\n"
        "  evaluate<Pages>(a, &row, Index(UIndex(head) / UIndex({1})), at);\n"
        "  return {0}_in_pool(a, head, fn::clamp_index(row, pool_rows(a)));\n}}",
        name, writer.text(repeats));
  }
}

void write_result_row(CudaWriter& writer, const Step& step) {
  if (step.extremes) writer.track(*step.extremes, step.dtype);
  writer.line("INLINE void track_result(const Args& a, float x) {{ {} }}",
              step.extremes ? "a.extremes.add(x);" : "");
  const std::vector<int> heads_first = {0, 2, 1, 3};
  write_row_address(writer, "result_row",
                    {step.output, Layout::dense(step.shape).permuted(heads_first)});
}

}  // namespace roost::cuda
