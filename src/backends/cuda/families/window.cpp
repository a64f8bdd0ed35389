#include "backends/gpu/families/window.h"

#include <algorithm>

#include "backends/cuda/families/families.h"

namespace roost::cuda {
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

bool can_unroll(const Window& window) {
  const WindowAxis& first = window.front();
  return (first.size - 1) * first.dilation < 8 && first.stride <= 4 && other_taps(window) <= 9;
}

Dim thread_count(const Step& step, const WindowPlan& plan) {
  Dims shape = step.shape;
  shape[1] = ceil_div(shape[1], plan.tile);
  shape.back() = floor_div(shape.back(), plan.lanes);
  return element_count(shape);
}

// As few tiles as hold up to 8 lines each, all of one height.
int tall_tile(std::int64_t lines) {
  const std::int64_t tiles = (lines + 7) / 8;
  return static_cast<int>(std::max<std::int64_t>((lines + tiles - 1) / tiles, 5));
}

// The weight [C, *taps, 1], as the tensor [taps, C] that the kernel indexes.
void write_weight(CudaWriter& writer, const Expression& weight, int lanes) {
  const int rank = static_cast<int>(weight.shape.size());
  writer.expression(weight, {"Weight", {{1, rank}, {0, 1}}, lanes});
}

Kernel window_kernel(const Step& step, const CodegenContext& context, const WindowPlan& plan) {
  const Window& window = *window_of(step.op);
  const Expression& source = step.inputs[0];
  CudaWriter writer(context);
  writer.window(window, Layout::dense(source.shape));
  writer.define("kTile", plan.tile);
  writer.define("kFirstSize", static_cast<int>(window.front().size));
  writer.define("kFirstStride", static_cast<int>(window.front().stride));
  writer.define("kFirstDilation", static_cast<int>(window.front().dilation));
  writer.define("kOtherTaps", static_cast<int>(other_taps(window)));
  writer.flag("kUnrolled", can_unroll(window));
  writer.flag("kRolledColumns", plan.rolled || !can_unroll(window));
  writer.varying_size("images", step.shape.front());
  writer.size("channels", step.shape.back());
  AxisGroups each_axis;
  for (int axis = 0; axis < std::ssize(source.shape); ++axis) each_axis.push_back({axis, axis + 1});
  writer.expression(source, {"Source", each_axis, plan.lanes});
  writer.result(step, plan.lanes);
  const auto* pool = std::get_if<Pool>(&step.op);
  if (pool == nullptr) write_weight(writer, step.inputs[1], plan.lanes);
  writer.flag("kDepthwise", pool == nullptr);
  writer.reduction(pool != nullptr ? pool->reduction : Reduction::sum, source.dtype());
  writer.include("window");
  const std::string name = pool != nullptr ? "pool" : "depthwise";
  return writer.finish(
      name,
      fmt::format("{}, {} outputs of {} channels{}", name, plan.tile, plan.lanes,
                  plan.rolled ? ", column by column" : ""),
      {.blocks = ceil_div(thread_count(step, plan), kThreads), .threads = kThreads});
}

Variants variants(const Step& step, const CodegenContext& context) {
  const Expression& source = step.inputs[0];
  const int lanes =
      lanes_dividing(step.shape.back(), std::min(preferred_lanes(source, source.dtype()), 8));
  // From the most reuse to the most threads.
  std::vector<WindowPlan> plans;
  if (can_unroll(*window_of(step.op))) {
    const int tall = tall_tile(step.shape[1].hint());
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
    if (index >= 0 && index < std::ssize(plans)) {
      chosen.push_back(plans[index]);
    }
  }
  const Window& window = *window_of(step.op);
  if (can_unroll(window) && window.front().size >= 5 && other_taps(window) >= 5 && lanes >= 4) {
    const int tall = tall_tile(step.shape[1].hint());
    chosen.insert(chosen.end(), {{lanes, tall, true}, {4, tall, true}, {4, 2 * tall, true}});
  }
  return one_for_each(chosen, step, context, window_kernel);
}

}  // namespace

const Family kWindow = {match_window, variants, prepare_window};

}  // namespace roost::cuda
