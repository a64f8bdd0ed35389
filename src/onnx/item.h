#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "graph/graph.h"
#include "onnx/element_type.h"

namespace roost::onnx {

/// What a name in a model stands for while it is lowered: a tensor, a sequence of tensors, or
/// nothing, which is both an empty optional and an input that was left out.
struct Item {
  Item() = default;
  Item(Value value) : tensor(value) {}  // NOLINT(google-explicit-constructor)
  Item(Value value, const ElementType& element_type) : tensor(value), type(&element_type) {}
  static Item of_sequence(Values elements) {
    Item item;
    item.sequence = std::move(elements);
    return item;
  }

  bool present() const { return tensor || sequence; }

  std::optional<Value> tensor;
  std::optional<Values> sequence;
  /// Tells a widened type from the dtype that holds it. Null means the tensor's dtype.
  const ElementType* type = nullptr;
  /// Strings, or a sequence that is kept on the host. A node that reads it is not lowered.
  bool on_host = false;
};
using Items = std::vector<Item>;

/// The outputs of a node, in order. A lowering returns whichever form suits it.
struct Results {
  // NOLINTBEGIN(google-explicit-constructor)
  Results(Value value) { items.emplace_back(value); }
  Results(Item item) { items.push_back(std::move(item)); }
  Results(const Values& values) : items(values.begin(), values.end()) {}
  Results(Items all) : items(std::move(all)) {}
  // NOLINTEND(google-explicit-constructor)

  Items items;
};

}  // namespace roost::onnx
