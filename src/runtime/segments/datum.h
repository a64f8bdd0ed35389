#pragma once

#include <cstdint>
#include <utility>
#include <variant>
#include <vector>

#include "onnx/element_type.h"
#include "roost/session.h"
#include "runtime/segments/sequence.h"

namespace roost::segments {

/// What a name in a model stands for between segments.
struct Datum {
  static constexpr std::uint64_t kAllAxes = ~std::uint64_t{0};

  const Tensor* tensor() const { return std::get_if<Tensor>(&value); }
  const Sequence* sequence() const { return std::get_if<Sequence>(&value); }
  bool present() const { return value.index() != 0; }

  std::variant<std::monostate, Tensor, Sequence, Maps> value;
  /// As in Item.
  const onnx::ElementType* type = nullptr;
  /// A bit for each axis whose size is expected to change. The others are compiled in.
  std::uint64_t dynamic = kAllAxes;
  /// It is an input of the model, so it may be a parameter.
  bool fed = false;
};
using Data = std::vector<Datum>;

}  // namespace roost::segments
