#include "passes/patterns.h"
#include "passes/rules/rules.h"

namespace roost {
namespace {

struct Paged {
  Value pool;
  Value pages;
};

// The arguments of rows_of_pool, for a pool that the run has just written to.
std::optional<Paged> match_paged(Value rows) {
  if (rows.as<Gather>() == nullptr) return std::nullopt;
  const Paged paged = {viewed(rows.input(0)), viewed(rows.input(1))};
  const bool suits = updates_input(paged.pool.node().op) && paged.pool.rank() == 3 &&
                     paged.pages.rank() == 2 && paged.pages.dtype() == DType::int32;
  return suits && rows == rows_of_pool(paged.pool, paged.pages) ? std::optional(paged)
                                                                : std::nullopt;
}

}  // namespace

std::optional<Value> attend_in_pages(Value node, const Uses& /*uses*/) {
  if (node.as<Attention>() == nullptr) return std::nullopt;
  const AttentionOperands in(node.node());
  const std::optional<Paged> key = match_paged(in.key);
  const std::optional<Paged> value = match_paged(in.value);
  if (!key || !value || key->pages != value->pages) return std::nullopt;
  Attention op = in.op;
  op.operands.push_back(Attention::Operand::pages);
  Values inputs = node.node().inputs;
  inputs[1] = unsqueeze(key->pool, 0);
  inputs[2] = unsqueeze(value->pool, 0);
  inputs.push_back(key->pages);
  return node.graph().add(op, std::move(inputs), node.dtype(), node.shape());
}

}  // namespace roost
