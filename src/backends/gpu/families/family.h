#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "backends/gpu/codegen/expression_code.h"
#include "graph/backend.h"

namespace roost::gpu {

/// Ways to run a step, the one that is expected to be fastest first. Each serves every value of the
/// step's symbols, and is chosen for their hints. It writes its kernel when it is called, and
/// refers to the step and the context.
using Variants = std::vector<std::function<Kernel()>>;

/// Kernels that take the same nodes, and absorb the same things.
struct Family {
  /// Nothing if it does not take the node.
  std::optional<Absorbs> (*match)(Value node, const Target& target);
  /// At least one, for every step whose op it matched.
  Variants (*variants)(const Step& step, const CodegenContext& context);
  /// See Backend::prepare.
  Value (*prepare)(Value node, const Target& target) = nullptr;
  /// Whether a step of a later family has come to suit this one, now that its sizes are built in.
  bool (*adopts)(const Step& step, const CodegenContext& context) = nullptr;
  /// For runs that go side by side: a kernel that takes only a part of the GPU, and whose results
  /// are bitwise identical to those of `alone`. Nothing if `alone` is to serve.
  std::optional<Kernel> (*overlapped)(const Step& step, const CodegenContext& context,
                                      const Kernel& alone) = nullptr;
};

// Those that all GPUs share. GEMM, GEMV and attention have tiles that suit one API, so each
// platform has its own variants of them, behind the matches in this folder.
extern const Family kMap, kWindow, kConcat, kReduce, kRows, kScan, kSort, kScatter;

/// The match of a family that takes these ops, whatever their inputs, and reads each element once.
template <bool AbsorbsResult, class... Ops>
std::optional<Absorbs> match_ops(Value node, const Target& /*target*/) {
  if ((... && (node.as<Ops>() == nullptr))) return std::nullopt;
  return Absorbs{.inputs = Absorbs::kAllInputs, .result = AbsorbsResult};
}

template <Kernel (*Write)(const Step&, const CodegenContext&)>
Variants one_variant(const Step& step, const CodegenContext& context) {
  return {[&] { return Write(step, context); }};
}

/// A variant for each plan, made by write(step, context, plan).
template <class Plan, class Write>
Variants one_for_each(const std::vector<Plan>& plans, const Step& step,
                      const CodegenContext& context, Write write) {
  Variants variants;
  for (const Plan& plan : plans) {
    variants.emplace_back([&step, &context, plan, write] { return write(step, context, plan); });
  }
  return variants;
}

}  // namespace roost::gpu
