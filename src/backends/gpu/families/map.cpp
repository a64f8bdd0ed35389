// Elementwise steps, and those that write parts of a tensor: Concat and Append.
#include <algorithm>

#include "backends/gpu/families/family.h"
#include "backends/gpu/families/operands.h"

namespace roost::gpu {
namespace {

// Several vectors for each thread, once there is work enough to fill the GPU many times.
int unroll_for(std::int64_t vectors, const Target& target) {
  const std::int64_t resident = std::int64_t{target.cores} * 2048;
  if (target.is_software) return 1;
  return vectors >= 8 * resident ? 4 : vectors >= 2 * resident ? 2 : 1;
}

// A loop over vectors, with a tail of single elements if they do not fill it.
Kernel map_kernel(const Step& step, const CodegenContext& context) {
  const Expression result = step.extremes ? step.result : as_bits(step.result);
  const Dim size = element_count(result.shape);
  const Access destination = step.destination();
  const std::optional<Transposition> transposition = find_transposition(result);
  int lanes = preferred_lanes(result, result.dtype());
  if (transposition) lanes = lanes_dividing(transposition->width, lanes);
  // Every block ends with atomics on the same two cells, so blocks are to be few.
  const int unroll = unroll_for(size.hint() / lanes * (step.extremes ? 8 : 1), context.target);

  const auto writer = context.writer();
  writer->define("kUnroll", unroll);
  writer->varying_size("size", size);
  writer->expression(result, {"Body", all_axes(result), lanes, destination, {}, step.extremes});
  if (transposition) {
    // So many neighbouring vectors of the result are written together.
    const int run = lanes_dividing(transposition->width, 2 * full_lanes(result.dtype()));
    writer->define("kTogether", std::max(run / lanes, 1));
    writer->size("across", transposition->across);
    writer->size("width", transposition->width);
  }
  const bool has_tail = !size.always_multiple_of(lanes);
  writer->flag("kHasTail", has_tail);
  if (has_tail)
    writer->expression(result, {"Tail", all_axes(result), 1, destination, {}, step.extremes});
  writer->include("map");
  return writer->finish("map",
                        fmt::format("{}map, {} lanes", transposition ? "transposing " : "", lanes),
                        {ceil_div(size, lanes * kUsualThreads * unroll)});
}

// Each part has a range of blocks, which copies it into its slice of the result.
Kernel concat_kernel(const Step& step, const CodegenContext& context) {
  const auto* append = std::get_if<Append>(&step.op);
  const int axis = append != nullptr ? append->axis : std::get<Concat>(step.op).axis;
  const std::vector<Access> places = places_of_parts(step);
  const int unroll = unroll_for(element_count(step.inputs[0].shape).hint() / full_lanes(step.dtype),
                                context.target);

  const auto writer = context.writer();
  writer->define("kUnroll", unroll);
  Dim blocks;
  std::string parts;
  for (std::size_t i = 0; i < step.inputs.size(); ++i) {
    const Expression part = as_bits(step.inputs[i]);
    if (part.as_load() != nullptr && *part.as_load() == places[i]) continue;
    const std::string name = fmt::format("Part{}", i);
    const int lanes = lanes_dividing(element_count(std::span(part.shape).subspan(axis)),
                                     preferred_lanes(part, part.dtype()));
    writer->expression(part, {name, all_axes(part), lanes, places[i]});
    writer->varying_size(name + "_size", element_count(part.shape));
    writer->varying_size(name + "_first", blocks);
    parts += fmt::format(" DO({})", name);
    blocks = blocks + ceil_div(element_count(part.shape), lanes * kUsualThreads * unroll);
  }
  writer->define("EACH_PART(DO)", parts);
  writer->include("map");
  return writer->finish("concat", "concat", {blocks});
}

// A kernel's parameters and its compile time are bounded.
Value concat_in_groups(const Values& parts, int axis) {
  constexpr std::int64_t kMostParts = 16;
  if (std::ssize(parts) <= kMostParts) return concat(parts, axis);
  Values groups;
  for (std::int64_t first = 0; first < std::ssize(parts); first += kMostParts) {
    const auto last = parts.begin() + std::min(first + kMostParts, std::ssize(parts));
    groups.push_back(concat({parts.begin() + first, last}, axis));
  }
  return concat_in_groups(groups, axis);
}

Value prepare_concat(Value node, const Target& /*target*/) {
  const auto* concat = node.as<Concat>();
  return concat != nullptr && has_work(node) ? concat_in_groups(node.node().inputs, concat->axis)
                                             : node;
}

}  // namespace

const Family kMap = {match_ops<true, Input, Constant, DimValues, Iota, View, Map, Gather>,
                     one_variant<map_kernel>};
const Family kConcat = {match_ops<false, Concat, Append>, one_variant<concat_kernel>,
                        prepare_concat};

}  // namespace roost::gpu
