// Recurrent layers whose weights fit on chip. Others are decomposed into a loop.
#include <algorithm>

#include "backends/cuda/families/families.h"
#include "backends/gpu/families/gemm.h"
#include "backends/gpu/families/operands.h"

namespace roost::cuda {
namespace {

constexpr int kMostThreads = 512;

// kernels/recurrence.cuh says what these mean.
struct RecurrencePlan {
  int gates = 0;
  int cluster = 1;
  int rows = 1;
  int units = 0;
  int parts = 0;
  int span = 0;

  int threads() const { return units * parts; }
  int in_registers() const { return std::min(span, 64 / gates / 4 * 4); }
  int spilled_bytes() const { return (span - in_registers()) * gates * threads() * 4; }
  int shared_bytes() const {
    return rows * threads() * 16 + 2 * rows * parts * span * 4 + std::max(spilled_bytes(), 16);
  }
};

std::vector<RecurrencePlan> plans_for(const Recurrence& op, const Dim& size, const Target& target) {
  constexpr int kMostParts = 16;
  std::vector<RecurrencePlan> plans;
  if (!size.is_constant() || size.hint() > kMostThreads * target.cluster) return plans;
  for (int cluster = 1; cluster <= target.cluster; cluster *= 2) {
    const auto units = static_cast<int>(tiles_in(size, cluster));
    if (units > kMostThreads || (cluster > 1 && units < 8)) continue;
    const auto span =
        static_cast<int>(4 * tiles_in(size, 4 * std::min(kMostThreads / units, kMostParts)));
    const auto parts = static_cast<int>(tiles_in(size, span));
    for (int rows = 1; rows <= std::min(parts, 4); rows *= 2) {
      const RecurrencePlan plan{op.gates(), cluster, rows, units, parts, span};
      if (plan.shared_bytes() <= target.shared_bytes) plans.push_back(plan);
    }
  }
  return plans;
}

Dim block_count(const Step& step, const RecurrencePlan& plan) {
  return ceil_div(step.shape[1], plan.rows) * step.shape[2] * plan.cluster;
}

// Of one step.
double cycles(const Step& step, const RecurrencePlan& plan, const Target& target) {
  // Clusters of more than two cannot use every core.
  const int usable = plan.cluster > 2 ? target.cores * 10 / 11 : target.cores;
  const double sums = 1.2 * plan.threads() * plan.span * plan.gates * plan.rows / target.rates.fma;
  return static_cast<double>(tiles_in(block_count(step, plan), usable)) *
         (std::max(sums, plan.spilled_bytes() / target.rates.shared) +
          (plan.cluster > 1 ? 900 : 400));
}

Kernel recurrence_kernel(const Step& step, const CodegenContext& context,
                         const RecurrencePlan& plan) {
  const Access* weights = step.inputs[Recurrence::kWeights].as_load();
  CudaWriter writer(context);
  writer.define("kHidden", step.shape[3].hint());
  writer.define("kDirections", step.shape[2].hint());
  writer.define("kGates", plan.gates);
  writer.define("kCluster", plan.cluster);
  writer.define("kRows", plan.rows);
  writer.define("kUnits", plan.units);
  writer.define("kParts", plan.parts);
  writer.define("kSpan", plan.span);
  writer.define("kInRegisters", plan.in_registers());
  writer.flag("kStartsBackward", std::get<Recurrence>(step.op).starts_backward);
  writer.flag("kHasFixedWeights",
              weights != nullptr && context.slots[weights->slot].kind == Slot::Kind::constant);
  writer.varying_size("steps", step.inputs[Recurrence::kInputs].shape[0]);
  writer.varying_size("batch", step.shape[1]);
  for (int input = 0; const char* name : {"Inputs", "Weights", "Bias", "States", "Live"}) {
    const Expression& expression = step.inputs[input++];
    AxisGroups groups;
    for (int axis = 0; axis < std::ssize(expression.shape); ++axis) {
      groups.push_back({axis, axis + 1});
    }
    writer.expression(expression, {name, groups});
  }
  writer.result(step, 1);
  writer.include("recurrence");
  writer.line("static_assert(sizeof(Shared) <= {});", plan.shared_bytes());
  return writer.finish(
      "recurrence",
      fmt::format("persistent recurrence, {} rows on {} blocks", plan.rows, plan.cluster),
      {.blocks = block_count(step, plan),
       .threads = plan.threads(),
       .blocks_per_core = 1,
       .cluster = plan.cluster,
       .shared_bytes = plan.shared_bytes()});
}

std::optional<Absorbs> match(Value node, const Target& target) {
  const auto* op = node.as<Recurrence>();
  if (op == nullptr || plans_for(*op, node.dim(3), target).empty()) return std::nullopt;
  return Absorbs{.inputs = Absorbs::kAllInputs};
}

Variants variants(const Step& step, const CodegenContext& context) {
  constexpr std::size_t kMostPlans = 4;
  std::vector<RecurrencePlan> plans =
      plans_for(std::get<Recurrence>(step.op), step.shape[3], context.target);
  std::ranges::stable_sort(
      plans, {}, [&](const RecurrencePlan& plan) { return cycles(step, plan, context.target); });
  plans.resize(std::min(plans.size(), kMostPlans));
  return one_for_each(plans, step, context, recurrence_kernel);
}

// Neighbouring threads read the weights of neighbouring units.
Value prepare(Value node, const Target& /*target*/) {
  Values inputs = node.node().inputs;
  Value& weights = inputs[Recurrence::kWeights];
  if (weights.node().constant) weights = copy(weights);
  return with_inputs(node, std::move(inputs));
}

}  // namespace

const Family kRecurrence = {match, variants, prepare};

}  // namespace roost::cuda
