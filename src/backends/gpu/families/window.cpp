// Pool, and a Conv with one filter for each channel.
#include <algorithm>
#include <utility>

#include "backends/gpu/families/family.h"
#include "backends/gpu/families/operands.h"

namespace roost::gpu {
namespace {

constexpr int kThreads = 128;

struct WindowPlan {
  int lanes = 1;
  int tile = 1;
  /// Loops over the window's columns, which keeps a tall tile's code and registers small.
  bool rolled = false;
};

std::int64_t other_taps(const Window& window) {
  std::int64_t taps = 1;
  for (std::size_t axis = 1; axis < window.size(); ++axis) taps *= window[axis].size;
  return taps;
}

bool can_unroll(const Window& window, const Target& target) {
  const WindowAxis& first = window.front();
  return !target.is_software && (first.size - 1) * first.dilation < 8 && first.stride <= 4 &&
         other_taps(window) <= 9;
}

Dim thread_count(const Step& step, const WindowPlan& plan) {
  Dims shape = step.shape;
  shape[1] = ceil_div(shape[1], plan.tile);
  shape.back() = floor_div(shape.back(), plan.lanes);
  return element_count(shape);
}

// As few tiles as hold up to 8 lines each, all of one height.
int tall_tile(std::int64_t lines) {
  const std::int64_t tiles = std::max<std::int64_t>((lines + 7) / 8, 1);
  return static_cast<int>(std::max<std::int64_t>((lines + tiles - 1) / tiles, 5));
}

Kernel window_kernel(const Step& step, const CodegenContext& context, const WindowPlan& plan) {
  const Window& window = *window_of(step.op);
  const Expression& source = step.inputs[0];
  const int rank = static_cast<int>(source.shape.size());
  const bool is_empty = element_count(source.shape).hint() == 0;
  const bool unrolls = can_unroll(window, context.target) && !is_empty;
  const auto writer = context.writer();
  writer->window(window, Layout::dense(source.shape));
  writer->define("kTile", plan.tile);
  writer->define("kFirstSize", window.front().size);
  writer->define("kFirstStride", window.front().stride);
  writer->define("kFirstDilation", window.front().dilation);
  writer->define("kOtherTaps", is_empty ? 0 : other_taps(window));
  writer->flag("kUnrolled", unrolls);
  writer->flag("kRolledColumns", plan.rolled || !unrolls);
  writer->varying_size("images", step.shape.front());
  writer->size("channels", step.shape.back());
  AxisGroups each_axis;
  for (int axis = 0; axis < rank; ++axis) each_axis.push_back({axis, axis + 1});
  writer->expression(source, {"Source", each_axis, plan.lanes});
  std::string cell = "cell[0]";
  for (std::size_t i = 1; i < window.size(); ++i) cell += fmt::format(", cell[{}]", i);
  writer->define("CELL", cell);
  writer->result(step, plan.lanes);
  const auto* pool = std::get_if<Pool>(&step.op);
  // It is [C, *taps, 1], and is indexed (tap, channel).
  if (pool == nullptr)
    writer->expression(step.inputs[1], {"Weight", {{1, rank}, {0, 1}}, plan.lanes});
  writer->flag("kDepthwise", pool == nullptr);
  writer->reduction(pool != nullptr ? pool->reduction : Reduction::sum, source.dtype());
  writer->include("window");
  const std::string name = pool != nullptr ? "pool" : "depthwise";
  return writer->finish(
      name,
      fmt::format("{}, {} outputs of {} channels{}", name, plan.tile, plan.lanes,
                  plan.rolled ? ", column by column" : ""),
      {.blocks = ceil_div(thread_count(step, plan), kThreads), .threads = kThreads});
}

Variants variants(const Step& step, const CodegenContext& context) {
  const Expression& source = step.inputs[0];
  const int lanes =
      lanes_dividing(step.shape.back(), std::min(preferred_lanes(source, source.dtype()), 8));
  const Window& window = *window_of(step.op);
  const bool unrolls = can_unroll(window, context.target);
  const int tall = tall_tile(step.shape[1].hint());
  // From the most reuse to the most threads.
  std::vector<WindowPlan> plans;
  if (unrolls) {
    if (lanes == 1) plans.push_back({lanes, 2 * tall});
    if (lanes <= 2) plans.push_back({lanes, tall});
    plans.push_back({lanes, 4});
    if (lanes == 8) plans.push_back({4, tall});
    plans.push_back({lanes, 2});
  }
  plans.push_back({lanes, 1});
  if (lanes > 2) plans.push_back({2, 1});

  const std::int64_t enough = std::int64_t{context.target.cores} * 256;
  const auto best = std::find_if(plans.begin(), plans.end() - 1, [&](const WindowPlan& plan) {
    return thread_count(step, plan).hint() >= enough;
  });
  const std::int64_t position = best - plans.begin();
  std::vector<WindowPlan> chosen;
  for (const std::int64_t distance : {0, 1, -1, 2, -2}) {
    const std::int64_t index = position + distance;
    if (index >= 0 && index < std::ssize(plans)) chosen.push_back(plans[index]);
  }
  if (unrolls && window.front().size >= 5 && other_taps(window) >= 5 && lanes >= 4) {
    chosen.insert(chosen.end(), {{lanes, tall, true}, {4, tall, true}, {4, 2 * tall, true}});
  }
  return one_for_each(chosen, step, context, window_kernel);
}

// Channels-first planes are pooled as one-channel images, so that threads follow their rows.
Value prepare_pool(Value node) {
  const Value planes = move_axis(node.input(0), -1, 1);
  if (layout_of(node.input(0)).is_dense() || !layout_of(planes).is_dense()) return node;
  const auto one_channel = [](Dims shape) {
    shape.front() = shape.front() * std::exchange(shape.back(), 1);
    return shape;
  };
  const Value pooled =
      node.graph().add(node.node().op, {reshape(planes, one_channel(node.input(0).shape()))},
                       node.dtype(), one_channel(node.shape()));
  Dims shape = node.shape();
  std::rotate(shape.begin() + 1, shape.end() - 1, shape.end());
  return move_axis(reshape(pooled, shape), 1, -1);
}

std::optional<Absorbs> match(Value node, const Target& /*target*/) {
  if (const auto* conv = node.as<Conv>()) {
    const Dims& weight = node.input(1).shape();
    const bool is_depthwise = is_plain_contraction(node) && conv->groups > 1 &&
                              weight.front() == conv->groups && weight.back() == 1;
    return is_depthwise ? std::optional(Absorbs{.result = true}) : std::nullopt;
  }
  if (node.as<Pool>() == nullptr) return std::nullopt;
  // Windows overlap, so anything dearer than a cast is better computed once.
  const bool casts = is_map(under_view(node.input(0)), Function::cast);
  return Absorbs{.inputs = casts ? Absorbs::input(0) : 0, .result = true};
}

Value prepare(Value node, const Target& /*target*/) {
  if (!has_work(node)) return node;
  if (node.as<Pool>() != nullptr) return prepare_pool(node);
  const Value x = node.input(0);
  const Value weight = node.input(1);
  return with_inputs(
      node, {layout_of(x).strides.back() == 1 ? x : copy(x),
             weight.node().constant ? move_axis(copy(move_axis(weight, 0, -1)), -1, 0) : weight});
}

}  // namespace

const Family kWindow = {match, variants, prepare};

}  // namespace roost::gpu
