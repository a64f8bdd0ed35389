#pragma once

#include <deque>
#include <functional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "graph/guards.h"
#include "graph/ops.h"

namespace roost {

class Graph;
struct Node;

/// The result of a node. Equal computations are one node, so `==` compares meaning.
class Value {
 public:
  explicit Value(const Node* node) : node_(node) {}

  const Node& node() const { return *node_; }
  Graph& graph() const;
  Guards& guards() const;
  int id() const;
  DType dtype() const;
  const Dims& shape() const;
  int rank() const { return static_cast<int>(shape().size()); }
  /// A negative axis counts from the end.
  const Dim& dim(int axis) const { return shape().at(axis < 0 ? axis + rank() : axis); }
  Value input(int index) const;
  /// The op, if it is of this kind.
  template <class Kind>
  const Kind* as() const;

  bool operator==(const Value&) const = default;

 private:
  const Node* node_;
};
using Values = std::vector<Value>;
using Factor = BasicFactor<Value>;

struct Node {
  Op op;
  Values inputs;
  DType dtype = DType::float32;
  Dims shape;
  Graph* graph = nullptr;
  /// Greater than the ids of its inputs.
  int id = 0;
  /// Which source node it came from; see Graph::origin_name.
  int origin = 0;
  /// Depends on neither an input nor a symbol.
  bool constant = false;
};

/// Owns immutable nodes. A pass adds nodes and returns new outputs; build.h is the way to add.
class Graph {
 public:
  /// Computes values on the host, for the feed being compiled for.
  using Evaluator = std::function<std::vector<Tensor>(const Values&)>;
  /// Gives a dim for each int64 or bool scalar, which the host computes again for every feed.
  using Deriver = std::function<Dims(const Values&)>;

  Graph(Guards& guards, Evaluator evaluator, Deriver deriver);
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  /// Checks the op's shape rule, and folds views of views and arithmetic on shapes.
  Value add(Op op, Values inputs, DType dtype, Dims shape);

  Guards& guards() const { return guards_; }
  std::int64_t node_count() const { return std::ssize(nodes_); }

  /// A number that no other loop has.
  int add_loop() { return loop_count_++; }

  /// The elements of a value that lowering needs as numbers. The symbols and the small inputs that
  /// it depends on are fixed by guards.
  Tensor fix(Value value);
  /// Derived symbols for scalars that follow from symbols and small inputs. See derived_dims.
  Dims derive(const Values& scalars);
  /// The indices of the inputs whose elements were fixed.
  const std::vector<int>& fixed_inputs() const { return fixed_inputs_; }
  /// Whether a scalar bool is true. Unlike `fix`, it guards the answer and not the inputs: the host
  /// computes it again for each feed, so it must be cheap.
  bool holds(Value condition);
  struct Condition {
    Value value;
    bool holds = false;
  };
  const std::vector<Condition>& conditions() const { return conditions_; }
  /// Computes constant values.
  std::vector<Tensor> evaluate(const Values& constants) const { return evaluator_(constants); }

  /// Nodes that are added from now on come from this source node.
  void begin_origin(std::string name);
  void resume_origin(int origin) { origin_ = origin; }
  const std::string& origin_name(int origin) const { return origin_names_.at(origin); }

 private:
  Guards& guards_;
  Evaluator evaluator_;
  Deriver deriver_;
  std::deque<Node> nodes_;
  std::unordered_multimap<std::size_t, const Node*> by_hash_;
  std::vector<int> fixed_inputs_;
  std::vector<Condition> conditions_;
  std::vector<std::string> origin_names_ = {""};
  int origin_ = 0;
  int loop_count_ = 0;
};

/// Everything that the outputs depend on, each value after its inputs.
Values reachable(const Values& outputs);
/// The dims that a node's elements depend on, apart from those of its inputs.
Dims dims_of(const Node& node);
/// The shape that an error shows: "[2, 3]".
std::string shape_text(Value x);

inline Graph& Value::graph() const { return *node_->graph; }
inline Guards& Value::guards() const { return node_->graph->guards(); }
inline int Value::id() const { return node_->id; }
inline DType Value::dtype() const { return node_->dtype; }
inline const Dims& Value::shape() const { return node_->shape; }
inline Value Value::input(int index) const { return node_->inputs.at(index); }
template <class Kind>
const Kind* Value::as() const {
  return std::get_if<Kind>(&node_->op);
}

}  // namespace roost
