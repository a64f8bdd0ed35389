#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "onnx/item.h"

namespace roost::onnx {

class NodeView;
class OpContext;
struct OpSchema;

constexpr std::string_view kMicrosoftDomain = "com.microsoft";
constexpr std::string_view kMlDomain = "ai.onnx.ml";

/// The first half of an op whose result has a size that depends on data. It becomes a node of its
/// own, whose results come before the op's inputs, so that a segment can end between the two.
struct Measurement {
  const OpSchema* schema = nullptr;
  int result_count = 0;
};

struct OpSchema {
  std::string_view name;
  /// The oldest opset whose meaning `lower` gives. It gives that of every later one too.
  int since = 1;
  /// Null for an op that only the host runs; see runtime/host_ops/.
  std::function<Results(OpContext&)> lower;
  /// What a user should know, for the page of operators.
  std::string_view note;
  Measurement measurement;
  bool random = false;
  /// Whether the node's attributes leave it to the host, as strings among them do. May be null.
  bool (*needs_host)(const NodeView&) = nullptr;
  /// On loading, raises an Error for a value of an attribute that `lower` lacks. May be null.
  void (*check)(const NodeView&) = nullptr;
};

/// The ops of one file in ops/.
struct OpFamily {
  std::string_view title;
  std::vector<OpSchema> ops;
  std::string_view domain;
};

const std::vector<OpFamily>& op_families();
/// Null if there is no such op.
const OpSchema* find_op(std::string_view domain, std::string_view name);
/// A later opset may change the meaning of an op, so it is refused.
int newest_opset(std::string_view domain);

/// Every op, as the Markdown tables of docs/operators.md.
std::string operator_tables();

}  // namespace roost::onnx
