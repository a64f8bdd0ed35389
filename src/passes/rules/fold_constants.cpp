#include <set>

#include "passes/patterns.h"
#include "passes/rules/rules.h"

namespace roost {

// Views stay views: kernels and packing follow them for free, and a broadcast takes no memory.
Values fold_constants(const Values& outputs, bool (*chosen)(Value)) {
  Values wanted;
  std::set<int> seen;
  const auto want = [&](Value value) {
    value = under_view(value);
    const bool ready = value.as<Constant>() != nullptr || value.as<Iota>() != nullptr ||
                       (value.as<DimValues>() != nullptr && element_count(value.shape()) == 1);
    if (!value.node().constant || ready || !chosen(value)) return;
    if (seen.insert(value.id()).second) wanted.push_back(value);
  };
  for (const Value output : outputs) want(output);
  for (const Value node : reachable(outputs)) {
    if (node.node().constant) continue;
    for (const Value input : node.node().inputs) want(input);
  }
  if (wanted.empty()) return outputs;

  Graph& graph = wanted.front().graph();
  const std::vector<Tensor> tensors = graph.evaluate(wanted);
  std::unordered_map<int, Value> folded;
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    folded.emplace(wanted[i].id(), constant(graph, tensors[i]));
  }
  return rebuild(outputs, [&](Value old, Value current) {
    const auto found = folded.find(old.id());
    return found == folded.end() ? current : found->second;
  });
}

}  // namespace roost
