#include "backends/cpu/kernels/recurrence.h"

#include <algorithm>

#include "backends/cpu/expression/strided_copy.h"
#include "backends/cpu/simd/recurrence.h"
#include "graph/build.h"
#include "roost/cancel.h"

namespace roost::cpu {
namespace {

/// Between two of these, the run may be cancelled.
constexpr std::int64_t kStepsInRound = 512;

Formula rows_of(const StepBinding& binding, Recurrence::Operand operand) {
  const Expression& input = binding.step.inputs[operand];
  const std::size_t rank = input.shape.size();
  return operand == Recurrence::kLive
             ? Formula(input, binding.symbols, MatrixAxes::split(rank, rank), Form::stored)
             : Formula(input, binding.symbols, MatrixAxes::last(rank), Form::lanes);
}

template <class AnyBlock>
AnyBlock reversed(const AnyBlock& block, std::int64_t rows) {
  return {block.row(rows - 1), -block.pitch};
}

/// A pass is one sequence in one direction. The inputs, the states and the result have a row for
/// each pass, at each step.
class RecurrenceKernel final : public Kernel {
 public:
  explicit RecurrenceKernel(const StepBinding& binding)
      : op_(std::get<Recurrence>(binding.step.op)),
        output_(binding.step.output),
        inputs_(rows_of(binding, Recurrence::kInputs)),
        weights_(rows_of(binding, Recurrence::kWeights)),
        bias_(rows_of(binding, Recurrence::kBias)),
        states_(rows_of(binding, Recurrence::kStates)),
        live_(rows_of(binding, Recurrence::kLive)) {
    const Shape shape = evaluate(binding.step.shape, binding.symbols);
    steps_ = shape[0] - op_.states();
    batch_ = shape[1];
    directions_ = shape[2];
    cells_ = shape[3];
  }

  void run(const RunContext& context) const override {
    const std::int64_t passes = batch_ * directions_;
    const MutableBlock result{context.slots[output_], passes * cells_ * kBytes<float>};
    write_all(context, states_, {result.row(steps_), cells_ * kBytes<float>});
    for (std::int64_t done = 0; done < steps_; done += kStepsInRound) {
      CancelScope::check();
      parallel_for(context.threads, passes, [&](std::int64_t task) {
        // Neighbouring tasks share a direction, and so its weights.
        const std::int64_t pass = task % batch_ * directions_ + task / batch_;
        run_round(context, pass, done, result.from(0, pass * cells_ * kBytes<float>));
      });
    }
  }

  std::string describe() const override { return "recurrence by sequences"; }

 private:
  void run_round(const Frame& frame, std::int64_t pass, std::int64_t done,
                 MutableBlock result) const {
    thread_local Scratch inputs;
    thread_local Scratch live;
    thread_local Scratch weights;
    thread_local Scratch bias;
    thread_local Scratch work;
    const std::int64_t direction = pass % directions_;
    const bool backward = direction > 0 || op_.starts_backward;
    const std::int64_t count = std::min(kStepsInRound, steps_ - done);
    const std::int64_t first = backward ? steps_ - done - count : done;
    const std::int64_t passes = batch_ * directions_;
    const std::int64_t sums = op_.gates() * cells_;
    // The last states of other passes lie in the same cache lines, so the steps work on a copy.
    const Extent states = {op_.states(), cells_};
    const MutableBlock own = work.matrix({states.rows + op_.gates(), cells_}, kBytes<float>);
    simd::RecurrentSteps job = {
        .is_lstm = op_.cell == Recurrence::Cell::lstm,
        .cells = cells_,
        .steps = count,
        .inputs = inputs_.read(frame, {first * passes + pass, 0, {count, sums}, passes}, inputs),
        .live =
            live_.read(frame, {first * batch_ + pass / directions_, 0, {count, 1}, batch_}, live),
        .weights = weights_.read(frame, {direction * cells_, 0, {cells_, sums}}, weights),
        .bias = bias_.read(frame, {direction, 0, {1, cells_}}, bias).data,
        .states = own,
        .sums = own.row(states.rows),
        .outputs = result.from(first)};
    if (backward) {
      job.inputs = reversed(job.inputs, count);
      job.live = reversed(job.live, count);
      job.outputs = reversed(job.outputs, count);
    }
    copy_block(result.from(steps_), own, states, kBytes<float>);
    simd::recur(job);
    copy_block(own, result.from(steps_), states, kBytes<float>);
  }

  Recurrence op_;
  int output_;
  Formula inputs_;
  Formula weights_;
  Formula bias_;
  Formula states_;
  Formula live_;
  std::int64_t steps_ = 0;
  std::int64_t batch_ = 0;
  std::int64_t directions_ = 0;
  std::int64_t cells_ = 0;
};

}  // namespace

bool is_small_recurrence(Value node) {
  // Each sequence reads them at each step. Beyond the first-level cache, a GEMM of the whole batch
  // is faster.
  constexpr std::int64_t kMostWeights = 10 << 10;
  const auto* op = node.as<Recurrence>();
  if (op == nullptr || !node.dim(3).is_constant()) return false;
  const std::int64_t cells = node.dim(3).hint();
  return cells <= kMostWeights && cells * cells * op->gates() <= kMostWeights;
}

Value prepare_recurrence(Value node) {
  Values inputs = node.node().inputs;
  Value& weights = inputs[Recurrence::kWeights];
  if (weights.node().constant) weights = map(Function::copy, widened(weights));
  return node.graph().add(node.node().op, std::move(inputs), node.dtype(), node.shape());
}

KernelPtr bind_recurrence(const StepBinding& binding) {
  return std::make_unique<RecurrenceKernel>(binding);
}

}  // namespace roost::cpu
