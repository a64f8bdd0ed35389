#include "backends/gpu/families/window.h"

#include "backends/vulkan/families/families.h"

namespace roost::vulkan {
namespace {

constexpr int kThreads = 128;

struct WindowPlan {
  int lanes = 1;
  int tile = 1;
};

Dim thread_count(const Step& step, const WindowPlan& plan) {
  Dims shape = step.shape;
  shape.end()[-2] = ceil_div(shape.end()[-2], plan.tile);
  shape.back() = floor_div(shape.back(), plan.lanes);
  return element_count(shape);
}

Kernel window_shader(const Step& step, const CodegenContext& context, const WindowPlan& plan) {
  const Window& window = *window_of(step.op);
  const Expression& source = step.inputs[0];
  const int last = static_cast<int>(source.shape.size()) - 1;
  std::int64_t taps = 1;
  for (const WindowAxis& axis : window) taps *= axis.size;

  ShaderWriter writer(context);
  writer.window(window, Layout::dense(Dims(source.shape.begin(), source.shape.end() - 1)));
  writer.define("kTile", plan.tile);
  writer.define("kTaps", taps);
  writer.define("kLastTaps", window.back().size);
  // Unrolled taps are read together, but a software driver is slow to compile them.
  const bool unrolls = !context.target.is_software && window.back().size <= 7;
  writer.define("OVER_TAPS", unrolls ? "UNROLL" : "LOOP");
  writer.define("OVER_LINES", unrolls && taps * plan.tile <= 25 ? "UNROLL" : "LOOP");
  writer.flag("kHasCells", element_count(source.shape).hint() != 0);
  writer.varying_size("images", step.shape.front());
  writer.size("channels", step.shape.back());
  writer.expression(source, {"Source", {{0, 1}, {1, last}, {last, last + 1}}, plan.lanes});
  writer.result(step, plan.lanes);
  const auto* pool = std::get_if<Pool>(&step.op);
  if (pool == nullptr) {
    // The weight is [C, *taps, 1].
    writer.expression(step.inputs[1], {"Weight", {{1, last + 1}, {0, 1}}, plan.lanes});
    writer.flag("DEPTHWISE", true);
  }
  writer.reduction(pool != nullptr ? pool->reduction : Reduction::sum, source.dtype());
  writer.include("window");
  return writer.finish("window",
                       fmt::format("{}, {} outputs of {} channels",
                                   pool != nullptr ? "pool" : "depthwise", plan.tile, plan.lanes),
                       {ceil_div(thread_count(step, plan), kThreads), kThreads});
}

Variants variants(const Step& step, const CodegenContext& context) {
  const Expression& source = step.inputs[0];
  const int lanes =
      lanes_dividing(step.shape.back(), std::min(preferred_lanes(source, source.dtype()), 8));
  // From the most reuse to the most threads.
  std::vector<WindowPlan> plans = {{lanes, 1}};
  if (lanes > 1 && !context.target.is_software)
    plans.insert(plans.begin(), {{lanes, 4}, {lanes, 2}});
  if (lanes > 2) plans.push_back({2, 1});
  const auto best = std::find_if(plans.begin(), plans.end() - 1, [&](const WindowPlan& plan) {
    return thread_count(step, plan).hint() >= context.target.cores * 256;
  });
  std::rotate(plans.begin(), best, best + 1);
  return one_for_each(plans, step, context, window_shader);
}

}  // namespace

const Family kWindow = {match_window, variants, prepare_window};

}  // namespace roost::vulkan
