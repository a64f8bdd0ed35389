#include <algorithm>
#include <numeric>

#include "backends/cuda/families/families.h"

namespace roost::cuda {
namespace {

constexpr std::int64_t kWidestBundle = 256;

// In the terms of kernels/group_norm.cuh.
struct Shares {
  int threads;
  int blocks;
};

int lanes_of(const Dim& channels) { return lanes_dividing(channels, 8); }

// Whole groups and whole vectors, and if possible no less than a sector.
std::int64_t bundle_of(const Dim& channels, std::int64_t width) {
  constexpr std::int64_t kSector = 16;
  std::int64_t bundle = std::lcm(width, lanes_of(channels));
  while (bundle < kSector && channels.hint() % (2 * bundle) == 0) bundle *= 2;
  return bundle;
}

// As a gain and a bias are.
bool has_same_operands(const Expression& result) {
  return std::ranges::all_of(result.code, [](const Instruction& instruction) {
    const Layout& layout = instruction.access.layout;
    return instruction.opcode != Opcode::load ||
           layout.axes(0, layout.rank() - 1).strides == Dims(layout.rank() - 1);
  });
}

Kernel group_norm_kernel(const Step& step, const CodegenContext& context, const Shares& shares) {
  const GroupNorm& norm = std::get<GroupNorm>(step.op);
  const int lanes = lanes_of(step.shape[3]);
  const std::int64_t bundle = bundle_of(step.shape[3], norm.width);
  const std::int64_t bundles = step.shape[3].hint() / bundle;
  CudaWriter writer(context);
  const Dim cells = step.shape[1] * step.shape[2];
  writer.size("cells", cells);
  writer.define("kMostCells", cells.is_constant() ? cells.hint() : 0);
  writer.define("kWidth", norm.width);
  writer.define("kBundle", bundle);
  writer.define("kBundles", bundles);
  writer.define("kBlocks", shares.blocks);
  writer.flag("kSameOperands", has_same_operands(step.result));
  writer.real("kEpsilon", norm.epsilon);
  writer.expression(step.inputs[0], {"Source", rows_and_columns(step.inputs[0].shape), lanes});
  writer.result(step, lanes);
  writer.include("group_norm");
  return writer.finish("group_norm",
                       fmt::format("group norm of {} channels by {} x {} threads", bundle,
                                   shares.blocks, shares.threads),
                       {.blocks = step.shape[0] * bundles * shares.blocks,
                        .threads = shares.threads,
                        .cluster = shares.blocks});
}

// Unless an image's clusters are enough to draw on all of the memory's bandwidth, it must be small.
std::optional<Absorbs> match(Value node, const Target& target) {
  constexpr std::int64_t kLargestShare = 1 << 16;
  const auto* norm = node.as<GroupNorm>();
  if (norm == nullptr || node.dtype() == DType::float64) return std::nullopt;
  const Dim cells = node.dim(1) * node.dim(2);
  const std::int64_t bundle = bundle_of(node.dim(3), norm->width);
  const bool is_small =
      cells.is_constant() && cells.hint() * bundle <= kLargestShare * target.cluster;
  const bool is_wide = node.dim(3).hint() / bundle * target.cluster * 5 >= target.cores * 2;
  if (bundle > kWidestBundle || !(is_small || is_wide)) return std::nullopt;
  return Absorbs{.inputs = Absorbs::kAllInputs, .result = true};
}

Variants variants(const Step& step, const CodegenContext& context) {
  // With less, a block does not repay the cluster's barriers.
  constexpr std::int64_t kSmallestShare = 4096;
  const Target& target = context.target;
  const std::int64_t bundle = bundle_of(step.shape[3], std::get<GroupNorm>(step.op).width);
  const Dim cells = step.shape[1] * step.shape[2];
  const std::int64_t elements = cells.hint() * bundle;
  const std::int64_t clusters =
      std::max<std::int64_t>(step.shape[0].hint(), 1) * step.shape[3].hint() / bundle;
  const std::int64_t useful = cells.is_constant() ? elements / kSmallestShare : target.cluster;
  const std::int64_t most = std::clamp<std::int64_t>(useful, 1, target.cluster);
  // Clusters of more than two leave some cores unused, and a second wave would double the time.
  const std::int64_t fitting =
      std::max(std::min<std::int64_t>(target.cores / clusters, 2), target.cores * 3 / 4 / clusters);
  const auto blocks = static_cast<int>(std::clamp<std::int64_t>(fitting, 1, most));
  std::vector<Shares> all = {{elements / blocks > kSmallestShare ? 512 : 256, blocks}};
  if (blocks < most)
    all.push_back({256, static_cast<int>(std::min<std::int64_t>(most, 2L * blocks))});
  if (blocks > 1) all.push_back({512, blocks / 2});
  return one_for_each(all, step, context, group_norm_kernel);
}

}  // namespace

const Family kGroupNorm = {match, variants};

}  // namespace roost::cuda
