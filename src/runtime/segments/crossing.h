// How values cross into a segment's Program, and out of it.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "onnx/item.h"
#include "runtime/program.h"
#include "runtime/segments/datum.h"

namespace roost::segments {

/// What tracing must know about one value that enters. Each list of forms gets a Program.
struct Form {
  enum class Kind : std::uint8_t {
    absent,
    sequence,   // Or maps.
    strings,    // Only its shape enters.
    data,       // An earlier segment's result.
    parameter,  // Guards may fix its elements.
    sizes,      // Its elements enter as the sizes of an empty tensor, and so become symbols.
  };

  Kind kind = Kind::absent;
  const onnx::ElementType* widened = nullptr;
  std::uint64_t dynamic = 0;

  // Of sizes.
  DType dtype = DType::int64;
  Shape shape;
  /// For each element, 1 or -1 times its symbol, or else the element itself.
  Shape factors;

  bool operator==(const Form&) const = default;
};

struct Entry {
  Form form;
  /// What the Program is fed, if anything.
  std::optional<Tensor> tensor;
};

Entry enter(const Datum& datum);
/// For a host tensor whose elements decide a shape or a branch.
Entry enter_deciding(const Datum& datum);

/// Whether an entry of this form has a tensor.
bool is_fed(const Form& form);
ProgramInput port_of(const Form& form, const std::string& name);
/// What the entry stands for, given the graph's input for its tensor.
onnx::Item item_of(const Form& form, std::optional<Value> input);

/// What tracing found out about one value that leaves.
struct Exit {
  enum class Kind : std::uint8_t { absent, tensor, sequence };

  Kind kind = Kind::absent;
  std::size_t tensor_count = 0;
  const onnx::ElementType* type = nullptr;
  std::uint64_t dynamic = Datum::kAllAxes;

  bool operator==(const Exit&) const = default;
};

/// Adds the item's tensors to the outputs.
Exit leave(const onnx::Item& item, Values& outputs);
Data data_of(std::span<const Exit> exits, std::span<const Tensor> outputs);

}  // namespace roost::segments
